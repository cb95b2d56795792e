"""Keeps the best policy that training has measured in its output folder, and the history of all."""

import itertools
from pathlib import Path
from typing import TYPE_CHECKING

from compiler_opt import ownership
from compiler_opt.build.progress import Progress
from compiler_opt.corpus.corpus import Corpus
from compiler_opt.errors import UserError
from compiler_opt.learn import checkpoint, coverage
from compiler_opt.learn.evaluation import (
    CLONE,
    FIRST_GUESS,
    HISTORY,
    KEPT,
    Evaluation,
    write_history,
)
from compiler_opt.policy.directory import PolicyDirectory
from compiler_opt.policy.network import Network
from compiler_opt.policy.scope import Scope

if TYPE_CHECKING:
    from compiler_opt.policy.directory import Export


class NoWorkingPolicy(UserError):
    """A compile or a link failed under every policy that was tried."""


def check_replaceable(root: Path) -> None:
    """Refuses a folder in which training would replace files that it did not write."""
    ownership.check_folder(root)
    policy = PolicyDirectory.in_output(root)
    if policy.is_tuned:
        raise UserError(f"{policy} holds a tuned policy. Choose a new output folder.")
    ownership.check_folder(Path(policy), lambda _: policy.has_network)
    ownership.check_file(root / HISTORY, ownership.json_with("version", "best", "candidates"))
    is_coverage = ownership.json_with("version", "modules", "share")
    ownership.check_file(root / coverage.FILE_NAME, is_coverage)
    ownership.check_file(root / checkpoint.FILE_NAME, ownership.archive_with("round", "features"))


class BestPolicy:
    """Attributes:
    incumbent: the network that an earlier run saved.
    network: the best one. There is none until one has built all programs.
    candidates: how each network did that built them.
    failed: the networks that did not.
    """

    def __init__(
        self,
        root: Path,
        corpus: Corpus,
        scope: Scope,
        progress: Progress,
        export: "Export | None" = None,
        whole: Corpus | None = None,
    ) -> None:
        """`corpus` has the modules that this run measures. If the `whole` corpus is given, the
        policy applies only to code like that of its programs which do not grow."""
        check_replaceable(root)
        self.directory = PolicyDirectory.in_output(root)
        self._root = root
        self._corpus = corpus
        self._scope = scope
        self._progress = progress
        self._export = export
        self._whole = whole
        saved = self.directory.model() if self.directory.has_network else None
        self.incumbent = saved if isinstance(saved, Network) else None
        self.network: Network | None = None
        self.candidates: list[Evaluation] = []
        self.failed: list[Network] = []
        self._best: Evaluation | None = None
        self._origins: list[tuple[Network, str]] = []
        self._may_replace = coverage.may_replace(root, corpus, progress)

    def evaluation(self) -> Evaluation:
        if not self._best:
            raise NoWorkingPolicy(
                f"a compile or a link failed under every policy, so {self.directory} was not "
                "written.\n  After a timeout, raise --compilation_timeout. If the program only "
                "just fits its memory,\n  run compiler-opt tune, which starts from the heuristic."
            )
        return self._best

    def note_origin(self, network: Network, origin: str) -> None:
        """For a network that training did not make."""
        self._origins.append((network, origin))

    def origin_of(self, network: Network) -> str | None:
        if network == self.incumbent and not self._may_replace:
            return KEPT
        return next((origin for known, origin in self._origins if network == known), None)

    def consider(self, network: Network, measured: Evaluation) -> bool:
        """Saves the network if it is the best so far, and returns whether it is."""
        gains = measured.score > 0
        if measured.is_start == FIRST_GUESS and not gains:
            return False
        self.candidates.append(measured)
        is_best = not self._best or (
            self._may_replace
            and measured.score > self._best.score
            # A network that loses to the heuristic does not replace its clone, however slightly.
            and (gains or measured.is_start == CLONE)
        )
        if is_best:
            lacks_export = self._export and not self.directory.has_export_of(network)
            if self._best or network != self.incumbent or lacks_export:
                self.directory.write(network, self._scope_of(measured), export=self._export)
            self.network, self._best = network, measured
        write_history(self._root, self.candidates, self.evaluation())
        return is_best

    def _scope_of(self, measured: Evaluation) -> Scope:
        if not self._whole:
            return self._scope
        grown = {each.name for each in measured.programs if each.gain < 0}
        programs = [each for each in self._whole.programs if each.name not in grown]
        modules = (module for each in programs or self._whole.programs for module in each.modules)
        return self._scope.trained_on(module.source for module in modules)

    def reject(self, network: Network) -> None:
        """A compile or a link failed under it."""
        self.failed.append(network)
        if self._best or network != self.incumbent:
            return
        # It is not deleted: it may have taken hours, and the failure may be only a timeout.
        places = (self._root / f"failed_policy_{number}" for number in itertools.count(1))
        place = Path(self.directory).rename(next(each for each in places if not each.exists()))
        (self._root / HISTORY).unlink(missing_ok=True)
        self._progress.say(f"{self.directory} does not build this corpus, and moves to {place}.")
        self.incumbent = None
        self._may_replace = coverage.may_replace(self._root, self._corpus, self._progress)

"""Keeps the best policy that a trainer has measured in `saved_policy`, and the history of all."""

import itertools
from collections.abc import Callable
from pathlib import Path

import numpy as np

from compiler_opt.build.baseline import Baseline
from compiler_opt.build.progress import Progress
from compiler_opt.errors import UserError
from compiler_opt.learn import coverage, export, outputs
from compiler_opt.learn.evaluation import HISTORY, KEPT, Evaluation, write_history
from compiler_opt.policy import directory
from compiler_opt.policy.network import Network

CLONE = "the cloned heuristic"
WARM_START = "the warm start"

_CLONE_TOLERANCE = -0.002


class NoWorkingPolicy(UserError):
    """A compile or a link failed under every policy that was tried."""


class BestPolicy:
    def __init__(
        self,
        root: Path,
        names: tuple[str, ...],
        seen: Callable[[], np.ndarray],
        observer: Progress,
    ) -> None:
        """`seen` gives the features of the latest builds, to check an export with."""
        self._root = root
        self._folder = root / "saved_policy"
        self._names = names
        self._seen = seen
        self._observer = observer
        outputs.check_replaceable(root)
        self._incumbent = directory.load_network(self._folder)
        if self._incumbent:
            directory.load(self._folder)
        # The networks that training did not make, and what each one is.
        self._origins: list[tuple[Network, str]] = []
        # Every policy that built all programs.
        self.candidates: list[Evaluation] = []
        # The one in `saved_policy`. There is none until one has built them.
        self.network: Network | None = None
        self._best: Evaluation | None = None

    @property
    def best(self) -> Evaluation:
        if not self._best:
            raise NoWorkingPolicy(
                f"a compile or a link failed under every policy, so {self._folder} was not written."
                "\n  After a timeout, raise --compilation_timeout. If the program only just fits "
                "its memory,\n  run compiler-opt tune, which starts from the heuristic itself."
            )
        return self._best

    def open(
        self,
        baseline: Baseline,
        start: Network,
        origin: str,
        measure: Callable[[Network], object],
        clone: Callable[[], Network],
    ) -> None:
        """Measures what training starts from. `measure` must lead to `consider`."""
        self._made_for = baseline.scope
        self._extent = (len(baseline.corpus.modules), baseline.share)
        self._may_replace = coverage.may_replace(self._root, *self._extent, self._observer)
        if self._incumbent and not self._may_replace:
            self._origins.append((self._incumbent, KEPT))
        self._origins.append((start, origin))
        # A policy that is already there stays until one beats it on today's corpus.
        measure(self._incumbent or start)
        if not self._best or self._best.score < _CLONE_TOLERANCE:
            self._observer.say(
                "That policy is worse than the heuristic here, so its clone competes."
                if self._best
                else "That policy fails to compile or link here, so the heuristic's clone competes."
            )
            self._origins.append((cloned := clone(), CLONE))
            measure(cloned)

    def origin_of(self, network: Network) -> str | None:
        return next((what for origin, what in self._origins if network.same_as(origin)), None)

    def consider(self, network: Network, standing: Evaluation, broken: bool) -> dict[str, float]:
        """Returns scalars for the curves.

        `broken` says that a compile or a link failed. The sizes are then not the network's.
        """
        if broken:
            if self._incumbent and not self._best:
                self._set_incumbent_aside()
            return {}
        self.candidates.append(standing)
        # A policy that loses to the heuristic does not replace its clone, however slightly.
        eligible = standing.score > 0 or standing.is_start == CLONE
        if not self._best or (self._may_replace and eligible and standing.score > self._best.score):
            if self._best or not self._incumbent:
                self._export(network)
            self.network, self._best = network, standing
            self._observer.gain(standing.gain)
        write_history(self._root, self.candidates, self._best)
        return {"gain/mean": 100 * standing.gain, "gain/best": 100 * self._best.gain}

    def _set_incumbent_aside(self) -> None:
        """It is not deleted: it may have taken hours, and the failure may be only a timeout."""
        places = (self._root / f"failed_policy_{number}" for number in itertools.count(1))
        place = self._folder.rename(next(each for each in places if not each.exists()))
        (self._root / HISTORY).unlink(missing_ok=True)
        self._observer.say(f"{self._folder} does not build this corpus, and moves to {place}.")
        self._incumbent = None
        self._origins = [each for each in self._origins if each[1] != KEPT]
        self._may_replace = coverage.may_replace(self._root, *self._extent, self._observer)

    def _export(self, network: Network) -> None:
        export.export(network, self._folder, self._names, self._seen(), self._made_for)

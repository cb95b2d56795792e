"""Keeps the best policy that a trainer has measured in `saved_policy`, and the history of all."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from compiler_opt.learn import evidence, export
from compiler_opt.learn.standing import KEPT, Standing, write_history
from compiler_opt.policy import directory
from compiler_opt.policy.network import Network
from compiler_opt.rollout.baseline import Baseline
from compiler_opt.rollout.watch import Observer

CLONE = "the cloned heuristic"
WARM_START = "the warm start"

_CLONE_TOLERANCE = -0.002


class Champion:
    def __init__(
        self,
        root: Path,
        names: tuple[str, ...],
        seen: Callable[[], np.ndarray],
        observer: Observer,
    ) -> None:
        """`seen` gives the features of the latest builds, to check an export with."""
        self._root = root
        self._folder = root / "saved_policy"
        self._names = names
        self._seen = seen
        self._observer = observer
        export.check_replaceable(self._folder)
        self._incumbent = directory.load_network(self._folder)
        if self._incumbent:
            directory.load(self._folder)
        # The networks that training did not make, and what each one is.
        self._origins: list[tuple[Network, str]] = []
        # Every policy that was measured on all programs, and the one in `saved_policy`.
        self.candidates: list[Standing] = []
        self.best: Standing

    def open(
        self,
        baseline: Baseline,
        start: Network,
        origin: str,
        measure: Callable[[Network], object],
        clone: Callable[[], Network],
    ) -> None:
        """Ends with a measured policy in `saved_policy`. `measure` must lead to `consider`."""
        modules = len(baseline.corpus.modules)
        self._may_replace = evidence.may_replace(
            self._root, modules, baseline.share, self._observer
        )
        if self._incumbent and not self._may_replace:
            self._origins.append((self._incumbent, KEPT))
        self._origins.append((start, origin))
        # A policy that is already there stays until one beats it on today's corpus.
        if not self._incumbent:
            self._export(start)
        measure(self._incumbent or start)
        if self.best.score < _CLONE_TOLERANCE:
            self._observer.say(
                "That policy is worse than the heuristic here, so its clone competes."
            )
            self._origins.append((cloned := clone(), CLONE))
            measure(cloned)

    def origin_of(self, network: Network) -> str | None:
        return next((what for origin, what in self._origins if network.same_as(origin)), None)

    def consider(self, network: Network, standing: Standing, broken: bool) -> dict[str, float]:
        """`broken` says that a compile or a link failed. Returns scalars for the curves."""
        first = not self.candidates
        self.candidates.append(standing)
        # A policy that loses to the heuristic does not replace its clone, however slightly.
        eligible = not broken and (standing.score > 0 or standing.is_start == CLONE)
        if first or (self._may_replace and eligible and standing.score > self.best.score):
            if not first:
                self._export(network)
            self.best = standing
            self._observer.gain(standing.gain)
        write_history(self._root, self.candidates, self.best)
        return {"gain/mean": 100 * standing.gain, "gain/best": 100 * self.best.gain}

    def _export(self, network: Network) -> None:
        export.export(network, self._folder, self._names, self._seen(), cache=True)

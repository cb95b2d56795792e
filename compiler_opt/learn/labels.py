"""The best decisions found so far, weighted by the bytes that they save."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from compiler_opt.build.build import Build
from compiler_opt.policy.sites import KeyLevel
from compiler_opt.search.inlining import callee_credits

_MAX_SITES_PER_CALLEE = 12


@dataclasses.dataclass(frozen=True)
class Labels:
    """One row per call site."""

    features: np.ndarray
    inline: np.ndarray
    weight: np.ndarray
    # The same for all rows of one callee's credit, and again when the same sites are tested anew.
    identity: np.ndarray

    def __len__(self) -> int:
        return len(self.inline)

    def __getitem__(self, rows: np.ndarray | slice) -> "Labels":
        return Labels(*(column[rows] for column in vars(self).values()))

    @classmethod
    def empty(cls, features: int) -> "Labels":
        return cls(
            np.zeros((0, features), np.int32), np.zeros(0, bool), np.zeros(0), np.zeros(0, np.int64)
        )

    @classmethod
    def join(cls, parts: Sequence["Labels"]) -> "Labels":
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*map(np.concatenate, columns))

    def scaled(self, factor: float | np.ndarray) -> "Labels":
        return dataclasses.replace(self, weight=self.weight * factor)

    def updated(self, *newer: "Labels") -> "Labels":
        """A new measurement replaces the old, so that a site does not gain weight by retesting."""
        parts = [self, *newer]
        ages = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
        identities = np.concatenate([part.identity for part in parts])
        distinct, group = np.unique(identities, return_inverse=True)
        newest = np.zeros(len(distinct), ages.dtype)
        np.maximum.at(newest, group, ages)
        kept = np.split(ages == newest[group], np.cumsum([len(part) for part in parts[:-1]]))
        return Labels.join([part[rows] for part, rows in zip(parts, kept, strict=False)])

    def to_arrays(self, prefix: str) -> dict[str, np.ndarray]:
        return {prefix + name: column for name, column in vars(self).items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], prefix: str) -> "Labels":
        return cls(*(arrays[prefix + field.name] for field in dataclasses.fields(cls)))


def from_builds(before: Build, after: Build, cap: float) -> Labels:
    """Labels the sites of whichever build won, with the answers that it gave.

    The two builds see different features: `callee_users` falls as a callee's sites are inlined.
    The winner's are the ones that the better policy will meet.
    """
    old_pairs = 2 * (before.column("callers") + 3 * before.column("callees"))
    old_pairs += before.column("inlined")
    order = np.argsort(old_pairs, kind="stable")
    old_pairs = old_pairs[order]
    new_pairs = 2 * (after.column("callers") + 3 * after.column("callees"))

    chosen: dict[bool, list[tuple[np.ndarray, bool, float, int]]] = {False: [], True: []}
    for callee in callee_credits(before, after):
        saved = callee.credit.saved
        weight = min(abs(saved) - 0.5 * callee.credit.disputed, cap)
        if weight <= 0:
            continue
        rows, won = callee.rows, saved > 0
        keys = after.keys[rows, KeyLevel.SITE]
        if not won:
            pairs = np.unique(new_pairs[rows]) + (not callee.inline)
            spans = np.searchsorted(old_pairs, [pairs, pairs + 1]).T
            rows = np.concatenate([order[start:end] for start, end in spans])
            rows = rows[(before.keys[rows, KeyLevel.SITE, None] == np.unique(keys)).any(axis=1)]
        if len(rows):
            rows = rows[:: -(-len(rows) // _MAX_SITES_PER_CALLEE)]
            identity = int(np.unique(keys).sum()) ^ callee.callee
            chosen[won].append((rows, callee.inline == won, weight / len(rows), identity))

    parts = [Labels.empty(len(before.names))]
    for won, build in ((False, before), (True, after)):
        if chosen[won]:
            row_groups, *columns = zip(*chosen[won], strict=True)
            counts = [len(rows) for rows in row_groups]
            features = build.features(np.concatenate(row_groups))
            parts.append(Labels(features, *(np.repeat(column, counts) for column in columns)))
    return Labels.join(parts)

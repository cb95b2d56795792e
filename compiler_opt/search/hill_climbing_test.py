import dataclasses

import pytest

from compiler_opt.build.guard import Guard
from compiler_opt.build.time_plan import Budget
from compiler_opt.corpus.corpus import load
from compiler_opt.policy.policy import Policy
from compiler_opt.search.change import Change, Proposer, Winner
from compiler_opt.search.hill_climbing import Search, compatible
from compiler_opt.search.inlining import InliningChange, InliningProposer
from compiler_opt.testing import builds, projects
from compiler_opt.testing.policies import eager


def search(builder, plain, start=None, proposers=None, seed=0):
    guard = Guard(builder.linker, plain, 0.05, {})
    proposers = proposers or [InliningProposer(thorough=True)]
    return Search(builder, start or plain, plain, guard, proposers, builds.QUICK.search, seed)


@pytest.fixture(scope="module")
def plain(builder, corpus):
    return builds.baseline(builder, corpus)


def test_each_improvement_is_smaller_and_is_what_its_policy_builds(builder, plain):
    climb = search(builder, plain)
    found = list(climb.improvements(Budget()))
    sizes = [build.size for build in (plain, *found)]
    assert sizes == sorted(sizes, reverse=True) and sizes[-1] < 0.9 * plain.size
    assert climb.is_exhausted and climb.build is found[-1]
    assert builder.build(plain, found[-1].policy).size == sizes[-1]


def test_a_seed_repeats_the_search(builder, plain):
    first, second = (next(search(builder, plain).improvements(Budget())) for _ in range(2))
    assert first.policy.exceptions.sites == second.policy.exceptions.sites != {}


def test_without_time_nothing_is_compiled(builder, plain):
    before = builder.executor.finished
    assert list(search(builder, plain).improvements(Budget(0))) == []
    assert builder.executor.finished == before


def test_a_change_that_only_seems_to_pay_does_not_hide_one_that_does(builder, tmp_path):
    """The link names only one copy of each caller, so credit misses most of their growth."""
    text = """int effect(int); static volatile int state;
    static int twice(int x) { return effect(x + 1) + state; }
    static int often(int x) { return effect(x) * effect(x + 1) + effect(x - state) / effect(3); }
    int second(int x) { return twice(x) - twice(x + state); }
    int third(int x) { return often(x) + often(often(x + 1)); }"""
    corpus = load(projects.corpus(tmp_path, {f"{copy}.cc": text for copy in range(4)}))
    plain = builds.baseline(builder, corpus)
    climb = search(builder, plain)
    climb._settings = dataclasses.replace(builds.QUICK.search, patience=40)
    assert next(climb.improvements(Budget())).size < plain.size


def winner(saved, functions, may_remove=""):
    return Winner(InliningChange(frozenset(functions), frozenset(may_remove), {}), saved)


@pytest.mark.parametrize(("combine", "chosen"), [(True, [9, 7, 5]), (False, [9, 5])])
def test_winners_go_in_one_build_unless_they_collide(combine, chosen):
    # The first may remove g. The second alters g, and the third shares only the caller f.
    winners = [winner(9, "fg", "g"), winner(8, "gh"), winner(7, "fk", "k"), winner(5, "m")]
    together, others = compatible(winners[::-1], combine)
    assert [each.saved for each in together] == chosen and len(others) == 4 - len(chosen)


@dataclasses.dataclass(frozen=True)
class ToHeuristic(Change):
    """A second kind of change: the heuristic takes the model's place in one module."""

    module: str
    source: str

    @classmethod
    def apply(cls, changes, policy, base):
        more = {change.module: change.source for change in changes}
        return policy.with_exceptions(heuristic_modules=policy.exceptions.heuristic_modules | more)


class ToHeuristicProposer(Proposer):
    name = "to heuristic"
    kind = ToHeuristic

    def __init__(self):
        self.savings = {}

    def propose(self, base, rng, taken=()):
        changes = [
            ToHeuristic(
                frozenset(c.decisions.callers.tolist()), frozenset(), c.module.name, c.module.source
            )
            for c in base.compiles
            if c.module.name not in self.savings
        ]
        return [c for c in changes if all(c.functions.isdisjoint(t.functions) for t in taken)]

    def record(self, change, saved):
        self.savings[change.module] = saved


@pytest.mark.parametrize("with_inlining", [False, True])
def test_another_kind_of_change_needs_nothing_new_in_the_search(builder, tmp_path, with_inlining):
    corpus = load(projects.corpus(tmp_path, {"harmed.cc": projects.HARMED, **projects.sources(1)}))
    plain = builds.baseline(builder, corpus)
    start, proposer = builder.build(plain, Policy(eager())), ToHeuristicProposer()
    proposers = [proposer, *[InliningProposer(thorough=True)] * with_inlining]
    best = next(search(builder, plain, start, proposers).improvements(Budget()))
    assert best.size < start.size and proposer.savings["harmed.cc.o"] > 0
    assert with_inlining or list(best.policy.exceptions.heuristic_modules) == ["harmed.cc.o"]


class ToModel(ToHeuristic):
    @classmethod
    def apply(cls, changes, policy, base):
        listed, gone = policy.exceptions.heuristic_modules, {change.module for change in changes}
        return policy.with_exceptions(
            heuristic_modules={m: listed[m] for m in listed.keys() - gone}
        )


def test_a_winner_that_loses_in_the_confirming_build_is_left_out(builder, tmp_path):
    harmed = projects.HARMED + projects.HARMED.replace("big", "large").replace("user", "other")
    corpus = load(projects.corpus(tmp_path, {"harmed.cc": harmed, **projects.sources(1)}))
    plain, proposer = builds.baseline(builder, corpus), ToHeuristicProposer()
    changes = proposer.propose(plain, None)
    start = builder.build(plain, ToHeuristic.apply(changes, Policy(eager()), plain))
    proposer.kind = ToModel
    climb = search(builder, plain, start, [proposer])
    assert climb._adopt([Winner(ToModel(**vars(each)), 100) for each in changes])
    assert list(climb.build.policy.exceptions.heuristic_modules) == ["harmed.cc.o"]
    assert climb.build.size < builder.build(plain, Policy(eager())).size < start.size

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from compiler_opt.build.baseline import Baseline
from compiler_opt.build.build import Build
from compiler_opt.build.deployed import Deployed
from compiler_opt.learn.labels import Labels, from_findings
from compiler_opt.search.inlining import ChangeStats, Explorer
from compiler_opt.search.trial import Trial
from compiler_opt.testing.commands import Silent
from compiler_opt.testing.policies import eager


def test_labels_are_the_answers_of_the_smaller_build(pool, corpus):
    [(program, compiles)] = Baseline(pool, corpus, None, Silent()).programs
    # Without the module of `main`, whose one callee is exported and so stays.
    base = Build.link(pool, compiles[1:], [program])
    explorer, rng = Explorer(base, ChangeStats()), np.random.default_rng(0)
    trials = [Trial(pool, base, Deployed(), explorer.plan(rng)) for _ in range(4)]
    found = Labels.join([from_findings(base, *trial.finish(), cap=1000) for trial in trials])
    assert found.inline.any() and not found.inline.all()
    assert eager().agrees(base.names, found.features, found.inline)


def test_a_new_measurement_replaces_the_old():
    def labels(identities, weight):
        count = len(identities)
        return Labels(
            np.zeros((count, 1)), np.ones(count), np.full(count, weight), np.array(identities)
        )

    merged = labels([1, 2, 2], 5).updated(labels([2, 3], 9))
    assert (merged.identity.tolist(), merged.weight.tolist()) == ([1, 2, 3], [5, 9, 9])


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.lists(st.integers(0, 5)), min_size=1, max_size=5))
def test_each_finding_keeps_only_its_newest_labels(batches):
    parts = [
        Labels(np.zeros((len(ids), 1)), np.ones(len(ids), bool), np.full(len(ids), age), ids)
        for age, ids in enumerate(np.array(batch, np.int64) for batch in batches)
    ]
    merged = parts[0].updated(*parts[1:])
    assert list(zip(merged.weight, merged.identity, strict=True)) == [
        (age, identity)
        for age, batch in enumerate(batches)
        for identity in batch
        if not any(identity in later for later in batches[age + 1 :])
    ]

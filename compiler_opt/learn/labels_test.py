import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from compiler_opt.learn.labels import Labels, from_builds
from compiler_opt.policy.network import Network
from compiler_opt.policy.policy import Policy
from compiler_opt.testing import builds
from compiler_opt.testing.policies import eager


def test_labels_are_the_answers_of_the_smaller_build(builder, corpus):
    whole = builds.baseline(builder, corpus)
    # Without the module of `main`, whose one callee is exported and so stays.
    base = builder.linker.link(whole.policy, whole.programs, whole.compiles[1:])
    trials = builds.trials(builder, base, 4)
    found = Labels.join([from_builds(base, trial.build, cap=1000) for trial in trials])
    assert found.inline.any() and not found.inline.all()
    assert np.array_equal(eager().margins(base.names, found.features) > 0, found.inline)

    # Two networks' builds give labels too, whichever came first.
    worse, better = (builder.build(base, Policy(each)) for each in (Network.threshold(5), eager()))
    for pair in ((worse, better), (better, worse)):
        assert from_builds(*pair, cap=1000).inline.tolist() == [True] * 16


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

import numpy as np
import pytest

from compiler_opt.build.runner import Job
from compiler_opt.corpus.corpus import load
from compiler_opt.policy.exceptions import Exceptions
from compiler_opt.policy.network import Network
from compiler_opt.policy.policy import Policy, Rule
from compiler_opt.testing import builds, projects
from compiler_opt.testing.commands import Silent
from compiler_opt.testing.policies import eager


@pytest.fixture(scope="module")
def base(builder, corpus):
    return builds.baseline(builder, corpus)


def objects(compiles):
    return [compiled.object for compiled in compiles]


@pytest.fixture(scope="module")
def cloned(builder, base):
    return builder.build(base, Policy(Network.threshold(5)))


def test_another_model_with_the_same_answers_needs_no_compile(builder, base, cloned):
    pending = builder.start(cloned, Policy(Network.threshold(4)))
    assert not pending.futures and builder.finish(pending).size == base.size


def test_a_model_that_agrees_with_the_heuristic_can_give_another_object(builder, tmp_path):
    """Clang stops asking a model once the module has doubled."""
    body = " + ".join(f"effect(x + {number})" for number in range(5))
    users = "".join(f"int use{n}(int x) {{ return wide(x) + wide({n}); }}" for n in range(30))
    text = f"int effect(int); inline int wide(int x) {{ return {body}; }} {users}"
    base = builds.baseline(builder, load(projects.corpus(tmp_path, {"a.cc": text}, flags=["-O3"])))
    policy = Policy(Network.threshold(10_000))
    anew = builder.executor.results([Job.under(policy, base.compiles[0].module)], Silent())
    assert base.column("inlined").all()
    assert objects(builder.build(base, policy).compiles) == objects(anew) != objects(base.compiles)


def test_only_the_modules_that_a_policy_changes_are_compiled(builder, base):
    tuned = builder.build(base, Policy(eager()))
    policy = tuned.policy.with_exceptions(heuristic_modules={"m1.cc.o": "m1.cc"})
    pending = builder.start(tuned, policy)
    assert list(pending.futures) == [1]
    anew = builder.executor.results([Job.under(policy, c.module) for c in base.compiles], Silent())
    assert objects(builder.finish(pending).compiles) == objects(anew)


def test_a_reused_module_records_what_the_new_model_says(builder, base, cloned):
    kept = dict.fromkeys(base.keys[~base.column("inlined"), 0].tolist(), False)
    pending = builder.start(cloned, Policy(eager(), Exceptions(kept)))
    by_model = builder.finish(pending).column("by_model")
    assert not pending.futures and by_model.sum() > base.column("by_model").sum()


def test_a_module_that_fails_keeps_its_object_and_fails_the_build(builder, tmp_path):
    text = """__attribute__((error("no"))) void no(); void use(int);
        inline void once(int x) { if (__builtin_constant_p(x)) no(); use(x); use(x); use(x); }
        void f() { once(1); }"""
    base = builds.baseline(builder, load(projects.corpus(tmp_path, {"a.cc": text})))
    pending = builder.start(base, Policy(eager()))
    assert builder.finish(pending) is None and len(pending.wait().failures) == 1
    assert pending.wait().link(builder.linker).size == base.size


@pytest.mark.parametrize("seed", range(5))
def test_all_rows_at_once_get_the_rules_answers(base, seed):
    rng, limits = np.random.default_rng(seed), np.iinfo(np.int64)
    wanted = [*rng.choice(base.keys.ravel(), 12).tolist(), limits.min, 0, limits.max]
    sites = {key: bool(rng.integers(2)) for key in wanted}
    assert np.array_equal(base.has_key(sites), np.isin(base.keys, wanted))
    features, advise = base.column("features"), Rule(eager(), sites).advisor(list(base.names))
    expected = [advise(row.tobytes()) for row in features.astype(np.int64)]
    assert base.answers_with(sites, eager().margins(base.names, features) > 0).tolist() == expected

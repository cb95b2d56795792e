import numpy as np
import pytest

from compiler_opt.build.baseline import Baseline
from compiler_opt.build.build import Build
from compiler_opt.build.deployed import Deployed
from compiler_opt.build.sampling import Sampler, part
from compiler_opt.link.image import symbol_id
from compiler_opt.search.inlining import ChangeStats, Explorer
from compiler_opt.search.trial import Trial
from compiler_opt.testing.commands import Silent

OFTEN = symbol_id(b"_Z5ofteni")
ONCE = {symbol_id(b"_Z8once_%d_%di" % (module, n)) for module in range(3) for n in range(8)}


@pytest.fixture(scope="module")
def base(pool, corpus):
    [(program, compiles)] = Baseline(pool, corpus, None, Silent()).programs
    return Build.link(pool, compiles, [program])


@pytest.fixture(scope="module")
def trials(pool, base):
    explorer, rng = Explorer(base, ChangeStats()), np.random.default_rng(0)
    return [Trial(pool, base, Deployed(), explorer.plan(rng)).finish() for _ in range(4)]


def test_credit_explains_the_real_link(base, trials):
    for build, findings in trials:
        credited = sum(finding.credit.saved for finding in findings)
        assert credited == pytest.approx(base.size - build.size, abs=40)


def test_credit_tells_the_good_change_from_the_bad(trials):
    findings = [finding for _, each in trials for finding in each]
    assert {finding.callee for finding in findings if finding.credit.saved > 0} == ONCE
    assert OFTEN in {finding.callee for finding in findings}


def test_a_corpus_too_large_for_the_time_is_sampled(corpus):
    def sample(corpus, core_seconds):
        return part(corpus, {module.name for module in Sampler(corpus, core_seconds).take()})

    assert sample(corpus, core_seconds=100) == corpus
    [program] = sample(corpus, core_seconds=0).programs
    assert len(program.modules) == 1


def test_keys_are_found_as_numpy_finds_them(base):
    limits = np.iinfo(np.int64)
    wanted = np.array([*base.keys[::7, 1], limits.min, 0, limits.max])
    assert np.array_equal(base.has_key(wanted), np.isin(base.keys, wanted))

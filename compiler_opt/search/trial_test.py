import numpy as np
import pytest

from compiler_opt.link.image import symbol_id
from compiler_opt.search.inlining import callee_credits
from compiler_opt.testing import builds

OFTEN = symbol_id(b"_Z5ofteni")
ONCE = {symbol_id(b"_Z8once_%d_%di" % (module, n)) for module in range(3) for n in range(8)}


@pytest.fixture(scope="module")
def trials(builder, corpus):
    return builds.trials(builder, builds.baseline(builder, corpus), 4)


def test_no_two_changes_of_a_trial_reach_the_same_function(trials):
    for trial in trials:
        functions = [function for change in trial.changes for function in change.functions]
        assert len(np.unique(functions)) == len(functions) > 0


def test_credit_explains_the_real_link(trials):
    for trial in trials:
        by_callee = [each.credit for each in callee_credits(trial.base, trial.build)]
        for credits in (trial.credits(), by_callee):
            saved = sum(credit.saved for credit in credits)
            assert saved == pytest.approx(trial.base.size - trial.build.size, abs=40)


def test_credit_tells_the_good_change_from_the_bad(trials):
    callees = [each for trial in trials for each in callee_credits(trial.base, trial.build)]
    assert {each.callee for each in callees if each.credit.saved > 0} == ONCE
    assert OFTEN in {each.callee for each in callees}

import itertools
import math

import pytest

from appliance.domain.evaluations import Split, Trial
from appliance.eval.judging import arm_of, judge_candidate
from appliance.eval.statistics import SIGNIFICANCE, chance_of_lead, rate


def chance(passed, trials, share):
    return math.comb(trials, passed) * share**passed * (1 - share) ** (trials - passed)


@pytest.mark.parametrize("shares", [(0.5,), (0.5, 0.5, 0.5), (0.1, 0.5, 0.9), (0.3, 0.3, 1.0)])
@pytest.mark.parametrize("repetitions", [2, 3, 4])
def test_of_two_equal_strategies_one_leads_significantly_at_most_one_time_in_twenty(shares, repetitions):
    outcomes = list(itertools.product(range(repetitions + 1), repeat=2))
    false_accepts = sum(
        math.prod(chance(n, repetitions, share) for pair, share in zip(pairs, shares, strict=True) for n in pair)
        for pairs in itertools.product(outcomes, repeat=len(shares))
        if sum(b - a for a, b in pairs) > 0 and chance_of_lead(pairs, repetitions) <= SIGNIFICANCE
    )
    assert false_accepts <= SIGNIFICANCE


def test_the_chance_of_a_lead_is_fishers_for_one_case_and_the_sign_tests_for_one_repetition():
    assert chance_of_lead([(1, 4)], 5) == pytest.approx(26 / 252)
    assert chance_of_lead([(0, 1)] * 5 + [(1, 0), (1, 1), (0, 0)], 1) == pytest.approx(7 / 64)


@pytest.mark.parametrize("trials", [3, 9, 30])
def test_an_interval_covers_the_true_rate_about_95_times_in_100(trials):
    intervals = [rate(passed, trials) for passed in range(trials + 1)]
    for share in (n / 50 for n in range(51)):
        assert sum(chance(r.passed, trials, share) for r in intervals if r.low <= share <= r.high) >= 0.949
    assert (rate(81, 263).low, rate(81, 263).high) == (0.2535, 0.3682)


def test_a_gain_on_one_holdout_case_does_not_hide_the_loss_of_another():
    def arm(**passes):
        splits = {"t": Split.TARGET, "a": Split.HOLDOUT, "b": Split.HOLDOUT}
        return arm_of(None, [Trial(c, splits[c], n, "", n < passes[c]) for c in passes for n in range(3)], [])

    (_, reasons), _ = judge_candidate(arm(t=0, a=3, b=0), arm(t=3, a=0, b=3), 3)

    assert reasons == ("The holdout case `a` regressed: from 3 to 0 of 3.",)

"""The arithmetic that admits an attempt."""

import math

import attrs
import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance import Budget, InvalidRequest, Price, Usage
from appliance.domain.budgets import Quote, Shortfall, admit
from appliance.domain.usage import Tokens

counts = st.integers(0, 20_000)
rates = st.floats(0.01, 100)
prices = st.builds(lambda rate, output, write: Price(rate, output, rate / 10, write), rates, rates, rates)
quotes = st.builds(Quote, st.just("model"), counts, st.integers(1, 20_000), prices, counts)
budgets = st.builds(Budget, st.integers(0, 9), st.integers(0, 60_000), st.floats(0, 3))
usages = st.builds(Usage, calls=st.integers(0, 3), tokens=counts, priced_usd=st.floats(0, 0.5))


@given(quotes, budgets, usages, st.sampled_from(["cache_read", "cache_write", None]))
def test_the_worst_that_an_admitted_attempt_can_use_fits_the_budget(quote, budget, usage, cache):
    admitted = admit(quote, budget, usage, seconds=0)
    if isinstance(admitted, Quote):
        worst = Tokens(quote.input_tokens, admitted.output_tokens, **{cache: quote.input_tokens} if cache else {})
        after = usage.after(worst, quote.price, estimated=False, seconds=0)
        assert 0 < admitted.output_tokens <= quote.output_tokens
        assert after.calls <= budget.calls
        assert after.tokens <= budget.tokens
        assert after.priced_usd <= budget.usd + 1e-9


@given(quotes, usages)
def test_raising_each_limit_to_what_it_needs_admits_the_attempt(quote, usage):
    budget = Budget(0, 0, 0, 0)
    for _ in budget.limits():
        if isinstance(short := admit(quote, budget, usage, seconds=1.25), Shortfall):
            budget = attrs.evolve(budget, **{short.limit: short.needed})
    assert isinstance(admit(quote, budget, usage, seconds=1.25), Quote)


def test_one_unknown_price_makes_the_total_unknown_for_good():
    usage = Usage()
    for price in (Price(1, 1), None, Price(1, 1)):
        usage = usage.after(Tokens(1_000_000, 0), price, estimated=False, seconds=0)
    assert (usage.usd, usage.priced_usd) == (None, 2)


@pytest.mark.parametrize("limits", [{"calls": 1.5}, {"calls": True}, {"usd": math.nan}, {"seconds": math.inf}])
def test_a_limit_that_could_not_bind_is_refused(limits):
    with pytest.raises(InvalidRequest, match=next(iter(limits))):
        Budget(**limits)

"""A run spends no more than it is allowed, and what it spent is booked truthfully."""

import pytest
import trio

from appliance import Budget, Forbidden, Identity, InvalidRequest, Price, Tenant
from appliance.eval import Reply, ScriptedModel, Tokens, ToolCall
from appliance.worker import Policy
from tests.support.runtime import BOSS, ME, PATIENCE, Hold, Script, Spy, act, happens, one_database, turns

# A dollar for a thousand tokens of output.
OUTPUT_ONLY = Price(0, 1000)


class Greedy(ScriptedModel):
    """Wants to write `wanted` tokens a reply, stops at its output limit, and keeps calling a tool."""

    def __init__(self, wanted=1000, calls=(act(),), **options):  # noqa: B008
        super().__init__(None, **options)
        self._wanted, self._calls = wanted, calls
        self.limits = []

    async def generate(self, prompt, on_text):
        self.limits.append(prompt.max_output_tokens)
        written = min(self._wanted, prompt.max_output_tokens)
        return Reply("Text.", self._calls, Tokens(100, written), truncated=written < self._wanted)


def shortfall(state):
    [wait] = state.waits
    return wait.shortfall


async def test_an_exhausted_budget_parks_the_run_until_it_is_raised(start):
    spy, script = Spy(), Script(act("a"), act("b"), "Done.")
    runtime = await start(script, tools=[spy])
    state = await runtime.run(budget=Budget(calls=2))
    assert (state.status, state.waits[0].kind, shortfall(state).limit) == ("waiting", "budget", "calls")
    assert state.usage.calls == len(script.prompts) == 2
    with pytest.raises(InvalidRequest, match="at least 3"):
        await runtime.answer(state, budget=Budget(calls=2))
    await runtime.restart()
    state = await runtime.answer(state, budget=Budget(calls=3))
    assert (state.answer, state.usage.calls, spy.calls) == ("Done.", 3, ["a", "b"])


@pytest.mark.parametrize(("limit", "allowed"), [("tokens", 6000), ("usd", 3.5)])
async def test_tokens_and_money_are_never_overspent(start, limit, allowed):
    model = Greedy(price=OUTPUT_ONLY)
    state = await (await start(model=model, tools=[Spy()])).run(budget={limit: allowed})
    assert shortfall(state).limit == limit
    assert allowed / 2 < getattr(state.usage, limit) <= allowed


@one_database
async def test_raising_a_budget_to_what_its_wait_says_is_needed_admits_the_next_attempt(start):
    runtime = await start(model=Greedy(wanted=10), tools=[Spy()])
    before = await runtime.run(budget=Budget(tokens=2000))
    after = await runtime.answer(before, budget=Budget(tokens=shortfall(before).needed))
    assert 0 < before.usage.calls < after.usage.calls


@one_database
async def test_the_output_limit_is_clamped_and_a_reply_cut_by_that_is_not_the_answer(start):
    model = Greedy(calls=(), price=OUTPUT_ONLY)
    runtime = await start(model=model)
    state = await runtime.run(budget=Budget(usd=0.5))
    assert (model.limits, state.answer, shortfall(state).limit) == ([500], None, "usd")
    state = await runtime.answer(state, budget=Budget(usd=9))
    assert (model.limits, state.outcome.goal, state.usage.usd) == ([500, 4096], "satisfied", 1.5)


async def test_the_time_limit_cuts_a_model_call_short(start):
    hold = Hold()
    runtime = await start(hold)
    state = await runtime.run(budget=Budget(seconds=0.1))
    assert shortfall(state).limit == "seconds"
    hold.released.set()
    assert (await runtime.answer(state, budget=Budget(seconds=600))).answer == "Done."


@one_database
async def test_time_spent_waiting_for_a_person_is_free(start):
    runtime = await start(turns(act(), "Done."), tools=[Spy(approval=True)])
    state = await runtime.run(budget=Budget(seconds=0.7))
    # The passing of time is the input here.
    await trio.sleep(0.7)
    assert (await runtime.answer(state, decision="approve")).answer == "Done."


@one_database
async def test_a_run_without_a_budget_stops_at_ten_dollars(start):
    state = await (await start(model=Greedy(price=OUTPUT_ONLY), tools=[Spy()])).run()
    assert (shortfall(state).limit, shortfall(state).allowed) == ("usd", 10)


@one_database
async def test_the_policys_budget_fills_in_the_limits_that_a_request_leaves_out(start):
    runtime = await start(turns(act()), tools=[Spy()], policy=Policy(budget=Budget(calls=2)))
    assert (await runtime.run(budget=Budget(usd=1))).usage.calls == 2
    assert (await runtime.run(id="own", session_id="own", budget=Budget(calls=3))).usage.calls == 3


async def test_cached_tokens_are_priced_as_such(start):
    reply = Reply("Done.", tokens=Tokens(input=1000, output=100, cache_read=700, cache_write=200))
    model = ScriptedModel(turns(reply), price=Price(10, 50, cache_read=1, cache_write=12.5))
    usage = (await (await start(model=model)).run()).usage
    assert (usage.tokens, usage.cached_tokens, usage.estimated) == (1100, 700, False)
    assert usage.usd == pytest.approx((100 * 10 + 700 * 1 + 200 * 12.5 + 100 * 50) / 1e6)


@one_database
async def test_an_attempt_is_settled_at_the_price_of_its_reservation(start):
    def raise_prices(messages):
        model.price = lambda input_tokens: Price(0, 9000)
        return Reply("Done.", tokens=Tokens(1, 100))

    model = ScriptedModel(raise_prices, price=OUTPUT_ONLY)
    assert (await (await start(model=model)).run()).usage.usd == 0.1


async def test_an_unknown_price_shows_as_unknown_and_the_token_limit_still_binds(start):
    runtime = await start(model=Greedy(price=None), tools=[Spy()])
    state = await runtime.run(budget=Budget(usd=0.01, tokens=6000))
    assert (state.usage.usd, shortfall(state).limit) == (None, "tokens")


@one_database
async def test_a_reply_without_usage_is_booked_as_an_estimate_never_as_zero(start):
    usage = (await (await start(model=ScriptedModel(turns(Reply("Done.")), price=Price(1, 1)))).run()).usage
    assert usage.estimated
    assert min(usage.input_tokens, usage.output_tokens, usage.usd) > 0


async def test_an_attempt_whose_worker_stopped_is_settled_once_as_an_estimate(start):
    hold = Hold()
    runtime = await start(hold)
    await runtime.send()
    await happens(hold.reached)
    await runtime.restart(model=ScriptedModel(turns(Reply("Done.", tokens=Tokens(7, 3)))), serve=False)
    estimate = (await runtime.state()).usage
    assert (estimate.calls, estimate.estimated, estimate.tokens > 0) == (1, True, True)
    usage = (await runtime.worker.run_next()).usage
    assert (usage.calls, usage.tokens) == (2, estimate.tokens + 10)


@one_database
async def test_a_run_that_parks_is_not_charged_for_the_attempt_that_it_did_not_make(start):
    script = Script([act(), ToolCall("ask", {"question": "Sure?"})], act(), "Done.")
    runtime = await start(script, tools=[Spy()])
    state = await runtime.answer(await runtime.run(), answer="Yes.")
    assert (state.usage.calls, state.usage.estimated) == (len(script.prompts), False)


async def twenty_at_once(start, model, daily):
    """Their states, after two workers on separate control planes have raced for them."""
    tenants = {"acme": Tenant(daily_budget=daily)}
    client = await start(tenants=tenants)
    runs = [await client.send(id=None, session_id=None) for _ in range(20)]
    workers = [await start(model=model, tenants=tenants, concurrency=10, serve=False) for _ in range(2)]
    with trio.fail_after(PATIENCE):
        async with trio.open_nursery() as nursery:
            for runtime in workers * 10:
                nursery.start_soon(runtime.worker.run_next)
    # A claim passes over a run that is locked.
    while await workers[0].worker.run_next():
        pass
    return [await client.state(run.id) for run in runs]


async def test_with_room_for_one_more_call_one_of_twenty_is_admitted(start):
    script = Script("Done.")
    states = await twenty_at_once(start, ScriptedModel(script), Budget(calls=1))
    assert sorted(state.status for state in states) == ["completed"] + ["waiting"] * 19
    assert len(script.prompts) == 1
    assert all(shortfall(state).daily for state in states if state.waits)


async def test_twenty_at_once_never_overspend_a_days_money(start):
    model = Greedy(calls=(), price=OUTPUT_ONLY, max_output_tokens=1000)
    states = await twenty_at_once(start, model, Budget(usd=3))
    assert sum(state.usage.usd for state in states) == 3
    assert [state.status for state in states].count("completed") == 3


@pytest.fixture
def hold():
    return Hold()


@pytest.fixture
async def contended(start, hold):
    """The attempt of `r` holds the whole day as its worst case, and `second` has tried to reserve."""
    model = ScriptedModel(Script(hold, "Done."), price=OUTPUT_ONLY, max_output_tokens=1000)
    runtime = await start(model=model, tenants={"acme": Tenant(daily_budget=Budget(usd=1))})
    await runtime.send()
    await happens(hold.reached)
    await runtime.send(id="second", session_id="second")
    await runtime.reserving("second")
    assert (await runtime.state("second")).status == "running"
    return runtime


async def test_calls_in_flight_settle_before_a_days_budget_is_declared_spent(contended, hold):
    hold.released.set()
    assert (await contended.settled("second")).answer == "Done."


async def test_a_cancelled_attempt_gives_its_hold_on_the_day_back(contended):
    assert (await contended.control.cancel(ME, "r")).usage.calls == 1
    assert (await contended.settled("second")).answer == "Done."


async def test_a_days_budget_is_per_tenant_renews_at_midnight_and_is_raised_only_by_the_operator(start):
    runtime = await start(turns("Done."), tenants={"*": Tenant(daily_budget=Budget(calls=1))})
    await runtime.run(who=Identity("acme", "user-2"), id="first", session_id="first")
    state = await runtime.run()
    assert state.waits[0].deadline[11:19] in ("00:00:00", "00:00:01")
    assert (await runtime.run(who=Identity("other", "user-1"))).status == "completed"
    with pytest.raises(Forbidden, match="operator"):
        await runtime.answer(state, budget=Budget(calls=2))
    assert (await runtime.answer(state, BOSS, budget=Budget(calls=2))).status == "completed"


@one_database
async def test_raising_a_days_budget_wakes_every_run_that_waits_for_it(start):
    runtime = await start(turns("Done."), tenants={"acme": Tenant(daily_budget=Budget(calls=0))})
    first, _ = [await runtime.run(id=id, session_id=id) for id in ("first", "second")]
    await runtime.answer(first, BOSS, budget=Budget(calls=100))
    assert (await runtime.until(lambda state: state.outcome, "second")).answer == "Done."

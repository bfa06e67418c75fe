"""Processors take a kind of request in place of the agent loop, with the same actions."""

import contextlib

import pytest
import trio

from appliance import Conflict, ToolError, tool
from appliance.worker import Policy
from tests.support.runtime import ME, Hold, Spy, happens, one_database, turns


async def test_a_processor_replays_its_receipts_across_waits_and_restarts(start):
    free, gated = Spy(), Spy("gated", approval=True)

    async def job(ctx):
        first = await ctx.call(free, text=ctx.text)
        day = await ctx.call("ask", question="Which day?")
        return {"steps": [first, await ctx.call(gated, text=day)], "for": ctx.identity.principal_id, **ctx.metadata}

    runtime = await start(tools=[free, gated], processors={"job": job})
    state = await runtime.run("this", kind="job", metadata={"ticket": 7})
    for answer in ({"answer": "Friday"}, {"decision": "approve"}):
        await runtime.restart()
        state = await runtime.answer(state, **answer)
    assert state.answer == {"steps": ["did this", "did Friday"], "for": "user-1", "ticket": 7}
    assert (free.calls, gated.calls, state.usage.calls) == (["this"], ["Friday"], 0)


@one_database
@pytest.mark.parametrize("then", ["returns", "raises", "calls"])
async def test_except_base_exception_cannot_swallow_a_wait(start, then):
    gated, other = Spy(approval=True), Spy("other")

    async def job(ctx):
        with contextlib.suppress(BaseException):
            return await ctx.call(gated, text="it")
        if then == "raises":
            raise ValueError
        return await ctx.call(other, text="it") if then == "calls" else "Swallowed."

    runtime = await start(tools=[gated, other], processors={"job": job})
    state = await runtime.run(kind="job")
    assert state.status == "waiting"
    assert ((await runtime.answer(state, decision="approve")).answer, other.calls) == ("did it", [])


@one_database
async def test_a_refused_call_raises_tool_error_which_fails_the_run_unless_it_is_caught(start):
    spy = Spy(authorize=lambda: False)

    async def job(ctx):
        with contextlib.suppress(ToolError):
            await ctx.call(spy, wrong="argument")
        await ctx.call(spy, text="it")

    state = await (await start(tools=[spy], processors={"job": job})).run(kind="job")
    assert (state.error.code, spy.calls) == ("processor_failed", [])
    assert "not authorized" in state.error.message


async def test_an_interrupted_external_call_waits_for_a_person(start):
    hold = Hold()
    runtime = await start(tools=[hold.tool()], processors={"job": lambda ctx: ctx.call("hold")})
    await runtime.send(kind="job")
    await happens(hold.reached)
    await runtime.restart()
    state = await runtime.settled()
    assert state.waits[0].kind == "reconciliation"
    assert "took effect" in (await runtime.answer(state, happened=True)).answer


@one_database
async def test_a_processor_that_makes_other_calls_on_resume_fails_before_any_effect(start):
    spy, texts = Spy(approval=True), iter("ab")
    runtime = await start(tools=[spy], processors={"job": lambda ctx: ctx.call(spy, text=next(texts))})
    state = await runtime.answer(await runtime.run(kind="job"), decision="approve")
    assert (state.error.code, spy.calls) == ("processor_changed", [])


@one_database
@pytest.mark.parametrize("fault", ["processor", "tool"])
async def test_a_retry_goes_on_from_the_fault_without_repeating_earlier_calls(start, fault):
    spy, faults = Spy(), [ConnectionError("Down.")]

    @tool
    def flaky():
        if faults:
            raise faults.pop()
        return "Done."

    async def job(ctx):
        await ctx.call(spy, text="it")
        return flaky() if fault == "processor" else await ctx.call(flaky)

    runtime = await start(tools=[spy, flaky], processors={"job": job})
    assert (await runtime.run(kind="job")).error.message == "ConnectionError: Down."
    await runtime.control.retry(ME, "r")
    assert ((await runtime.settled()).answer, spy.calls) == ("Done.", ["it"])


@one_database
async def test_a_processor_gets_a_long_result_whole(start):
    policy = Policy(output_characters=10)
    runtime = await start(tools=[Spy()], policy=policy, processors={"job": lambda ctx: ctx.call("act", text="x" * 99)})
    assert (await runtime.run(kind="job")).answer == "did " + "x" * 99


@one_database
async def test_a_processors_answer_must_fit_the_output_schema(start):
    runtime = await start(tools=[Spy()], processors={"job": lambda ctx: ctx.call("act", text="it")})
    assert "not of type 'integer'" in (await runtime.run(kind="job", output_schema={"type": "integer"})).error.message


@one_database
async def test_calls_made_side_by_side_fail_the_run(start):
    async def job(ctx):
        async with trio.open_nursery() as nursery:
            for text in "ab":
                nursery.start_soon(lambda text: ctx.call("act", text=text), text)

    spy = Spy()
    state = await (await start(tools=[spy], processors={"job": job})).run(kind="job")
    assert state.status == "failed"
    assert "one at a time" in state.error.message
    assert len(spy.calls) <= 1


@one_database
async def test_a_processor_that_cancels_its_own_call_fails_and_the_effect_is_left_to_a_person(start):
    hold, scope = Hold(), trio.CancelScope()

    async def job(ctx):
        with scope:
            await ctx.call("hold")
        return "Gave up."

    runtime = await start(tools=[hold.tool()], processors={"job": job})
    await runtime.send(kind="job")
    await happens(hold.reached)
    scope.cancel()
    state = await runtime.settled()
    assert "give the tool a timeout" in state.error.message
    assert state.waits[0].kind == "reconciliation"


@one_database
async def test_a_processor_can_be_cancelled_but_not_revised(start):
    hold = Hold()
    runtime = await start(processors={"job": hold})
    await runtime.send(kind="job")
    await happens(hold.reached)
    with pytest.raises(Conflict, match="processor"):
        await runtime.control.revise(ME, "r", "Otherwise.")
    await runtime.control.cancel(ME, "r")
    await happens(hold.cancelled)


async def test_a_worker_claims_only_the_kinds_that_it_can_handle(start):
    runtime = await start(turns("Done."), serve=False)
    await runtime.send(kind="job")
    assert await runtime.worker.run_next() is None
    await runtime.restart(model=None, tools=[Spy()], processors={"job": lambda ctx: ctx.call("act", text="it")})
    await runtime.send(id="chat", session_id="chat")
    assert (await runtime.worker.run_next()).answer == "did it"
    assert await runtime.worker.run_next() is None

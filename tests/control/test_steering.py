"""Changing a run's course: revise, `on_busy` and cancel."""

import pytest

from appliance import Conflict
from appliance.eval import ToolCall
from tests.support.runtime import ME, Hold, Script, Spy, act, echo, happens, one_database, turns

HOLD = ToolCall("hold")


def requests_in(prompt):
    return [message.text for message in prompt if message.role == "user"]


@pytest.fixture
def hold():
    return Hold()


@pytest.fixture
def script(hold):
    return Script(hold, echo)


@pytest.fixture
async def busy(start, hold, script):
    """A runtime whose run `r` is in its first model call."""
    runtime = await start(script)
    await runtime.send("First.")
    await happens(hold.reached)
    return runtime


@pytest.fixture(params=["same control plane", "another control plane"])
async def control(request, start, busy):
    return (busy if request.param.startswith("same") else await start()).control


async def test_revise_interrupts_generation_and_raises_the_version(busy, control, hold, script):
    assert (await control.revise(ME, "r", "Second.")).version == 2
    await happens(hold.cancelled)
    state = await busy.settled()
    assert requests_in(script.prompts[-1]) == ["First.", "Second."]
    assert (state.answer, state.usage.calls, state.usage.estimated) == ("Second.", 2, True)


async def test_cancel_reaches_a_model_call_and_books_it_as_an_estimate(busy, control, hold):
    state = await control.cancel(ME, "r")
    await happens(hold.cancelled)
    assert (state.status, state.outcome.goal, state.usage.estimated) == ("cancelled", "blocked", True)
    assert state.usage.tokens > 0
    assert await control.cancel(ME, "r") == state


@pytest.mark.parametrize(("effect", "told"), [("read", "Interrupted"), ("external", "Outcome unknown")])
async def test_cancel_from_elsewhere_reaches_an_async_tool_and_each_call_gets_one_result(start, hold, effect, told):
    spy, script = Spy(), Script([act("before"), HOLD, act("after")], "Done.")
    runtime, elsewhere = await start(script, tools=[spy, hold.tool(effect=effect)]), await start()
    await runtime.send()
    await happens(hold.reached)
    await elsewhere.control.cancel(ME, "r")
    await happens(hold.cancelled)
    assert (await runtime.run(id="next")).answer == "Done."
    before, held, after = script.results
    assert (before, after, spy.calls) == ("did before", "Not run: the run was cancelled first.", ["before"])
    assert held.startswith(told)


@one_database
async def test_a_revision_lets_a_running_tool_finish_and_drops_the_calls_after_it(start, hold):
    spy, script = Spy(), Script([HOLD, act()], echo)
    runtime = await start(script, tools=[spy, hold.tool()])
    await runtime.send()
    await happens(hold.reached)
    await runtime.control.revise(ME, "r", "Stop there.")
    hold.released.set()
    assert (await runtime.settled()).answer == "Stop there."
    assert (script.results, spy.calls) == (["Done.", "Not run: the user revised the request first."], [])


@pytest.mark.parametrize("call", [act(), ToolCall("ask", {"question": "Sure?"})], ids=["approval", "question"])
async def test_a_revision_voids_an_open_wait(start, call):
    spy = Spy(approval=True)
    runtime = await start(Script(call, echo), tools=[spy])
    await runtime.run()
    assert (await runtime.control.revise(ME, "r", "Never mind.")).waits == ()
    assert ((await runtime.settled()).answer, spy.calls) == ("Never mind.", [])
    assert [wait["status"] for wait in (await runtime.records())["waits"].values()] == ["void"]


async def test_a_revision_voids_an_approval_that_was_given_but_not_yet_used(start):
    spy = Spy(approval=True)
    runtime = await start(Script(act(), echo), tools=[spy], serve=False)
    await runtime.send()
    [wait] = (await runtime.worker.run_next()).waits
    await runtime.control.answer(ME, wait.id, decision="approve")
    await runtime.control.revise(ME, "r", "Never mind.")
    assert ((await runtime.worker.run_next()).answer, spy.calls) == ("Never mind.", [])


async def test_revisions_are_safe_to_resend(start):
    script = Script("Done.")
    runtime = await start(script, serve=False)
    await runtime.send("First.")
    sent = [("Second.", None), ("Second.", None), ("Third.", "a"), ("Fourth.", None), ("Third.", "a")]
    assert [(await runtime.control.revise(ME, "r", *revision)).version for revision in sent] == [2, 2, 3, 4, 4]
    with pytest.raises(Conflict, match="different revision"):
        await runtime.control.revise(ME, "r", "Fifth.", "a")
    await runtime.worker.run_next()
    assert requests_in(script.prompts[0]) == ["First.", "Second.", "Third.", "Fourth."]


@one_database
async def test_a_run_that_has_ended_takes_no_revision_and_is_left_alone_by_cancel(start):
    runtime = await start(turns("Done."))
    state = await runtime.run()
    with pytest.raises(Conflict, match="send a new request"):
        await runtime.control.revise(ME, "r", "More.")
    assert await runtime.control.cancel(ME, "r") == state


async def test_a_queued_run_names_what_blocks_it_and_stays_out_of_the_prompt_until_its_turn(busy, hold, script):
    queued = [await busy.send(text, id=text) for text in ("Second.", "Withdrawn.", "Third.")]
    assert [(state.status, state.blocked_by) for state in queued] == [("queued", "r")] * 3
    await busy.control.cancel(ME, "Withdrawn.")
    hold.released.set()
    await busy.settled("Third.")
    asked = ["First.", "Second.", "Third."]
    assert [requests_in(prompt) for prompt in script.prompts] == [asked[:1], asked[:2], asked]


async def test_steer_revises_the_active_run_and_its_id_stands_for_that_run(busy):
    for _ in range(2):
        state = await busy.send("Second.", id="steer", on_busy="steer")
        assert (state.id, state.version) == ("r", 2)
    state = await busy.settled("steer")
    assert (state.id, state.answer) == ("r", "Second.")


@one_database
async def test_a_steer_that_asks_for_other_terms_is_a_conflict_not_ignored(busy):
    for name, value in {"permission": "read", "budget": {"calls": 1}, "output_schema": {"type": "integer"}}.items():
        with pytest.raises(Conflict, match=name):
            await busy.send("Second.", id="steer", on_busy="steer", **{name: value})
    assert (await busy.state()).version == 1


async def test_replace_cancels_the_active_and_the_queued_runs(busy, hold):
    await busy.send("Second.", id="queued")
    assert (await busy.run("Instead.", id="new", on_busy="replace")).answer == "Instead."
    await happens(hold.cancelled)
    assert [(await busy.state(id)).status for id in ("r", "queued")] == ["cancelled"] * 2


@one_database
@pytest.mark.parametrize("on_busy", ["steer", "replace"])
async def test_on_busy_changes_nothing_in_an_idle_session(start, on_busy):
    runtime = await start(turns(echo))
    first = await runtime.run()
    second = await runtime.run("Next.", id="next", on_busy=on_busy)
    assert (second.id, second.answer, await runtime.state()) == ("next", "Next.", first)

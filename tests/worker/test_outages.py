"""What happens across provider attempts: retries, the fallback, deferral and a later retry."""

import itertools
import threading

import pytest
import trio

from appliance import Budget, Conflict
from appliance.eval import Failure, ModelError, ScriptedModel
from appliance.worker import Policy
from tests.models.attempts import both_formats
from tests.models.fake_provider import STREAMS, FakeProvider, Response, error_response, openai_chunk, openai_stream
from tests.support.runtime import ME, PATIENCE, Hold, Script, Spy, act, echo, happens, one_database, turns

QUICK = Policy(retry_seconds=0.001, lease_seconds=0.5)
REJECTED = ModelError("No credit.", Failure.REJECTED)


@pytest.fixture
def provider():
    with FakeProvider() as provider:
        yield provider


@one_database
@both_formats
async def test_429_and_5xx_are_retried_and_each_attempt_is_counted_and_recorded(start, provider, wire):
    busy = error_response(429, "Slow down.", {"retry-after": "0"})
    provider.script(busy, error_response(503, "Overloaded."), STREAMS[wire]("Done."))
    runtime = await start(model=provider.settings(wire), policy=QUICK)
    state = await runtime.run()
    assert (state.answer, state.usage.calls, state.usage.tokens) == ("Done.", 3, 15)
    first, second = (await runtime.records())["errors"].values()
    assert "Slow down." in first["message"]
    assert "Overloaded." in second["message"]


@one_database
async def test_the_fallback_answers_after_bounded_retries(start, provider):
    provider.script(error_response(500))
    state = await (await start(model=provider.settings(), fallback=ScriptedModel(turns("Spare.")), policy=QUICK)).run()
    assert (state.answer, len(provider.requests)) == ("Spare.", 4)


@one_database
async def test_a_refused_key_fails_at_once_and_names_the_setting(start, provider):
    provider.script(error_response(401))
    state = await (await start(model=provider.settings(), fallback=ScriptedModel(turns("Spare.")))).run()
    assert (state.error.code, state.usage.calls) == ("model_rejected", 1)
    assert "LINGXI_MODEL_API_KEY" in state.error.message


@one_database
@both_formats
@pytest.mark.parametrize("ending", ["cut", "length"])
async def test_no_tool_runs_from_a_reply_that_ended_inside_its_arguments(start, provider, wire, ending):
    stream = STREAMS[wire](calls=[("act", {"text": "whole"}), ("act", '{"text": "ha')], truncated=True)
    provider.script(Response(stream[:-4], cut=True) if ending == "cut" else stream, STREAMS[wire]("Done."))
    spy = Spy()
    state = await (await start(model=provider.settings(wire), tools=[spy], policy=QUICK)).run()
    assert (state.answer, state.usage.estimated, spy.calls) == ("Done.", ending == "cut", [])


@one_database
async def test_a_retrys_text_replaces_the_draft(start, provider):
    cut, finish = threading.Event(), threading.Event()
    provider.script(
        Response([openai_chunk(content="Wrong"), cut], cut=True),
        [openai_chunk(content="Right"), finish, *openai_stream(".")],
    )
    runtime = await start(model=provider.settings(), policy=QUICK)
    await runtime.send()
    drafts = []
    with trio.fail_after(PATIENCE):
        async with runtime.control.follow(ME, "s") as stream:
            for go_on in (cut, finish):
                while not (seen := [frame.data for frame in await anext(stream) if frame.kind == "draft"]):
                    pass
                drafts += [(draft["attempt"], draft["offset"], draft["text"]) for draft in seen]
                go_on.set()
    assert drafts == [(1, 0, "Wrong"), (2, 0, "Right")]
    assert (await runtime.settled()).answer == "Right."
    assert "Wrong" not in str(await runtime.journal())


@one_database
async def test_calls_under_a_recycled_provider_id_each_run_once(start, provider):
    provider.script(*(openai_stream(calls=[("act", {"text": text})]) for text in "ab"), openai_stream("Done."))
    spy = Spy()
    await (await start(model=provider.settings(), tools=[spy])).run()
    results = [message for message in provider.bodies[-1]["messages"] if message["role"] == "tool"]
    assert (spy.calls, len({result["tool_call_id"] for result in results})) == (["a", "b"], 2)


@one_database
async def test_retries_stop_at_the_budget_for_calls(start):
    state = await (await start(turns(ModelError("Down.")), policy=QUICK)).run(budget=Budget(calls=2))
    assert (state.waits[0].kind, state.usage.calls) == ("budget", 2)


async def test_a_long_outage_defers_the_run_visibly_and_frees_its_worker(start):
    runtime = await start(Script(ModelError("Closed for an hour.", retry_after=3600), "Done."), concurrency=1)
    await runtime.send()
    state = await runtime.until(lambda state: state.deferred)
    assert (state.status, state.deferred.reason, state.usage.calls) == ("queued", "Closed for an hour.", 1)
    await runtime.restart()
    assert (await runtime.run(id="other", session_id="other")).answer == "Done."
    assert await runtime.state() == state
    assert (await runtime.control.cancel(ME, "r")).deferred is None


async def test_a_deferred_run_goes_on_by_itself_when_the_provider_is_back(start):
    runtime = await start(Script(*[ModelError("Down.")] * 4, "Done."), policy=QUICK)
    state = await runtime.run()
    assert (state.answer, state.deferred) == ("Done.", None)
    changes = [event["patch"].get("runs", {}).get("r", {}) for event in await runtime.journal()]
    assert [change["deferred"]["reason"] for change in changes if change.get("deferred")] == ["Down."]


@one_database
async def test_an_outage_that_outlasts_the_policy_fails_the_run(start):
    policy = Policy(model_attempts=1, outage_seconds=0.01, lease_seconds=0.5)
    state = await (await start(turns(ModelError("Down.")), policy=policy)).run()
    assert (state.error.code, state.error.message) == ("model_unavailable", "Down.")


@one_database
async def test_a_providers_concurrency_caps_its_calls_at_once(start):
    hold, changes = Hold(), []

    async def count(messages):
        changes.append(1)
        await hold()
        changes.append(-1)
        return "Done."

    runtime = await start(model=ScriptedModel(count, concurrency=2))
    runs = [await runtime.send(id=None, session_id=None) for _ in range(6)]
    for run in runs:
        await runtime.reserving(run.session_id)
    await happens(hold.reached)
    hold.released.set()
    assert [(await runtime.settled(run.id)).answer for run in runs] == ["Done."] * 6
    assert max(itertools.accumulate(changes)) == 2


async def test_a_failed_run_is_retried_from_where_it_stopped(start):
    spy, script = Spy(), Script(act(), REJECTED, echo)
    runtime = await start(script, tools=[spy])
    assert (await runtime.run()).error.message == "No credit."
    await runtime.restart()
    for _ in range(2):
        await runtime.control.retry(ME, "r")
    state = await runtime.settled()
    assert (state.answer, state.error, state.usage.calls, spy.calls) == ("did it", None, 3, ["it"])
    assert script.prompts[2] == script.prompts[1]


async def test_a_run_retried_after_later_ones_is_reminded_of_its_own_request(start):
    runtime = await start(Script(REJECTED, "Later answer.", echo))
    await runtime.run("Earlier request.")
    await runtime.run("Later request.", id="later")
    await runtime.control.retry(ME, "r")
    assert (await runtime.settled()).answer.endswith("Earlier request.")


@one_database
async def test_only_a_failed_run_can_be_retried(start):
    runtime = await start(turns("Done."))
    await runtime.run()
    with pytest.raises(Conflict, match="only a failed run"):
        await runtime.control.retry(ME, "r")

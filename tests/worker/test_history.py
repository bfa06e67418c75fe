"""What the model is sent: a history that only grows, with context, reasoning and long results."""

import itertools
import json
import re

import pytest

from appliance import tool
from appliance.eval import ToolCall
from appliance.worker import Policy
from tests.models.fake_provider import (
    FakeProvider,
    anthropic_block,
    anthropic_message,
    anthropic_stream,
    error_response,
    openai_chunk,
    openai_stream,
)
from tests.support.runtime import ME, Hold, Script, Spy, act, echo, happens, one_database, turns

ASK = {"question": "Sure?"}


async def test_each_request_extends_the_previous_one_across_restarts(start):
    hold = Hold()
    script = Script(
        ["Looking.", ToolCall("act", {"z": 1.0, "text": "é\0"}), ToolCall("act", "{broken"), act("x" * 300)],
        ToolCall("ask", ASK),
        act("gated"),
        hold,
        "Not JSON.",
        "1",
        act(),
        "Done.",
    )
    options = {"policy": Policy(output_characters=100), "context_provider": lambda ctx: f"About {ctx.run_id}."}
    runtime = await start(script, tools=[Spy(approval=lambda text: text == "gated")], **options)
    state = await runtime.run(output_schema={"type": "integer"})
    await runtime.send(id="next")
    await runtime.restart()
    state = await runtime.answer(state, answer="Yes.")
    await runtime.restart()
    await runtime.control.answer(ME, state.waits[0].id, decision="deny")
    await happens(hold.reached)
    await runtime.restart(serve=False)
    await runtime.control.revise(ME, "r", "In numbers.")
    assert (await runtime.worker.run_next()).answer == 1
    await runtime.restart()
    assert (await runtime.worker.run_next()).answer == "Done."
    for earlier, later in itertools.pairwise(script.prompts):
        # As text, because a provider's cache also minds the order of keys.
        assert repr(later[: len(earlier)]) == repr(earlier)


def openai_thinking():
    return [openai_chunk(reasoning_content="THOUGHT"), *openai_stream(calls=[("ask", ASK)])]


def anthropic_thinking():
    deltas = {"type": "thinking_delta", "thinking": "Hm."}, {"type": "signature_delta", "signature": "THOUGHT"}
    thought = anthropic_block(0, {"type": "thinking", "thinking": ""}, *deltas)
    call = {"type": "tool_use", "id": "toolu_0", "name": "ask", "input": {}}
    asking = anthropic_block(1, call, {"type": "input_json_delta", "partial_json": json.dumps(ASK)})
    return anthropic_message([*thought, *asking], "tool_use")


@pytest.mark.parametrize(
    ("wire", "thinking", "plain"),
    [("openai", openai_thinking, openai_stream), ("anthropic", anthropic_thinking, anthropic_stream)],
)
async def test_reasoning_returns_to_its_origin_after_a_restart_and_never_to_the_fallback(start, wire, thinking, plain):
    with FakeProvider(thinking(), error_response(503)) as origin, FakeProvider(plain("Done.")) as spare:
        models = {"model": origin.settings(wire), "fallback": spare.settings(wire)}
        runtime = await start(**models, policy=Policy(model_attempts=1))
        state = await runtime.run()
        await runtime.restart()
        assert (await runtime.answer(state, answer="Yes.")).answer == "Done."
    assert "THOUGHT" in json.dumps(origin.bodies[1])
    assert "THOUGHT" not in json.dumps(spare.bodies)


async def test_context_is_fetched_once_a_run_and_comes_before_the_request(start):
    asked = []

    async def provide(ctx):
        asked.append(ctx.run_id)
        return {"plan": ctx.metadata["plan"], "for": ctx.principal_id}

    script = Script(ToolCall("ask", ASK), "Done.")
    runtime = await start(script, context_provider=provide)
    state = await runtime.run(metadata={"plan": "gold"})
    await runtime.restart()
    await runtime.answer(state, answer="Yes.")
    assert asked == ["r"]
    assert [(message.role, message.text) for message in script.prompts[-1][1:3]] == [
        ("system", '{"plan":"gold","for":"user-1"}'),
        ("user", "Go."),
    ]


@one_database
async def test_a_failing_context_provider_fails_the_run_before_any_attempt_and_is_asked_again_on_retry(start):
    contexts = []
    runtime = await start(lambda messages: messages[1].text, context_provider=lambda ctx: contexts.pop())
    state = await runtime.run()
    assert (state.error.code, state.usage.calls) == ("context_provider_failed", 0)
    contexts.append("Here now.")
    await runtime.control.retry(ME, "r")
    assert (await runtime.settled()).answer == "Here now."


def read_page(id, page):
    return ToolCall("read_output", {"id": id, "page": page})


@pytest.mark.parametrize("effect", ["read", "transaction", "external"])
async def test_a_long_result_is_cut_once_and_its_pages_make_the_whole(start, effect):
    whole = "".join(f"{number}\0é," for number in range(60))

    def page_through(messages):
        id, last = re.search(r'read_output with id "(.+)" and page 1 to (\d+)', messages[3].text).groups()
        return [read_page(id, page) for page in range(1, int(last) + 1)]

    script = Script(ToolCall("dump"), ToolCall("ask", ASK), page_through, "Done.")
    dump = tool(lambda: whole, name="dump", effect=effect)
    runtime = await start(script, tools=[dump], policy=Policy(output_characters=100))
    state = await runtime.run()
    await runtime.restart()
    await runtime.answer(state, answer="Yes.")
    preview, _, *pages = script.results
    assert (preview[:70], preview[-20:], len(preview) < len(whole)) == (whole[:70], whole[-20:], True)
    assert "".join(pages) == whole


@one_database
async def test_a_result_of_20_mb_runs_once_and_stays_out_of_the_journal(start):
    executions = []
    dump = tool(lambda: executions.append(1) or "x" * 20_000_000 + "the end", name="dump")
    runtime = await start(turns(ToolCall("dump"), read_page("r.1.0", 667), echo), tools=[dump])
    assert (await runtime.run()).answer == "x" * 20_000 + "the end"
    assert executions == [1]
    assert len(json.dumps(await runtime.journal())) < 200_000


@one_database
async def test_pages_are_read_only_within_their_session_and_their_range(start):
    script = Script(act("x" * 150), read_page("r.1.0", 3), echo, read_page("r.1.0", 1), echo)
    runtime = await start(script, tools=[Spy()], policy=Policy(output_characters=100))
    assert (await runtime.run()).answer == "It has pages 1 to 2."
    assert (await runtime.run(id="other", session_id="other")).answer == "No cut result has this id."

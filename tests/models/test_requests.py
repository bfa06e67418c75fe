import contextlib
import json
import re

import attrs
import msgspec
import pytest

from appliance.domain.codec import from_json, to_json
from appliance.domain.messages import Message, ToolCall
from appliance.models.model import Failure, ModelError, Prompt
from appliance.models.providers import connect
from tests.models.attempts import OPENING, ask, both_formats, ignore
from tests.models.fake_provider import (
    STREAMS,
    FakeProvider,
    anthropic_block,
    anthropic_message,
    error_response,
    openai_chunk,
)

AWKWARD = [
    *OPENING,
    Message("system", "A note."),
    Message("assistant", "", (ToolCall("read", {}, "my run.3.0"), ToolCall("a b!", "{oops", "灵\ud800.3.1"))),
    Message("tool", "", call_id="my run.3.0"),
    Message("system", "Between results."),
    Message("tool", "Bad \0\ud800", call_id="灵\ud800.3.1", failed=True),
    Message("assistant", " "),
    Message("user", ""),
]


async def sent(wire, messages, **settings):
    with FakeProvider(STREAMS[wire]("ok")) as provider:
        await ask(provider, wire, messages, **settings)
    return provider.requests[0]


def journaled(reply):
    """The conversation after a reply, as a restarted process reads it back."""
    calls = tuple(attrs.evolve(call, id=f"r.0.{at}") for at, call in enumerate(reply.calls))
    turn = from_json(to_json(Message("assistant", reply.text, calls, reply.reasoning)))
    answers = [Message("tool", "ok", call_id=call.id) for call in calls] or [Message("user", "Go on.")]
    return [*OPENING, msgspec.convert(turn, Message), *answers]


async def test_an_awkward_history_becomes_a_strict_chat_request():
    request = await sent("openai", AWKWARD, api_key="k", extra_body={"seed": 1}, headers={"X-Team": "a"})
    messages = request.body["messages"]
    assert request.path == "/v1/chat/completions"
    assert (request.headers["authorization"], request.headers["x-team"]) == ("Bearer k", "a")
    assert (request.body["seed"], request.body["max_tokens"]) == (1, 100)
    assert request.body["stream_options"] == {"include_usage": True}
    assert " ".join(m["role"] for m in messages) == "system user assistant tool tool user assistant user"
    assert "A note." in messages[1]["content"]
    assert all(m.get("tool_calls") or m["content"].strip() for m in messages)
    calls = messages[2]["tool_calls"]
    assert [call["id"] for call in calls] == [m["tool_call_id"] for m in messages[3:5]]
    assert len({call["id"] for call in calls if re.fullmatch("[a-zA-Z0-9]{9}", call["id"])}) == 2
    assert [call["function"] for call in calls] == [
        {"name": "read", "arguments": "{}"},
        {"name": "a_b_", "arguments": '{"invalid_arguments":"{oops"}'},
    ]


async def test_an_awkward_history_becomes_a_strict_messages_request():
    request = await sent("anthropic", AWKWARD, api_key="k")
    turns = request.body["messages"]
    assert (request.path, request.headers["x-api-key"]) == ("/v1/messages", "k")
    assert [turn["role"] for turn in turns] == ["user", "assistant", "user", "assistant", "user"]
    uses, (*results, note) = turns[1]["content"], turns[2]["content"]
    assert [use["input"] for use in uses] == [{}, {"invalid_arguments": "{oops"}]
    assert [(r["tool_use_id"], r["is_error"]) for r in results] == [
        (uses[0]["id"], False),
        (uses[1]["id"], True),
    ]
    assert "Between results." in note["text"]
    assert all(block.get("text", "-").strip() for turn in turns for block in turn["content"])


async def test_mistral_never_gets_a_user_message_straight_after_a_result():
    roles = " ".join(m["role"] for m in (await sent("openai", AWKWARD, name="devstral")).body["messages"])
    assert "tool user" not in roles


@both_formats
async def test_no_key_sends_no_credentials(wire):
    assert not {"authorization", "x-api-key"} & set((await sent(wire, OPENING)).headers)


async def test_cache_marks_close_the_tools_the_instructions_and_the_last_two_requests():
    body = (await sent("anthropic", AWKWARD)).body
    marked = [body["tools"], body["system"], body["messages"][-3]["content"], body["messages"][-1]["content"]]
    assert all(blocks[-1]["cache_control"] == {"type": "ephemeral"} for blocks in marked)
    assert json.dumps(body).count("cache_control") == 4


@both_formats
async def test_each_request_extends_the_previous_one(wire):
    previous = ""
    for length in (2, 3, 7, 9):
        text = json.dumps((await sent(wire, AWKWARD[:length])).body["messages"])
        text = text.replace(', "cache_control": {"type": "ephemeral"}', "")
        assert text.startswith(previous)
        previous = text.rstrip('"}]')


async def test_a_thinking_budget_stays_under_a_clamped_output_limit():
    thinking = {"type": "enabled", "budget_tokens": 8000}
    with FakeProvider(STREAMS["anthropic"]("ok")) as provider:
        settings = provider.settings("anthropic", extra_body={"thinking": thinking})
        async with contextlib.aclosing(connect(settings)) as model:
            for limit in (model.profile.max_output_tokens, 4000, 1000):
                await model.generate(Prompt(OPENING, [], limit), ignore)
    assert [body.get("thinking", {}).get("budget_tokens") for body in provider.bodies] == [8000, 2000, None]


CALL = {"index": 0, "id": "theirs", "function": {"name": "read", "arguments": "{}"}}
SIGNATURE = {"google": {"thought_signature": "SECRET"}}
THINKING = anthropic_message(
    [
        *anthropic_block(
            0,
            {"type": "thinking", "thinking": ""},
            *({"type": "thinking_delta", "thinking": piece} for piece in ("SEC", "RET")),
            {"type": "signature_delta", "signature": "s1"},
        ),
        *anthropic_block(1, {"type": "text", "text": ""}, {"type": "text_delta", "text": "First."}),
        *anthropic_block(2, {"type": "tool_use", "id": "t", "name": "read"}),
        *anthropic_block(3, {"type": "redacted_thinking", "data": "SECRET"}),
        *anthropic_block(4, {"type": "text", "text": "Second."}),
    ],
    "tool_use",
)


async def returned(wire, stream):
    """The assistant's turn as its origin gets it back, having checked that nobody else gets its reasoning."""
    with FakeProvider(stream, STREAMS[wire]("ok")) as provider:
        history = journaled(await ask(provider, wire))
        await ask(provider, wire, history)
        await ask(provider, wire, history, name="another")
    strangers = [provider.bodies[2], *[(await sent(other, history)).body for other in STREAMS]]
    assert "SECRET" not in json.dumps(strangers)
    return next(turn for turn in provider.bodies[1]["messages"] if turn["role"] == "assistant")


async def test_deepseek_reasoning_returns_to_its_origin_only():
    stream = [
        openai_chunk(reasoning_content="SEC"),
        openai_chunk("stop", reasoning_content="RET", content="a"),
    ]
    assert await returned("openai", stream) == {
        "role": "assistant",
        "content": "a",
        "reasoning_content": "SECRET",
    }


async def test_a_gemini_signature_returns_on_its_call():
    calls = [CALL | {"extra_content": SIGNATURE}, CALL | {"id": "second"}]
    turn = await returned("openai", [openai_chunk("stop", tool_calls=calls)])
    assert [call.get("extra_content") for call in turn["tool_calls"]] == [SIGNATURE, None]


async def test_openrouter_details_return_whole_and_still_point_at_their_call():
    text = {"type": "reasoning.text", "index": 0}
    sealed = {"type": "reasoning.encrypted", "index": 0, "data": "SECRET", "id": "theirs"}
    pieces = [
        text | {"text": "SEC", "signature": ""},
        text | {"text": "RET"},
        text | {"signature": "s"},
        sealed,
    ]
    stream = [openai_chunk(reasoning_details=[piece], reasoning=piece.get("text")) for piece in pieces]
    turn = await returned("openai", [*stream, openai_chunk("tool_calls", tool_calls=[CALL])])
    assert turn["reasoning_details"] == [
        text | {"text": "SECRET", "signature": "s"},
        sealed | {"id": turn["tool_calls"][0]["id"]},
    ]


async def test_anthropic_thinking_returns_signed_and_in_order():
    thought, first, use, redacted, second = (await returned("anthropic", THINKING))["content"]
    assert thought == {"type": "thinking", "thinking": "SECRET", "signature": "s1"}
    assert redacted == {"type": "redacted_thinking", "data": "SECRET"}
    assert (first["text"], use["name"], second["text"]) == ("First.", "read", "Second.")


async def test_thinking_cut_before_its_signature_is_not_kept():
    stream = anthropic_message(anthropic_block(0, {"type": "thinking", "thinking": "SECRET"}), "max_tokens")
    assert [block["type"] for block in (await returned("anthropic", stream))["content"]] == ["text"]


async def test_reasoning_that_its_origin_refuses_is_left_out_of_the_next_attempt():
    with FakeProvider(THINKING, error_response(400, "Invalid `signature` in `thinking` block")) as provider:
        prompt = Prompt(journaled(await ask(provider, "anthropic")), [], 100)
        async with contextlib.aclosing(connect(provider.settings("anthropic"))) as model:
            for failure in (Failure.TRANSIENT, Failure.REJECTED):
                with pytest.raises(ModelError) as caught:
                    await model.generate(prompt, ignore)
                assert caught.value.failure is failure
    assert ["SECRET" in json.dumps(body) for body in provider.bodies[1:]] == [True, False]

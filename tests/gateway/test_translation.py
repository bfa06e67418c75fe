"""Each vendor's client against the other's format. Both vendors' own types check what is written."""

import threading

import anthropic
import openai
import pydantic
import pytest
from anthropic.types.message_create_params import MessageCreateParamsBase
from openai.types.chat.completion_create_params import CompletionCreateParamsBase

from tests.gateway.site import CHAT, HELLO, MESSAGES, said
from tests.models.fake_provider import (
    DONE,
    anthropic_block,
    anthropic_message,
    anthropic_stream,
    json_response,
    openai_chunk,
    openai_stream,
)

SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
CALLS = [("read", {"path": "é"}), ("list", {})]
PICTURE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "cG5n"}}
LINKED = {"type": "image_url", "image_url": {"url": "data:image/png;base64,cG5n"}}
both_ways = pytest.mark.parametrize("streamed", [False, True])


def text(words):
    return {"type": "text", "text": words}


def check(kind, body):
    """Pydantic looks inside an iterable only as it is read."""

    def read(value):
        if not isinstance(value, str) and hasattr(value, "__iter__"):
            for item in value.values() if isinstance(value, dict) else value:
                read(item)

    adapter = pydantic.TypeAdapter(kind)
    read(adapter.validate_python(body))


def complete(client, streamed, **asked):
    if not streamed:
        reply = client.chat.completions.create(model="claude", **asked)
        return openai.types.chat.ChatCompletion.model_validate(reply.to_dict())
    with client.chat.completions.stream(model="claude", stream_options={"include_usage": True}, **asked) as stream:
        for event in stream:
            if event.type == "chunk":
                openai.types.chat.ChatCompletionChunk.model_validate(event.chunk.to_dict())
        return stream.current_completion_snapshot


def message(client, streamed, **asked):
    if not streamed:
        reply = client.messages.create(model="gpt", max_tokens=99, **asked)
        return anthropic.types.Message.model_validate(reply.to_dict())
    with client.messages.stream(model="gpt", max_tokens=99, **asked) as stream:
        return stream.get_final_message()


@both_ways
async def test_openais_client_takes_a_tool_round_with_an_anthropic_model(site, key, streamed):
    thinking = {"type": "thinking", "thinking": "Hm.", "signature": "signed"}
    start = anthropic_message(anthropic_block(9, thinking), "")[:-2]
    site.claude.script([*start, *anthropic_stream(["Look", "ing."], CALLS)[1:]], anthropic_stream("Done."))
    asked = {
        "tools": [{"type": "function", "function": {"name": "read", "parameters": SCHEMA, "strict": True}}],
        "tool_choice": "required",
        "parallel_tool_calls": False,
        "stop": "END",
        "n": 1,
    }

    def use(client):
        history = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": [text("See:"), LINKED]}]
        first = complete(client, streamed, messages=history, **asked)
        history.append(turn := first.choices[0].message)
        history += [{"role": "tool", "tool_call_id": call.id, "content": "ok"} for call in turn.tool_calls]
        return first, complete(client, streamed, messages=history, max_completion_tokens=77, **asked)

    first, second = await site.with_openai(key, use)
    assert [each.choices[0].finish_reason for each in (first, second)] == ["tool_calls", "stop"]
    assert (first.choices[0].message.reasoning_content, first.usage.total_tokens) == ("Hm.", 15)
    ids = ["toolu_1", "toolu_2"]
    uses = [{"type": "tool_use", "id": id, "name": n, "input": a} for id, (n, a) in zip(ids, CALLS, strict=True)]
    results = [{"type": "tool_result", "tool_use_id": id, "content": [text("ok")]} for id in ids]
    assert site.claude.bodies[1] == {
        "model": "claude-real",
        "max_tokens": 77,
        "system": [text("Be brief.")],
        "messages": [
            {"role": "user", "content": [text("See:"), PICTURE]},
            {"role": "assistant", "content": [thinking, text("Looking."), *uses]},
            {"role": "user", "content": results},
        ],
        "tools": [{"name": "read", "input_schema": SCHEMA, "strict": True}],
        "tool_choice": {"type": "any", "disable_parallel_tool_use": True},
        "stop_sequences": ["END"],
    } | ({"stream": True} if streamed else {})
    check(MessageCreateParamsBase, site.claude.bodies[0])


@both_ways
async def test_anthropics_client_takes_a_tool_round_with_an_openai_model(site, key, streamed):
    site.gpt.script(
        [openai_chunk(reasoning_content="Hm."), *openai_stream(["Look", "ing."], CALLS)], openai_stream(".")
    )
    asked = {
        "system": [text("Be brief.") | {"cache_control": {"type": "ephemeral"}}],
        "tools": [{"name": "read", "input_schema": SCHEMA}],
        "tool_choice": {"type": "tool", "name": "read"},
        "output_config": {"effort": "low", "format": {"type": "json_schema", "schema": SCHEMA}},
    }

    def use(client):
        first = message(client, streamed, messages=HELLO, **asked)
        results = [
            {"type": "tool_result", "tool_use_id": first.content[2].id, "content": [text("A chart."), PICTURE]},
            {"type": "tool_result", "tool_use_id": first.content[3].id, "content": "Gone.", "is_error": True},
        ]
        history = [*HELLO, {"role": "assistant", "content": first.content}, {"role": "user", "content": results}]
        return first, message(client, streamed, messages=history, **asked)

    first, second = await site.with_anthropic(key, use)
    assert (first.stop_reason, second.stop_reason) == ("tool_use", "end_turn")
    assert (first.usage.input_tokens, first.usage.output_tokens) == (10, 5)
    calls = [
        {"id": "call_0", "type": "function", "function": {"name": "read", "arguments": '{"path":"é"}'}},
        {"id": "call_1", "type": "function", "function": {"name": "list", "arguments": "{}"}},
    ]
    sent = site.gpt.bodies[1]
    assert sent["messages"] == [
        {"role": "system", "content": "Be brief."},
        *HELLO,
        {"role": "assistant", "content": "Looking.", "tool_calls": calls, "reasoning_content": "Hm."},
        {"role": "tool", "tool_call_id": "call_0", "content": "A chart."},
        {"role": "tool", "tool_call_id": "call_1", "content": "Error: Gone."},
        {"role": "user", "content": [text("From the result of call call_0:"), LINKED]},
    ]
    assert (sent["max_tokens"], sent["reasoning_effort"], sent["tool_choice"]["function"]) == (
        99,
        "low",
        {"name": "read"},
    )
    assert sent["response_format"]["json_schema"]["schema"] == SCHEMA
    check(CompletionCreateParamsBase, sent)


@both_ways
async def test_stop_reasons_and_cached_tokens_are_translated(site, key, streamed):
    theirs = {"input_tokens": 3, "cache_read_input_tokens": 7, "output_tokens": 5}
    whole = {"content": [text("Hi")], "stop_reason": "max_tokens", "usage": theirs}
    site.claude.script(json_response(whole), anthropic_message([], "refusal"))
    ours = {"prompt_tokens": 10, "completion_tokens": 5, "prompt_tokens_details": {"cached_tokens": 7}}
    whole = {"choices": [{"message": {"content": "Hi"}, "finish_reason": "length"}], "usage": ours}
    site.gpt.script(json_response(whole), [openai_chunk("stop", refusal="No."), DONE])

    chats = await site.with_openai(key, lambda c: [complete(c, streamed, messages=HELLO) for _ in "12"])
    messages = await site.with_anthropic(key, lambda c: [message(c, streamed, messages=HELLO) for _ in "12"])

    assert [chat.choices[0].finish_reason for chat in chats] == ["length", "content_filter"]
    assert (chats[0].usage.prompt_tokens, chats[0].usage.prompt_tokens_details.cached_tokens) == (10, 7)
    assert [each.stop_reason for each in messages] == ["max_tokens", "refusal"]
    assert theirs.items() <= messages[0].usage.to_dict().items()
    assert messages[1].stop_details.explanation == "No."


async def test_a_call_s_arguments_reach_either_client_while_they_are_written(site, key):
    def pausing(steps, gate):
        at = next(at for at, step in enumerate(steps) if "first" in step) + 1
        return [*steps[:at], gate, *steps[at:]]

    def chat(client):
        for chunk in client.chat.completions.create(model="claude", messages=HELLO, stream=True, timeout=20):
            yield from (call.function.arguments for call in chunk.choices[0].delta.tool_calls or ())

    def messages(client):
        events = client.messages.create(model="gpt", max_tokens=99, messages=HELLO, stream=True, timeout=20)
        return (event.delta.partial_json for event in events if event.type == "content_block_delta")

    for provider, stream, using, read in [
        (site.claude, anthropic_stream, site.with_openai, chat),
        (site.gpt, openai_stream, site.with_anthropic, messages),
    ]:
        gate = threading.Event()
        provider.script(pausing(stream(calls=[("read", '{"first":1,"later":2}')]), gate))
        pieces = await using(key, lambda c, read=read, gate=gate: [gate.set() or piece for piece in read(c) if piece])
        assert pieces == ['{"first":1', ',"later":2}']


async def test_interleaved_calls_and_text_become_one_block_after_another(site, key):
    def fragment(index, **function):
        return openai_chunk(tool_calls=[{"index": index, "id": "same" * ("name" in function), "function": function}])

    begun = [fragment(0, name="a", arguments='{"x":'), fragment(1, name="b", arguments='{"y":')]
    rest = [fragment(1, arguments="2}"), fragment(0, arguments="1}"), fragment(2, name="c", arguments="oops")]
    site.gpt.script([*begun, openai_chunk(content="Wait."), *rest, openai_chunk("tool_calls"), DONE])

    *uses, words = (await site.with_anthropic(key, lambda client: message(client, True, messages=HELLO))).content

    assert [use.input for use in uses] == [{"x": 1}, {"y": 2}, {"invalid_arguments": "oops"}]
    assert (len({use.id for use in uses}), words.text) == (3, "Wait.")


async def test_what_cannot_be_translated_is_refused_by_name(site, key):
    def user(part):
        return {"messages": [{"role": "user", "content": [part]}]}

    for path, fields, named in [
        (CHAT, {"n": 2}, "`n` = '2'"),
        (CHAT, {"seed": 0}, "`seed`"),
        (CHAT, {"temperature": 1.5}, "`temperature`"),
        (CHAT, {"response_format": {"type": "json_object"}}, "`response_format.type` = 'json_object'"),
        (CHAT, {"tools": [{"type": "custom", "custom": {"name": "a"}}]}, "`tools[0].type`"),
        (CHAT, user({"type": "input_audio"}), "`messages[0].content[0].type` = 'input_audio'"),
        (CHAT, user({"type": "file", "file": {"file_id": "f"}}), "`messages[0].content[0].file.file_id`"),
        (CHAT, {"messages": [7]}, "`messages[0]` must be an object"),
        (MESSAGES, {"top_k": 5}, "`top_k`"),
        (MESSAGES, {"thinking": {"type": "adaptive"}}, "`thinking`"),
        (MESSAGES, {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "web_search_20250305"),
        (MESSAGES, user({"type": "image", "source": {"type": "file"}}), "`messages[0].content[0].source.type`"),
        (MESSAGES, user(text(5)), "`messages[0].content[0].text` must be a string"),
        (MESSAGES, {"messages": [*HELLO, {"role": "assistant", "content": "{"}]}, "`messages[1].role`"),
    ]:
        refusal = said(await site.call(key, path, model="claude" if path == CHAT else "gpt", **fields))
        assert refusal.startswith("400")
        assert named in refusal
    assert site.gpt.requests == site.claude.requests == []

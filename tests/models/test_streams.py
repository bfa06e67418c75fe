import json

import pytest

from appliance.domain.messages import ToolCall
from appliance.domain.usage import Tokens
from appliance.models.model import Failure, Reply
from tests.models.attempts import both_formats, failure_of, reply_to
from tests.models.fake_provider import (
    DONE,
    STREAMS,
    Response,
    anthropic_event,
    anthropic_message,
    json_response,
    openai_chunk,
    openai_stream,
    sse,
)

A, B = '{"path":"a"}', '{"path":"b"}'
READ_A, READ_B = ToolCall("read", {"path": "a"}), ToolCall("read", {"path": "b"})


def part(index=None, id=None, name=None, arguments=None):
    return {"index": index, "id": id, "function": {"name": name, "arguments": arguments}}


@both_formats
async def test_text_streams_and_calls_come_without_ids(wire):
    heard = []
    stream = STREAMS[wire](["Let me ", "look."], [("read", A), ("read", B)])
    reply = await reply_to(stream, wire, on_text=heard.append)
    assert heard == ["Let me ", "look."]
    assert reply == Reply("Let me look.", (READ_A, READ_B), Tokens(10, 5))


TWO_READS = {
    "no index": [part(None, "x", "read", A[:4]), part(arguments=A[4:]), part(None, "y", "read", B)],
    "all at index 0": [part(0, "x", "read", A), part(0, "y", "read", B[:4]), part(0, arguments=B[4:])],
    "index on headers only": [
        part(0, "x", "read"),
        part(arguments=A),
        part(1, "y", "read"),
        part(arguments=B),
    ],
    "index counts fragments": [part(0, "x", "read"), part(1, arguments=A), part(2, "y", "read", B)],
    "interleaved": [part(0, "x", "read"), part(1, "y", "read"), part(0, arguments=A), part(1, arguments=B)],
    "interleaved by id": [
        part(0, "x", "read"),
        part(0, "y", "read"),
        part(0, "x", "", A),
        part(0, "y", "", B),
    ],
    "blank ids": [part(0, "", "read", A), part(1, "", "read", B)],
    "no ids and no index": [part(name="read", arguments=A), part(name="read"), part(arguments=B)],
    "one id for both": [part(0, "x", "read", A), part(1, "x", "read", B)],
    "one id and one index": [part(0, "x", "read", A), part(0, "x", "read", B)],
    "a fresh id a fragment": [part(0, "x", "read"), part(0, "y", None, A), part(1, "z", "read", B)],
    "name in pieces": [
        part(0, "x", "re"),
        part(0, None, "ad"),
        part(0, arguments=A),
        part(1, "y", "read", B),
    ],
    "name after the id": [part(0, "x", "read", A), part(0, "y"), part(0, None, "read", B)],
    "header repeated": [
        *(part(0, "x", "read", piece) for piece in ("", A[:4], A[4:], "")),
        *(part(1, "y", "read", piece) for piece in B),
    ],
    "parsed arguments": [part(0, "x", "read", json.loads(A)), part(1, "y", "read", json.loads(B))],
    "empty fragments": [part(0, "x", "read", A), {}, part(5), part(1, "y", "read", B), part(1, "", "", "")],
}


@pytest.mark.parametrize("fragments", TWO_READS.values(), ids=TWO_READS)
async def test_distinct_calls_come_once_however_they_are_fragmented(fragments):
    reply = await reply_to([*(openai_chunk(tool_calls=[f]) for f in fragments), openai_chunk("tool_calls")])
    assert reply.calls == (READ_A, READ_B)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["read", "_all"], ["read_all"]),
        (["read", "write"], ["read", "write"]),
        (["un", "known"], ["unknown"]),
    ],
)
async def test_known_tools_tell_a_piece_of_a_name_from_another_call(names, expected):
    reply = await reply_to([openai_chunk("stop", tool_calls=[part(name=name) for name in names])])
    assert [call.name for call in reply.calls] == expected


@both_formats
async def test_arguments_are_an_object_or_the_raw_text(wire):
    raw = ["{'path': 1}", "[1]", "null", '{"n": NaN}', "[" * 5000]
    reply = await reply_to(STREAMS[wire](calls=[("nope", text) for text in ["", " ", *raw]]), wire)
    assert [call.arguments for call in reply.calls] == [{}, {}, *raw]


async def test_null_and_absent_fields_lose_nothing():
    usage = {"prompt_tokens": 9, "completion_tokens": 2, "prompt_tokens_details": None}
    reply = await reply_to(
        [
            *map(sse, [{}, {"choices": None, "error": None}, {"choices": []}, {"choices": [None]}]),
            openai_chunk("", content="a", tool_calls=None, refusal=None, reasoning_details=None),
            sse({"choices": [{"delta": None}], "usage": usage | {"completion_tokens": 1}}),
            openai_chunk(content=[{"type": "text", "text": "b"}], tool_calls=[None, {"function": None}]),
            sse({"choices": [{"finish_reason": "stop"}], "usage": None}),
            sse({"choices": [], "usage": usage}),
            sse({"choices": [{"finish_reason": None}], "usage": {"prompt_tokens": None}}),
        ]
    )
    assert reply == Reply("ab", tokens=Tokens(9, 2))


async def test_sparse_and_unknown_anthropic_events_lose_nothing():
    events = [
        anthropic_event("content_block_start", index=0, content_block=None),
        anthropic_event("content_block_delta", index=0, delta=None),
        anthropic_event("something_new"),
        sse({"index": 7, "delta": {"text": "a"}}, "content_block_delta"),
    ]
    assert await reply_to(anthropic_message(events, "end_turn"), "anthropic") == Reply("a", (), Tokens(10, 5))


async def test_cached_and_reasoning_tokens_are_counted():
    usage = {"prompt_tokens": 100, "completion_tokens": 5, "total_tokens": 130}
    details = {"prompt_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 30}}
    reply = await reply_to([openai_chunk("stop", content="a"), sse({"usage": usage | details})])
    assert reply.tokens == Tokens(100, 30, 60, 30)

    usage = {"input_tokens": 10, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 30}
    start = anthropic_event("message_start", message={"usage": usage})
    reply = await reply_to([start, *STREAMS["anthropic"]("a")[1:]], "anthropic")
    assert reply.tokens == Tokens(100, 5, 60, 30)


@both_formats
@pytest.mark.parametrize("usage", [None, (0, 0), (10, 0)])
async def test_unreported_usage_is_unknown_not_zero(wire, usage):
    assert (await reply_to(STREAMS[wire]("a", usage=usage), wire)).tokens is None


async def test_the_presence_of_calls_decides_not_the_finish_reason():
    assert (await reply_to([openai_chunk("stop", tool_calls=[part(0, "x", "read", A)])])).calls == (READ_A,)
    assert await reply_to([openai_chunk("tool_calls", content="a")]) == Reply("a")


async def test_text_and_done_need_no_finish_reason():
    assert await reply_to([openai_chunk(content="a"), DONE]) == Reply("a")


@pytest.mark.parametrize("steps", [[], [DONE], [openai_chunk(tool_calls=[part(0, "x", "read", "{")]), DONE]])
async def test_done_does_not_finish_an_empty_or_broken_reply(steps):
    assert (await failure_of(steps)).failure is Failure.TRANSIENT


@both_formats
@pytest.mark.parametrize("cut", [True, False])
async def test_a_stream_cut_before_its_finish_is_transient_with_unknown_usage(wire, cut):
    text = "".join(STREAMS[wire]("a", [("read", A)]))
    finish = text.rindex('"tool_calls"' if wire == "openai" else '"tool_use"')
    for end in (*range(0, finish, 150), text.rindex("\n\n", 0, finish) + 2, finish):
        error = await failure_of(Response([text[:end]], cut=cut), wire)
        assert (error.failure, error.tokens) == (Failure.TRANSIENT, None)


@pytest.mark.parametrize("cut", [True, False])
async def test_a_stream_cut_after_its_finish_is_a_reply(cut):
    assert await reply_to(Response([openai_chunk("stop", content="a"), 'data: {"usa'], cut=cut)) == Reply("a")


@both_formats
async def test_the_output_limit_marks_the_reply_truncated(wire):
    assert (await reply_to(STREAMS[wire]("a", [("read", A[:5])], truncated=True), wire)).truncated


@both_formats
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
async def test_keep_alives_line_ends_and_split_characters_leave_text_intact(wire, line_end):
    pings = ": ping\n\n\ndata:\n\ndata: ping\r\n\r\nevent: ping\ndata: {}\n\nretry: 5\n\ndata: null\n\n"
    events = [step.replace("\n", line_end) for step in STREAMS[wire](["@", "@"])]
    data = ("\ufeff" + pings.join(events).rstrip()).replace("@", "灵\u2028😀").encode()
    reply = await reply_to([data[at : at + 2] for at in range(0, len(data), 2)], wire)
    assert reply == Reply("灵\u2028😀" * 2, tokens=Tokens(10, 5))


@both_formats
async def test_surrogates_are_joined_across_chunks_or_replaced(wire):
    heard = []
    stream = STREAMS[wire](["a\0\ud83d", "\ude00\udc00", "\ud83d"], [("read", '{"p":"\ud83d\ude00\\ud800"}')])
    reply = await reply_to(stream, wire, on_text=heard.append)
    assert reply.text == "".join(heard) == "a\0😀\ufffd\ufffd"
    assert reply.calls[0].arguments == {"p": "😀\ufffd"}


@pytest.mark.parametrize(
    ("wire", "steps", "said"),
    [
        ("openai", [openai_chunk(refusal="I cannot."), openai_chunk("stop")], "I cannot."),
        ("openai", [openai_chunk("content_filter", content="Half")], "content_filter"),
        ("anthropic", anthropic_message([], "refusal"), "refusal"),
    ],
)
async def test_a_refusal_is_not_a_success(wire, steps, said):
    error = await failure_of(steps, wire)
    assert error.failure is Failure.REJECTED
    assert said in str(error)


async def test_a_finish_reason_that_reports_a_fault_is_transient():
    assert (await failure_of([openai_chunk("error", content="Half"), DONE])).failure is Failure.TRANSIENT


async def test_plain_json_in_place_of_a_stream_works():
    calls = [{"function": {"name": "read", "arguments": text}} for text in (A, B)]
    choice = {"message": {"content": "a", "tool_calls": calls}, "finish_reason": "tool_calls"}
    chat = {"choices": [choice], "usage": {"prompt_tokens": 3, "completion_tokens": 2}}
    uses = [{"type": "tool_use", "name": "read", "input": json.loads(text)} for text in (A, B)]
    message = {"content": [{"type": "text", "text": "a"}, *uses], "stop_reason": "tool_use"}
    message["usage"] = {"input_tokens": 3, "output_tokens": 2}
    expected = Reply("a", (READ_A, READ_B), Tokens(3, 2))
    assert await reply_to(Response(["\n \n", json.dumps(chat)])) == expected
    assert await reply_to(json_response(message), "anthropic") == expected


async def test_a_mislabelled_stream_works():
    assert (await reply_to(Response(openai_stream("a"), headers={"content-type": "text/plain"}))).text == "a"


@both_formats
async def test_an_answer_of_another_kind_names_the_settings(wire):
    other = STREAMS["anthropic" if wire == "openai" else "openai"]("a")
    for script in (other, ["<!doctype html>"], json_response({"status": "ok"})):
        error = await failure_of(script, wire)
        assert error.failure is Failure.REJECTED
        assert "LINGXI_MODEL_PROVIDER" in str(error)

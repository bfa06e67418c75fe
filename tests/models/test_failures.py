import contextlib
import itertools
import socket
import threading
import traceback

import pytest

from appliance.domain.usage import Tokens
from appliance.models.model import Failure, ModelError
from appliance.models.providers import connect
from tests.models.attempts import PROMPT, both_formats, failure_of, ignore
from tests.models.fake_provider import (
    STREAMS,
    FakeProvider,
    Response,
    anthropic_event,
    error_response,
    json_response,
    openai_chunk,
    openai_stream,
    sse,
)

TRANSIENT, OVERFLOW, REJECTED = Failure.TRANSIENT, Failure.OVERFLOW, Failure.REJECTED


@pytest.mark.parametrize(
    ("status", "said", "failure"),
    [
        (429, "Rate limit reached.", TRANSIENT),
        (429, "Too many tokens, please wait before trying again.", TRANSIENT),
        (429, "You exceeded your current quota. Please retry in 20s.", TRANSIENT),
        (408, "Timed out.", TRANSIENT),
        (500, "Oops.", TRANSIENT),
        (529, "Overloaded", TRANSIENT),
        (400, "Unknown parameter.", REJECTED),
        (404, "No such model.", REJECTED),
        (402, "Pay up.", REJECTED),
        (429, "insufficient_quota", REJECTED),
        (400, "Your credit balance is too low to access the Anthropic API.", REJECTED),
        (400, "This model's maximum context length is 8192 tokens. However, you requested 9000.", OVERFLOW),
        (400, "Your input exceeds the context window of this model.", OVERFLOW),
        (400, "prompt is too long: 210000 tokens > 200000 maximum", OVERFLOW),
        (400, "input length and `max_tokens` exceed context limit: 199000 + 8192 > 200000", OVERFLOW),
        (400, "request (5000 tokens) exceeds the available context size (4096 tokens)", OVERFLOW),
        (500, "Context size has been exceeded.", OVERFLOW),
        (400, "The decoder prompt (length 5000) is longer than the maximum model length of 4096.", OVERFLOW),
        (400, "The input token count (2000000) exceeds the maximum number of tokens allowed", OVERFLOW),
        (413, "Too big.", OVERFLOW),
    ],
)
async def test_an_error_status_is_sorted_by_who_must_act(status, said, failure):
    error = await failure_of(error_response(status, said))
    assert (error.failure, error.tokens, error.retry_after) == (failure, Tokens(), None)
    assert said in str(error)


@both_formats
@pytest.mark.parametrize("status", [401, 403])
@pytest.mark.parametrize("key", ["sk-very-secret", "k3y"])
async def test_a_refused_key_names_the_setting_and_is_never_shown(wire, status, key):
    response = error_response(status, f"Bad key {key}, bad token proxy-secret.")
    error = await failure_of(response, wire, api_key=key, headers={"X-Token": "Bearer proxy-secret"})
    shown = "".join(traceback.format_exception(error)) + repr(error)
    assert error.failure is REJECTED
    assert "LINGXI_MODEL_API_KEY" in shown
    assert key not in shown
    assert "proxy-secret" not in shown


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": "7"}, 7),
        ({"Retry-After": "2", "retry-after-ms": "1500"}, 1.5),
        ({"Retry-After": "Wed, 21 Oct 2015 07:28:30 GMT", "Date": "Wed, 21 Oct 2015 07:28:00 GMT"}, 30),
        ({"Retry-After": "Wed, 21 Oct 2015 07:28:30 GMT"}, 0),
        ({"Retry-After": "soon"}, None),
        ({"Retry-After": "nan"}, None),
    ],
)
async def test_retry_after_is_read_in_every_form(headers, seconds):
    assert (await failure_of(error_response(429, headers=headers))).retry_after == seconds


@both_formats
async def test_an_error_inside_a_success_fails_with_the_providers_message(wire):
    body = {"error": {"message": "Overloaded \0\ud800"}}
    begun = STREAMS[wire]("Half")[:-3]
    for script, tokens in [
        (json_response(body), Tokens()),
        (json_response([body]), Tokens()),
        ([sse({"error": "Overloaded"})], Tokens()),
        ([*begun, sse(body), *STREAMS[wire]("more")], None),
        ([*begun, sse("Overloaded", "error")], None),
    ]:
        error = await failure_of(script, wire)
        assert (error.failure, error.tokens) == (TRANSIENT, tokens)
        assert "Overloaded" in str(error)
        assert str(error).isprintable()


async def test_an_error_inside_a_stream_is_sorted_by_its_code_or_type():
    assert (await failure_of([sse({"error": {"code": 401, "message": "No."}})])).failure is REJECTED
    event = anthropic_event("error", error={"type": "invalid_request_error", "message": "No."})
    assert (await failure_of([event], "anthropic")).failure is REJECTED


async def test_a_status_stands_whatever_its_body_does():
    for response in (Response(["{"], 401, cut=True), Response(itertools.repeat("<p>" * 999), 401)):
        error = await failure_of(response)
        assert error.failure is REJECTED
        assert len(str(error)) < 2000


async def test_a_redirect_is_reported_not_followed():
    error = await failure_of(Response([], 308, {"location": "/elsewhere"}))
    assert error.failure is REJECTED
    assert "/elsewhere" in str(error)


async def test_a_server_that_is_down_is_transient_and_free():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        error = await failure_of([], base_url=f"127.0.0.1:{unheard.getsockname()[1]}")
    assert (error.failure, error.tokens) == (TRANSIENT, Tokens())
    assert "LINGXI_MODEL_BASE_URL" in str(error)


@both_formats
async def test_endless_pings_are_not_progress(wire):
    pings = itertools.cycle([": ping\n\n", anthropic_event("ping"), openai_chunk(content=""), 0.005])
    if wire == "anthropic":
        pings = (ping for ping in pings if "choices" not in str(ping))
    error = await failure_of(pings, wire, progress_timeout=0.05)
    assert (error.failure, error.tokens) == (TRANSIENT, None)
    assert "progress_timeout" in str(error)


async def test_a_silent_server_meets_the_progress_deadline():
    error = await failure_of(Response(delay=threading.Event()), progress_timeout=0.05)
    assert "progress_timeout" in str(error)


async def test_endless_text_meets_the_total_deadline():
    error = await failure_of(itertools.cycle([openai_chunk(content="a"), 0.005]), total_timeout=0.05)
    assert "total_timeout" in str(error)


@pytest.mark.parametrize("step", [openai_chunk(content="a" * 500_000), '{"a' * 500_000], ids=["stream", "json"])
async def test_a_reply_is_bounded(step):
    assert "the reply is over" in str(await failure_of(itertools.repeat(step)))


@pytest.mark.parametrize(
    ("complaint", "dropped"),
    [
        ("Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.", "max_tokens"),
        ("Extra inputs are not permitted: stream_options", "stream_options"),
    ],
)
async def test_a_refused_field_is_left_out_of_the_next_attempt(complaint, dropped):
    with FakeProvider(lambda body: error_response(400, complaint) if dropped in body else openai_stream("a")) as p:
        async with contextlib.aclosing(connect(p.settings())) as model:
            with pytest.raises(ModelError) as caught:
                await model.generate(PROMPT, ignore)
            assert (caught.value.failure, caught.value.retry_after, len(p.requests)) == (TRANSIENT, 0, 1)
            assert (await model.generate(PROMPT, ignore)).text == "a"
    assert 100 in p.bodies[1].values()

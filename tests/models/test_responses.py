"""OpenAI's Responses format as a provider for runs."""

import contextlib

import attrs
import pydantic
import pytest
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

from appliance.domain.messages import Image, Message, ToolCall
from appliance.domain.usage import Tokens
from appliance.models.model import Failure, ModelError, Prompt
from appliance.models.providers import connect
from appliance.models.settings import ModelSettings, settings_from_environment
from tests.models.attempts import OPENING, PROMPT, ask, failure_of, ignore, reply_to
from tests.models.fake_provider import (
    FakeProvider,
    error_response,
    json_response,
    responses_document,
    responses_message,
    responses_stream,
)

WIRE = "openai-responses"
THOUGHT = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"}
CALL = {"type": "function_call", "id": "fc_1", "call_id": "theirs", "name": "read", "arguments": '{"path": "a"}'}
TURN = THOUGHT, responses_message("Looking.", phase="commentary"), CALL


def continued(reply):
    calls = tuple(attrs.evolve(call, id="r.1.0") for call in reply.calls)
    result = Message("tool", "A chart.", call_id="r.1.0", images=(Image("image/png", b"png"),))
    return [*OPENING, Message("assistant", reply.text, calls, reply.reasoning), result]


@pytest.mark.parametrize("script", [responses_stream(*TURN), json_response(responses_document(TURN))])
async def test_reasoning_items_go_back_in_place_and_only_to_their_origin(script):
    pieces = []
    with FakeProvider(script) as provider:
        reply = await ask(provider, WIRE, on_text=pieces.append)
        await ask(provider, WIRE, continued(reply))
        await ask(provider, WIRE, continued(reply), name="another")

    assert (reply.text, "".join(pieces), reply.tokens) == ("Looking.", "Looking.", Tokens(10, 5, 4))
    assert reply.calls == (ToolCall("read", {"path": "a"}),)
    first, second, foreign = provider.bodies
    assert (provider.requests[0].path, first["store"], first["instructions"]) == ("/v1/responses", False, "Be brief.")
    _, thought, message, call, result = second["input"]
    assert (thought, message, call["id"], call["call_id"]) == (*TURN[:2], "fc_1", result["call_id"])
    assert [part["type"] for part in result["output"]] == ["input_text", "input_image"]
    assert not any("id" in item for item in foreign["input"])
    adapter = pydantic.TypeAdapter(ResponseCreateParamsStreaming)
    assert len(list(adapter.validate_python(second)["tools"])) == 3
    assert second.keys() <= ResponseCreateParamsStreaming.__annotations__.keys()


async def test_reasoning_that_the_limit_cut_off_is_not_sent_back_alone():
    cut = responses_stream(THOUGHT, status="incomplete", incomplete_details={"reason": "max_output_tokens"})
    with FakeProvider(cut) as provider:
        reply = await ask(provider, WIRE)
        await ask(provider, WIRE, [*OPENING, Message("assistant", "", (), reply.reasoning), Message("user", "Go on.")])

    assert reply.truncated
    assert [item["type"] for item in provider.bodies[1]["input"]] == ["message"] * 3


@pytest.mark.parametrize(
    ("script", "failure", "said"),
    [
        (responses_stream(*TURN)[:-1], Failure.TRANSIENT, "ended before"),
        (responses_stream(status="failed", error={"code": "server_error", "message": "Oops"}), "transient", "Oops"),
        (responses_stream(status="failed", error={"code": "context_length_exceeded"}), Failure.OVERFLOW, "window"),
        (responses_stream({"type": "message", "content": [{"refusal": "No."}]}), Failure.REJECTED, "No."),
    ],
)
async def test_a_reply_that_did_not_succeed_fails_the_attempt(script, failure, said):
    error = await failure_of(script, WIRE)
    assert error.failure == failure
    assert said in str(error)


@pytest.mark.parametrize(
    ("complaint", "gone"),
    [
        ("Encrypted content is not supported with this model.", "reasoning.encrypted_content"),
        ("The encrypted content for item rs_1 could not be verified.", "sealed"),
    ],
)
async def test_what_the_provider_refuses_is_left_out_of_the_next_attempt(complaint, gone):
    with FakeProvider(responses_stream(*TURN), error_response(400, complaint), responses_stream(*TURN)) as provider:
        async with contextlib.aclosing(connect(provider.settings(WIRE))) as model:
            prompt = Prompt(continued(await model.generate(PROMPT, ignore)), (), 100)
            with pytest.raises(ModelError) as caught:
                await model.generate(prompt, ignore)
            await model.generate(prompt, ignore)

    assert caught.value.failure is Failure.TRANSIENT
    assert [gone in str(body) for body in provider.bodies[1:]] == [True, False]


async def test_reasoning_without_its_content_is_not_kept():
    bare = {"type": "reasoning", "id": "rs_1", "summary": []}
    assert (await reply_to(responses_stream(bare, CALL), WIRE)).reasoning is None


def test_the_provider_is_chosen_by_name_or_by_address_and_takes_openais_key():
    named = settings_from_environment({"OPENAI_API_KEY": "key"}, ModelSettings("gpt-5", WIRE))
    by_address = settings_from_environment({"LINGXI_MODEL": "m", "LINGXI_MODEL_BASE_URL": "localhost:1/v1/responses"})
    assert (named.endpoint.url, named.api_key) == ("https://api.openai.com/v1/responses", "key")
    assert by_address.provider == WIRE

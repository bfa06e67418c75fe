import base64
import contextlib
import json
from collections.abc import Iterator

import pydantic
import pytest

from appliance.domain.messages import Image, Message, ToolCall
from appliance.models.model import Failure, ModelError, Prompt
from appliance.models.providers import connect
from tests.models.attempts import ask, both_formats, ignore
from tests.models.fake_provider import STREAMS, FakeProvider, error_response

PHOTO, CHART = Image("image/jpeg", b"a photo"), Image("image/png", b"a chart")
ILLUSTRATED = [
    Message("user", "Look.", images=(PHOTO,)),
    Message("assistant", "", (ToolCall("read", {}, "r.1.0"), ToolCall("read", {}, "r.1.1"))),
    Message("tool", "", call_id="r.1.0", images=(CHART,)),
    Message("tool", "Text.", call_id="r.1.1"),
    Message("system", "A note."),
    Message("assistant", "Seen."),
    Message("user", "", images=(PHOTO,)),
]


def encoded(image):
    return base64.b64encode(image.data).decode()


def shown(body):
    return [image for image in (PHOTO, CHART) if encoded(image) in json.dumps(body)]


async def sent(wire, messages, **settings):
    with FakeProvider(STREAMS[wire]("ok")) as provider:
        await ask(provider, wire, messages, **settings)
    return provider.bodies[0]["messages"]


async def attempts(provider, *conversations, **settings):
    """How each attempt of one model failed, or None."""
    failures = []
    async with contextlib.aclosing(connect(provider.settings(**settings))) as model:
        for messages in conversations:
            try:
                await model.generate(Prompt(messages, [], 100), ignore)
                failures.append(None)
            except ModelError as error:
                failures.append(error.failure)
    return failures


def assert_fits(messages, message_type):
    # The SDKs declare iterables, which pydantic checks only as they are read.
    def read(value):
        if isinstance(value, dict):
            return {key: read(item) for key, item in value.items()}
        return [read(item) for item in value] if isinstance(value, list | Iterator) else value

    adapter = pydantic.TypeAdapter(list[message_type])
    assert read(adapter.validate_python(messages)) == messages


async def test_chat_images_of_results_follow_the_whole_turn():
    from openai.types.chat import ChatCompletionMessageParam

    messages = await sent("openai", ILLUSTRATED)
    assert_fits(messages, ChatCompletionMessageParam)
    assert " ".join(m["role"] for m in messages) == "user assistant tool tool user assistant user"
    label, image, note = messages[4]["content"]
    assert messages[2]["tool_call_id"] in label["text"]
    assert image["image_url"]["url"] == f"data:image/png;base64,{encoded(CHART)}"
    assert "A note." in note["text"]


async def test_anthropic_images_stay_inside_their_result():
    from anthropic.types import MessageParam

    turns = await sent("anthropic", ILLUSTRATED)
    assert_fits(turns, MessageParam)
    assert [block["type"] for block in turns[0]["content"]] == ["text", "image"]
    source = {"type": "base64", "media_type": "image/png", "data": encoded(CHART)}
    assert turns[2]["content"][0]["content"] == [{"type": "image", "source": source}]


@both_formats
@pytest.mark.parametrize("images", [None, False])
async def test_each_request_with_images_extends_the_previous_one(wire, images):
    previous = ""
    for length in (1, 4, 5, 7):
        text = json.dumps(await sent(wire, ILLUSTRATED[:length], images=images))
        text = text.replace(', "cache_control": {"type": "ephemeral"}', "")
        assert text.startswith(previous)
        previous = text.rstrip('"}]')


@both_formats
async def test_a_model_without_images_is_told_of_each(wire):
    messages = await sent(wire, ILLUSTRATED, images=False)
    assert not shown(messages)
    assert json.dumps(messages).count("An image was left out") == 3


async def test_a_type_that_providers_refuse_is_left_out():
    [message] = await sent("openai", [Message("user", "Look.", images=(Image("image/tiff", b"x"),))])
    assert message["content"].startswith("Look.\n[An image was left out")


@pytest.mark.parametrize(
    ("status", "complaint"),
    [
        (400, "Invalid content type. image_url is only supported by certain models."),
        (400, "unknown variant `image_url`, expected `text`"),
        (400, "qwen3 is not a multimodal model"),
        (400, "messages[0].content must be a string"),
        (404, "No endpoints found that support image input"),
        (500, "image input is not supported - hint: you may need to provide the mmproj"),
    ],
)
async def test_a_model_that_takes_no_images_is_sent_no_more(status, complaint):
    other = [Message("user", "", images=(CHART,))]
    with FakeProvider(error_response(status, complaint), STREAMS["openai"]("ok")) as provider:
        assert await attempts(provider, ILLUSTRATED[:1], other) == [Failure.TRANSIENT, None]
    assert list(map(shown, provider.bodies)) == [[PHOTO], []]


async def test_a_model_set_to_take_images_reports_the_refusal():
    with FakeProvider(error_response(400, "This model does not support images.")) as provider:
        assert await attempts(provider, ILLUSTRATED, images=True) == [Failure.REJECTED]


async def test_a_damaged_image_costs_only_itself():
    ok, refusal = STREAMS["openai"]("ok"), error_response(400, "You uploaded an unsupported image.")
    with FakeProvider(ok, refusal, ok) as provider:
        assert await attempts(provider, ILLUSTRATED[:1], ILLUSTRATED, ILLUSTRATED) == [None, Failure.TRANSIENT, None]
    assert shown(provider.bodies[2]) == [PHOTO]


async def test_a_rate_limit_on_images_leaves_them_in():
    with FakeProvider(error_response(429, "Too many images per minute.")) as provider:
        await attempts(provider, ILLUSTRATED, ILLUSTRATED)
    assert shown(provider.bodies[1]) == [PHOTO, CHART]

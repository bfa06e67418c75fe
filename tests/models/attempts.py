"""One attempt against a fake provider."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import pytest

from appliance.domain.messages import Message, ToolSpec
from appliance.models.endpoint import Provider
from appliance.models.model import ModelError, Prompt, Reply
from appliance.models.providers import connect
from tests.models.fake_provider import FakeProvider, Script

TOOLS = [ToolSpec(name, "A tool.", {"type": "object"}) for name in ("read", "read_all", "write")]
OPENING = [Message("system", "Be brief."), Message("user", "Hi")]
PROMPT = Prompt(OPENING, TOOLS, 100)

both_formats = pytest.mark.parametrize("wire", ["openai", "anthropic"])


def ignore(text: str) -> None:
    pass


async def ask(
    provider: FakeProvider,
    wire: Provider = "openai",
    messages: Sequence[Message] = OPENING,
    on_text: Callable[[str], None] = ignore,
    **settings: Any,
) -> Reply:
    async with contextlib.aclosing(connect(provider.settings(wire, **settings))) as model:
        return await model.generate(Prompt(messages, TOOLS, 100), on_text)


async def reply_to(script: Script, wire: Provider = "openai", **options: Any) -> Reply:
    with FakeProvider(script) as provider:
        return await ask(provider, wire, **options)


async def failure_of(script: Script, wire: Provider = "openai", **options: Any) -> ModelError:
    with pytest.raises(ModelError) as caught:
        await reply_to(script, wire, **options)
    return caught.value

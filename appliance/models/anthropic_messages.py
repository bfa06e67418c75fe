"""Requests in Anthropic's Messages format."""

from collections.abc import Callable, Sequence

from appliance.domain.messages import Message, ToolCall
from appliance.models.anthropic_reply import MessagesReader
from appliance.models.history import (
    NO_TEXT,
    arrange,
    is_blank,
    never_blank,
    wire_arguments,
    wire_id,
    wire_name,
)
from appliance.models.images import in_base64
from appliance.models.loose import Json, as_count, as_object
from appliance.models.model import Prompt
from appliance.models.settings import ModelSettings
from appliance.models.wire import Recall

_CACHE_MARK = {"cache_control": {"type": "ephemeral"}}
_MIN_THINKING_BUDGET = 1024


class Messages:
    def __init__(self, settings: ModelSettings) -> None:
        self._settings = settings

    def headers(self) -> dict[str, str]:
        key = self._settings.api_key
        return {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if key else {})

    def request(self, prompt: Prompt, recall: Recall) -> Json:
        instructions, messages = arrange(prompt.messages)
        turns = _turns(messages, recall)
        tools = [
            {"name": spec.name, "description": spec.description, "input_schema": spec.parameters}
            for spec in prompt.tools
        ]
        system = [_text(instructions)] if instructions else []
        # Four marks is the most allowed. The provider looks only 20 blocks back from a mark, so the end of
        # the previous request keeps one too.
        tails = [turn["content"] for turn in turns[-4:] if turn["role"] == "user"]
        for blocks in (tools, system, *tails):
            if blocks:
                blocks[-1] |= _CACHE_MARK
        body: Json = {"model": self._settings.name, "stream": True, "max_tokens": prompt.max_output_tokens}
        body |= {name: part for name, part in (("tools", tools), ("system", system)) if part}
        body |= {"messages": turns} | self._settings.extra_body
        fit_thinking(body)
        return body

    def reader(self, prompt: Prompt, on_text: Callable[[str], None]) -> MessagesReader:
        return MessagesReader(on_text)

    def adapt(self, request: Json, complaint: str) -> bool:
        return False


def thinking_budget(body: Json) -> int:
    return as_count(as_object(body.get("thinking")).get("budget_tokens"))


def fit_thinking(body: Json) -> None:
    """A budget can clamp the output limit below the thinking budget, which must stay under it."""
    if thinking_budget(body) >= body["max_tokens"]:
        thinking, half = body.pop("thinking"), body["max_tokens"] // 2
        if half >= _MIN_THINKING_BUDGET:
            body["thinking"] = thinking | {"budget_tokens": half}


def _turns(messages: Sequence[Message], recall: Recall) -> list[Json]:
    turns: list[Json] = []
    for message in messages:
        role = "user"
        if message.role == "assistant":
            role, blocks = "assistant", _assistant(message, (message.reasoning and recall(message)) or ())
        elif message.role == "tool":
            blocks = [_result(message)]
        else:
            blocks = _content(message)
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += blocks
        else:
            turns.append({"role": role, "content": blocks})
    return turns


def _assistant(message: Message, layout: Sequence[Json]) -> list[Json]:
    blocks: list[Json] = []
    text, calls = message.text, iter(message.calls)
    for slot in layout:
        if slot["type"] == "text":
            part, text = text[: slot["length"]], text[slot["length"] :]
            if not is_blank(part):
                blocks.append(_text(part))
        elif slot["type"] != "tool_use":
            blocks.append(slot)
        elif call := next(calls, None):
            blocks.append(_use(call))
    if not is_blank(text):
        blocks.append(_text(text))
    blocks += map(_use, calls)
    # A turn may be neither empty nor end in thinking.
    if not blocks or blocks[-1]["type"].endswith("thinking"):
        blocks.append(_text(NO_TEXT))
    return blocks


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _content(message: Message) -> list[Json]:
    images = [
        {"type": "image", "source": {"type": "base64", "media_type": image.media_type, "data": in_base64(image)}}
        for image in message.images
    ]
    return images if images and is_blank(message.text) else [_text(never_blank(message.text)), *images]


def _use(call: ToolCall) -> Json:
    name = wire_name(call.name)
    return {"type": "tool_use", "id": wire_id(call.id), "name": name, "input": wire_arguments(call)}


def _result(message: Message) -> Json:
    return {
        "type": "tool_result",
        "tool_use_id": wire_id(message.call_id),
        "content": _content(message) if message.images else never_blank(message.text),
        "is_error": message.failed,
    }

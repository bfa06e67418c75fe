"""Requests in OpenAI's Responses format. Nothing is stored at the provider: the journal is the history."""

import re
from collections.abc import Callable, Sequence

from appliance.domain.budgets import MIN_OUTPUT_TOKENS
from appliance.domain.codec import to_json
from appliance.domain.messages import Message, ToolCall, ToolSpec
from appliance.models.history import arrange, is_blank, never_blank, wire_arguments, wire_id, wire_name
from appliance.models.images import data_url
from appliance.models.loose import Json
from appliance.models.model import Prompt
from appliance.models.openai_chat import bearer_headers
from appliance.models.responses_reply import ResponsesReader
from appliance.models.settings import ModelSettings
from appliance.models.wire import Recall


class Responses:
    def __init__(self, settings: ModelSettings) -> None:
        self._settings = settings
        self._ask_for_reasoning = True

    def headers(self) -> dict[str, str]:
        return bearer_headers(self._settings)

    def request(self, prompt: Prompt, recall: Recall) -> Json:
        instructions, messages = arrange(prompt.messages)
        body: Json = {
            "model": self._settings.name,
            "stream": True,
            "store": False,
            # OpenAI refuses less.
            "max_output_tokens": max(prompt.max_output_tokens, MIN_OUTPUT_TOKENS),
            "input": [item for message in messages for item in _items(message, recall)],
        }
        optional = {
            "instructions": instructions,
            "tools": [_tool(spec) for spec in prompt.tools],
            "include": self._ask_for_reasoning and ["reasoning.encrypted_content"],
        }
        return body | {name: part for name, part in optional.items() if part} | self._settings.extra_body

    def reader(self, prompt: Prompt, on_text: Callable[[str], None]) -> ResponsesReader:
        return ResponsesReader(on_text)

    def adapt(self, request: Json, complaint: str) -> bool:
        ours = "include" in request and "include" not in self._settings.extra_body
        if ours and re.search(r"(?i)encrypted content is not supported|['\"`]include\b", complaint):
            self._ask_for_reasoning = False
            return True
        return False


def _items(message: Message, recall: Recall) -> list[Json]:
    if message.role == "assistant":
        return _assistant(message, (message.reasoning and recall(message)) or ())
    if message.role == "tool":
        return [{"type": "function_call_output", "call_id": wire_id(message.call_id), "output": _content(message)}]
    return [{"type": "message", "role": "user", "content": _content(message)}]


def _assistant(message: Message, layout: Sequence[Json]) -> list[Json]:
    items: list[Json] = []
    text, calls = message.text, iter(message.calls)
    for slot in layout:
        if slot["type"] == "message":
            part, text = text[: slot["length"]], text[slot["length"] :]
            items.append(_said(part) | {name: value for name, value in slot.items() if name != "length"})
        elif slot["type"] != "function_call":
            items.append(slot)
        elif call := next(calls, None):
            items.append(slot | _call(call))
    # Reasoning is refused without the item that it led to.
    while items and items[-1]["type"] == "reasoning":
        items.pop()
    if not is_blank(text) or not (items or message.calls):
        items.append({"type": "message", "role": "assistant", "content": never_blank(text)})
    return [*items, *map(_call, calls)]


def _said(text: str) -> Json:
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"role": "assistant", "status": "completed", "content": content}


def _call(call: ToolCall) -> Json:
    name, arguments = wire_name(call.name), to_json(wire_arguments(call))
    return {"type": "function_call", "call_id": wire_id(call.id), "name": name, "arguments": arguments}


def _content(message: Message) -> str | list[Json]:
    if not message.images:
        return never_blank(message.text)
    images: list[Json] = [{"type": "input_image", "image_url": data_url(i), "detail": "auto"} for i in message.images]
    return images if is_blank(message.text) else [{"type": "input_text", "text": message.text}, *images]


def _tool(spec: ToolSpec) -> Json:
    # Strict is the default here, and would make every optional parameter required.
    described = {"name": spec.name, "description": spec.description, "parameters": spec.parameters}
    return {"type": "function", "strict": False} | described

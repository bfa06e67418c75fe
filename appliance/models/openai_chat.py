"""Requests in OpenAI's Chat Completions format, which most other providers and local servers also take."""

import re
from collections.abc import Callable, Iterator, Sequence

from appliance.domain.codec import to_json
from appliance.domain.messages import Message, ToolSpec
from appliance.models.history import NO_TEXT, arrange, is_blank, never_blank, wire_arguments, wire_id, wire_name
from appliance.models.images import data_url
from appliance.models.loose import Json
from appliance.models.model import Prompt
from appliance.models.openai_reply import ChatReader
from appliance.models.settings import ModelSettings
from appliance.models.wire import Recall

# What Google documents for a call that another model made.
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}
_WANTS_NEW_LIMIT = re.compile(r"(?i)use \W*max_completion_tokens|max_completion_tokens\W* at the same time")


class ChatCompletions:
    def __init__(self, settings: ModelSettings) -> None:
        endpoint = settings.endpoint
        self._settings = settings
        self._google = endpoint.is_under("googleapis.com")
        self._deepseek = endpoint.is_under("deepseek.com")
        self._mistral = bool(re.search("[sx]tral", settings.name.lower()))
        # OpenAI's reasoning models refuse the old name. Many other servers silently ignore the new one.
        new_name = endpoint.is_under("openai.com", "openai.azure.com")
        self.limit_field = "max_completion_tokens" if new_name else "max_tokens"
        self.ask_for_usage = not endpoint.is_under("mistral.ai")

    def headers(self) -> dict[str, str]:
        return bearer_headers(self._settings)

    def request(self, prompt: Prompt, recall: Recall) -> Json:
        body: Json = {
            "model": self._settings.name,
            "stream": True,
            self.limit_field: prompt.max_output_tokens,
            "messages": self._messages(prompt, recall),
        }
        if prompt.tools:
            body["tools"] = [_tool(spec) for spec in prompt.tools]
        body |= self._settings.extra_body
        if self.ask_for_usage and body["stream"]:
            body.setdefault("stream_options", {"include_usage": True})
        return body

    def reader(self, prompt: Prompt, on_text: Callable[[str], None]) -> ChatReader:
        return ChatReader(on_text, [spec.name for spec in prompt.tools])

    def adapt(self, request: Json, complaint: str) -> bool:
        if "max_tokens" in request and _WANTS_NEW_LIMIT.search(complaint):
            self.limit_field = "max_completion_tokens"
            return True
        ours = "stream_options" in request and "stream_options" not in self._settings.extra_body
        if ours and "stream_options" in complaint:
            self.ask_for_usage = False
            return True
        return False

    def _messages(self, prompt: Prompt, recall: Recall) -> list[Json]:
        instructions, messages = arrange(prompt.messages)
        wire: list[Json] = [{"role": "system", "content": instructions}] if instructions else []
        previous = ""
        for message in _with_result_images(messages):
            if message.role == "tool":
                text = never_blank(message.text)
                wire.append({"role": "tool", "tool_call_id": wire_id(message.call_id), "content": text})
            elif message.role == "assistant":
                turn = self._assistant(message, recall(message) if message.reasoning else None)
                if previous == "assistant":
                    turn["content"] = f"{wire.pop()['content']}\n\n{message.text}"
                wire.append(turn)
            elif previous == "user":
                wire[-1]["content"] = _joined(wire[-1]["content"], _content(message))
            else:
                if previous == "tool" and self._mistral:
                    # Mistral's templates refuse a user message straight after a result.
                    wire.append({"role": "assistant", "content": NO_TEXT})
                wire.append({"role": "user", "content": _content(message)})
            previous = message.role
        return wire

    def _assistant(self, message: Message, reasoning: Json | None) -> Json:
        turn: Json = {"role": "assistant", "content": never_blank(message.text)}
        calls: list[Json] = [
            {
                "id": wire_id(call.id),
                "type": "function",
                "function": {"name": wire_name(call.name), "arguments": to_json(wire_arguments(call))},
            }
            for call in message.calls
        ]
        if calls:
            turn["tool_calls"] = calls
            turn["content"] = message.text if message.text.strip() else None
        if reasoning:
            _restore(reasoning, turn, calls)
        self.vouch_for(turn)
        return turn

    def vouch_for(self, turn: Json) -> None:
        """In a tool turn these two insist on their reasoning, even if another model took that turn."""
        calls = turn.get("tool_calls")
        if calls and self._google:
            calls[0].setdefault("extra_content", _UNSIGNED)
        if calls and self._deepseek:
            turn.setdefault("reasoning_content", "")


def bearer_headers(settings: ModelSettings) -> dict[str, str]:
    if not (key := settings.api_key):
        return {}
    azure = settings.endpoint.is_under("azure.com", "azure-api.net")
    return {"authorization": f"Bearer {key}"} | ({"api-key": key} if azure else {})


def _with_result_images(messages: Sequence[Message]) -> Iterator[Message]:
    """A tool message cannot hold images, and nothing may come between a turn's results: the images follow them."""
    held: list[Message] = []
    for message in messages:
        if message.role != "tool":
            yield from held
            held.clear()
        elif message.images:
            label = f"<note>\nFrom the result of call {wire_id(message.call_id)}:\n</note>"
            held.append(Message("user", label, images=message.images))
        yield message
    yield from held


def _content(message: Message) -> str | list[Json]:
    """Plain text where that is enough, since servers for text-only models take nothing else."""
    if not message.images:
        return never_blank(message.text)
    images = [{"type": "image_url", "image_url": {"url": data_url(image)}} for image in message.images]
    return images if is_blank(message.text) else _parts(message.text) + images


def _joined(first: str | list[Json], second: str | list[Json]) -> str | list[Json]:
    if isinstance(first, str) and isinstance(second, str):
        return f"{first}\n\n{second}"
    return _parts(first) + _parts(second)


def _parts(content: str | list[Json]) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _restore(reasoning: Json, turn: Json, calls: list[Json]) -> None:
    turn |= reasoning["message"]
    for call, fields in zip(calls, reasoning["calls"], strict=False):
        call |= fields
    if reasoning["links"]:
        turn["reasoning_details"] = [
            detail if at is None or at >= len(calls) else detail | {"id": calls[at]["id"]}
            for detail, at in zip(turn["reasoning_details"], reasoning["links"], strict=True)
        ]


def _tool(spec: ToolSpec) -> Json:
    function = {"name": spec.name, "description": spec.description, "parameters": spec.parameters}
    return {"type": "function", "function": function}

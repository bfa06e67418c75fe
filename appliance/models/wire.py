"""What a wire format provides, and the part of reading a reply that all formats share. No I/O."""

import abc
from collections.abc import Callable
from typing import Any, Protocol

from appliance.domain.codec import from_json, to_json, well_formed
from appliance.domain.messages import Message, Reasoning, ToolCall
from appliance.domain.usage import Tokens
from appliance.models.failures import ProviderError
from appliance.models.history import is_blank
from appliance.models.loose import Json, as_objects, parse
from appliance.models.model import Failure, ModelError, Prompt, Reply

MAX_REPLY_CHARACTERS = 8 << 20
# What a call or a block counts for, so that endless empty ones meet the limit too.
RECORD_SIZE = 256

# Gateways pass on the reasons of whichever provider is behind them.
_TRUNCATED = {"length", "max_tokens", "model_length", "model_context_window_exceeded"}
_FAILED = {
    "abort",
    "error",
    "insufficient_system_resource",
    "malformed_function_call",
    "network_error",
    "schema_enforcement_failed",
}

# Gives a message's reasoning data if it may be sent to this model, else None.
Recall = Callable[[Message], Any]


class WireFormat(Protocol):
    def headers(self) -> dict[str, str]: ...

    def request(self, prompt: Prompt, recall: Recall) -> Json: ...

    def reader(self, prompt: Prompt, on_text: Callable[[str], None]) -> "ReplyReader": ...

    def adapt(self, request: Json, complaint: str) -> bool:
        """Learn from a refused request. True if the next one will differ."""


class ReplyReader(abc.ABC):
    """Builds one reply from a stream's events, or from a whole JSON document."""

    def __init__(self, on_text: Callable[[str], None]) -> None:
        # Grows only with what the model generates, so a keep-alive of any form is not progress.
        self.size = 0
        # The provider's reason for stopping. Usage may still follow it.
        self.stop_reason = ""
        # The stream's end marker has arrived.
        self.ended = False
        self._on_text = on_text
        self._text: list[str] = []
        self._half_character = ""

    def read_event(self, name: str, data: str) -> None:
        data = data.strip()
        if self.ended:
            return
        if name == "error":
            raise ProviderError(data)
        if data == "[DONE]":
            self.ended = True
        elif data.startswith(("{", "[{")):
            for event in self._objects(data):
                self._read_chunk(event if "type" in event else event | {"type": name})

    def read_document(self, text: str) -> None:
        for document in self._objects(text):
            self._read_whole(document)
        self.ended = True

    def reply(self, origin: str) -> Reply:
        if not self.stop_reason and not self.ended:
            raise ModelError("the stream ended before the reply was finished")
        self._say("", last=True)
        text, calls, tokens = "".join(self._text), self._calls(), self._tokens()
        if refusal := self._refusal():
            raise ModelError(f"the reply was refused or filtered: {refusal}", Failure.REJECTED, tokens=tokens)
        if self.stop_reason.lower() in _FAILED:
            raise ModelError(f"generation failed: {self.stop_reason}", tokens=tokens)
        # A proxy may add the end marker to a stream that broke behind it.
        if not self.stop_reason and (any(isinstance(c.arguments, str) for c in calls) or not (text or calls)):
            raise ModelError("the reply ended unfinished, with no reason given")
        truncated = self.stop_reason.lower() in _TRUNCATED
        data = self._reasoning(truncated)
        reasoning = Reasoning(origin, from_json(to_json(data))) if data else None
        return Reply(text, calls, tokens, reasoning, truncated)

    def _objects(self, text: str) -> list[Json]:
        try:
            objects = as_objects(parse(text))
        except ValueError:
            if self.stop_reason:
                return []  # only the usage is lost
            raise ModelError("the reply was cut, or is not valid JSON") from None
        for item in objects:
            if item.get("error") or "error" in (item.get("type"), item.get("object")):
                raise ProviderError(item)
        return objects

    def _grow(self, size: int) -> None:
        self.size += size
        if self.size > MAX_REPLY_CHARACTERS:
            raise ModelError(f"the reply is over {MAX_REPLY_CHARACTERS:,} characters", Failure.REJECTED)

    def _say(self, text: str, *, last: bool = False) -> int:
        """Add answer text, and return how many characters came out."""
        self._grow(len(text))
        text, self._half_character = self._half_character + text, ""
        if not last and "\ud800" <= text[-1:] <= "\udbff":
            text, self._half_character = text[:-1], text[-1]
        if text := well_formed(text):
            self._text.append(text)
            self._on_text(text)
        return len(text)

    @abc.abstractmethod
    def _read_chunk(self, chunk: Json) -> None: ...

    @abc.abstractmethod
    def _read_whole(self, document: Json) -> None: ...

    @abc.abstractmethod
    def _calls(self) -> tuple[ToolCall, ...]: ...

    @abc.abstractmethod
    def _tokens(self) -> Tokens | None: ...

    @abc.abstractmethod
    def _refusal(self) -> str: ...

    @abc.abstractmethod
    def _reasoning(self, truncated: bool) -> object: ...


def tool_call(name: str, arguments: str) -> ToolCall:
    name, arguments = well_formed(name), well_formed(arguments)
    try:
        parsed = {} if is_blank(arguments) else from_json(arguments)
    except ValueError:
        parsed = None
    return ToolCall(name, parsed if isinstance(parsed, dict) else arguments)


def arguments_text(value: object) -> str:
    """Some servers send arguments already parsed."""
    return value if isinstance(value, str) else "" if value is None else to_json(value)


def wrong_format(expected: str) -> ModelError:
    remedy = "check LINGXI_MODEL_BASE_URL and LINGXI_MODEL_PROVIDER"
    return ModelError(f"the answer is not {expected}; {remedy}", Failure.REJECTED, tokens=Tokens())

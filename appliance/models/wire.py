"""What a wire format provides, and the part of reading a reply that all formats share. No I/O."""

import abc
from collections.abc import Callable, Mapping
from typing import Any, Protocol

import attrs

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
_TRUNCATED = {"length", "max_tokens", "max_output_tokens", "model_length", "model_context_window_exceeded"}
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


class Tap(Protocol):
    """Is given a reply's own bytes, each piece once its reader has accepted it."""

    def event(self, event: bytes) -> None: ...

    def document(self, document: bytes) -> None: ...

    async def wait_for_room(self) -> None: ...


@attrs.frozen
class Post:
    url: str
    body: bytes = attrs.field(repr=False)
    headers: Mapping[str, str] = attrs.Factory(dict)


@attrs.define(eq=False)
class PartialCall:
    id: str = ""
    name: str = ""
    pieces: list[str] = attrs.Factory(list)
    # Gemini's thought signature.
    extra_content: Json = attrs.Factory(dict)
    # It only repeats the header of the call before it, and is a call once it gets arguments.
    echo: bool = False

    @property
    def complete(self) -> bool:
        if not self.pieces or not self.pieces[-1].rstrip().endswith("}"):
            return False
        try:
            parse("".join(self.pieces))
        except ValueError:
            return False
        return True


class WireFormat(Protocol):
    def headers(self) -> dict[str, str]: ...

    def request(self, prompt: Prompt, recall: Recall) -> Json: ...

    def reader(self, prompt: Prompt, on_text: Callable[[str], None]) -> "ReplyReader": ...

    def adapt(self, request: Json, complaint: str) -> bool:
        """Learn from a refused request. True if the next one will differ."""


class ReplyReader(abc.ABC):
    """Builds one reply from a stream's events, or from a whole JSON document."""

    max_document_bytes = 2 * MAX_REPLY_CHARACTERS

    def __init__(self, on_text: Callable[[str], None]) -> None:
        # Grows only with what the model generates, so a keep-alive of any form is not progress.
        self.size = 0
        # The provider's reason for stopping. Usage may still follow it.
        self.stop_reason = ""
        # The stream's end marker has arrived.
        self.ended = False
        # Hears the model's reasoning as it arrives.
        self.on_thought: Callable[[str], None] = ignore
        self._on_text = on_text
        self._text: list[str] = []
        self._half_character = ""

    @property
    def truncated(self) -> bool:
        return self.stop_reason.lower() in _TRUNCATED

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
                event.setdefault("type", name)
                self._read_chunk(event)

    def read_document(self, text: str) -> None:
        for document in self._objects(text):
            self._read_whole(document)
        self.ended = True

    def require_end(self) -> None:
        if not self.stop_reason and not self.ended:
            raise ModelError("the stream ended before the reply was finished")

    def conclude(self) -> str:
        """The whole text. Raises ModelError or ProviderError unless the reply was finished."""
        self.require_end()
        self._say("", last=True)
        text = "".join(self._text)
        if self.stop_reason.lower() in _FAILED:
            raise ModelError(f"generation failed: {self.stop_reason}", tokens=self.tokens())
        # A proxy may add the end marker to a stream that broke behind it.
        if not self.stop_reason and not self.refusal():
            calls = self.calls()
            if any(isinstance(call.arguments, str) for call in calls) or not (text or calls):
                raise ModelError("the reply ended unfinished, with no reason given")
        return text

    def reply(self, origin: str) -> Reply:
        text, tokens = self.conclude(), self.tokens()
        if refusal := self.refusal():
            raise ModelError(f"the reply was refused or filtered: {refusal}", Failure.REJECTED, tokens=tokens)
        data = self.reasoning()
        reasoning = Reasoning(origin, from_json(to_json(data))) if data else None
        return Reply(text, self.calls(), tokens, reasoning, self.truncated)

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

    def partial_calls(self) -> list[PartialCall]:
        """Each of `calls` as far as it has come, with the provider's own id, which may be blank or repeated."""
        return []

    def prompt_tokens(self) -> Tokens | None:
        """What is known of the usage of a reply that did not finish."""
        return None

    @abc.abstractmethod
    def _read_chunk(self, chunk: Json) -> None: ...

    @abc.abstractmethod
    def _read_whole(self, document: Json) -> None: ...

    @abc.abstractmethod
    def calls(self) -> tuple[ToolCall, ...]: ...

    @abc.abstractmethod
    def tokens(self) -> Tokens | None: ...

    @abc.abstractmethod
    def refusal(self) -> str: ...

    @abc.abstractmethod
    def reasoning(self) -> object: ...


def ignore(text: str) -> None:
    pass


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

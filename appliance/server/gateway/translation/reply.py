"""What both translated replies share.

Text, reasoning and calls are passed on as they arrive. A server may interleave them, which clients do not expect,
so a call waits until the one before it is complete, and words that come after a call wait for the end.
"""

import abc
import secrets
import time
from collections.abc import Callable

from appliance.control.protocol import KEEP_ALIVE_SECONDS
from appliance.domain.codec import to_json
from appliance.domain.messages import ToolCall
from appliance.domain.usage import Tokens
from appliance.models.loose import Json
from appliance.models.wire import PartialCall
from appliance.server.gateway.outlet import Outlet
from appliance.server.gateway.routes import Route
from appliance.server.sse import KEEP_ALIVE

# By id.
Calls = dict[str, ToolCall]


class TranslatedReply(abc.ABC):
    def __init__(self, source: Route, outlet: Outlet, model: str, *, streamed: bool, wants_usage: bool) -> None:
        self.reader = source.reader(self._hear_text)
        self.reader.on_thought = self._hear_thought
        self.wait_for_room = outlet.wait_for_room
        self._outlet = outlet
        self._model = model
        self._streamed = streamed
        self._wants_usage = wants_usage
        self._id = secrets.token_hex(12)
        self._thoughts: list[str] = []
        # The calls that the client has heard of, with the ids that it was given.
        self._ids: dict[PartialCall, str] = {}
        # The one that is not complete, and how many of its pieces have gone out.
        self._unfinished: PartialCall | None = None
        self._pieces_sent = 0
        self._late_words: list[tuple[Callable[[str], bytes], str]] = []
        self._created = self._written_at = time.time()

    def event(self, event: bytes) -> None:
        if self._streamed:
            self._pass_on_calls()
            if time.time() - self._written_at > KEEP_ALIVE_SECONDS:
                self._write(KEEP_ALIVE)

    def document(self, document: bytes) -> None:  # noqa: B027
        """The reader has all of it."""

    def finish(self) -> None:
        text, calls = self.reader.conclude(), Calls()
        for partial, call in zip(self.reader.partial_calls(), self.reader.calls(), strict=True):
            if partial not in self._ids:
                id = self._identify(partial)
                if self._streamed:
                    self._write(self._call(id, call.name) + self._arguments(self._whole_arguments(call)))
            calls[self._ids[partial]] = call
        tokens = self.reader.tokens() or self.reader.prompt_tokens() or Tokens()
        if self._streamed:
            self._outlet.hold()
            for render, words in self._late_words:
                self._write(render(words))
            self._write(self._closing(calls, tokens))
        else:
            self._outlet.answer(to_json(self._whole(text, "".join(self._thoughts), calls, tokens)).encode())

    def _pass_on_calls(self) -> None:
        while call := self._unfinished or self._begin_call():
            if not (pieces := call.pieces[self._pieces_sent :]):
                return
            self._write(self._arguments("".join(pieces)))
            self._unfinished, self._pieces_sent = (None, 0) if call.complete else (call, len(call.pieces))

    def _begin_call(self) -> PartialCall | None:
        """A name may come in pieces, and is whole once the arguments begin."""
        call = next((call for call in self.reader.partial_calls() if call not in self._ids), None)
        if not (call and call.name and call.pieces and call.pieces[0].lstrip().startswith("{")):
            return None
        self._write(self._call(self._identify(call), call.name))
        return call

    def _identify(self, call: PartialCall) -> str:
        usable = call.id and call.id not in self._ids.values()
        return self._ids.setdefault(call, call.id if usable else f"call_{secrets.token_hex(12)}")

    def _say(self, render: Callable[[str], bytes], words: str) -> None:
        if self._ids:
            self._late_words.append((render, words))
        else:
            self._write(render(words))

    def _hear_text(self, text: str) -> None:
        if self._streamed:
            self._say(self._text, text)

    def _hear_thought(self, text: str) -> None:
        if self._streamed:
            self._say(self._thought, text)
        else:
            self._thoughts.append(text)

    def _write(self, events: bytes) -> None:
        self._written_at = time.time()
        self._outlet.stream(events if self._outlet.streaming else self._opening() + events)

    @abc.abstractmethod
    def _opening(self) -> bytes: ...

    @abc.abstractmethod
    def _text(self, text: str) -> bytes: ...

    @abc.abstractmethod
    def _thought(self, text: str) -> bytes: ...

    @abc.abstractmethod
    def _call(self, id: str, name: str) -> bytes: ...

    @abc.abstractmethod
    def _arguments(self, text: str) -> bytes:
        """More of the latest call's."""

    @abc.abstractmethod
    def _whole_arguments(self, call: ToolCall) -> str: ...

    @abc.abstractmethod
    def _closing(self, calls: Calls, tokens: Tokens) -> bytes: ...

    @abc.abstractmethod
    def _whole(self, text: str, thought: str, calls: Calls, tokens: Tokens) -> Json: ...

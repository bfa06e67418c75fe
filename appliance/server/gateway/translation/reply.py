"""What both translated replies share.

Text and reasoning are passed on as they arrive. Calls follow whole at the end, as only then is it known how a
server's fragments join.
"""

import abc
import secrets
import time

from appliance.control.protocol import KEEP_ALIVE_SECONDS
from appliance.domain.codec import to_json
from appliance.domain.messages import ToolCall
from appliance.domain.usage import Tokens
from appliance.models.loose import Json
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
        self._created = self._written_at = time.time()

    def event(self, event: bytes) -> None:
        if self._streamed and time.time() - self._written_at > KEEP_ALIVE_SECONDS:
            self._write(KEEP_ALIVE)

    def document(self, document: bytes) -> None:  # noqa: B027
        """The reader has all of it."""

    def finish(self) -> None:
        text, calls = self.reader.conclude(), Calls()
        for id, call in zip(self.reader.call_ids(), self.reader.calls(), strict=True):
            calls[id if id and id not in calls else f"call_{secrets.token_hex(12)}"] = call
        tokens = self.reader.tokens() or self.reader.prompt_tokens() or Tokens()
        if self._streamed:
            self._outlet.hold()
            self._write(self._closing(calls, tokens))
        else:
            self._outlet.answer(to_json(self._whole(text, "".join(self._thoughts), calls, tokens)).encode())

    def _hear_text(self, text: str) -> None:
        if self._streamed:
            self._write(self._text(text))

    def _hear_thought(self, text: str) -> None:
        if self._streamed:
            self._write(self._thought(text))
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
    def _closing(self, calls: Calls, tokens: Tokens) -> bytes: ...

    @abc.abstractmethod
    def _whole(self, text: str, thought: str, calls: Calls, tokens: Tokens) -> Json: ...

"""A reply for a client that speaks its provider's format: the provider's own bytes."""

import contextlib

from appliance.models.framing import read_fields
from appliance.models.loose import as_object, parse
from appliance.models.wire import ignore
from appliance.server.gateway.outlet import Outlet
from appliance.server.gateway.routes import Route


class PassedReply:
    def __init__(self, route: Route, outlet: Outlet, *, hide_usage: bool = False, choices: int = 1) -> None:
        self.reader = route.reader(ignore)
        self.wait_for_room = outlet.wait_for_room
        self._outlet = outlet
        # A chunk with no choices breaks a Chat Completions client that did not ask for it.
        self._hide_usage = hide_usage
        self._choices = choices

    def event(self, event: bytes) -> None:
        # A client that hung up at the stop reason would otherwise leave before the usage, which follows it.
        if self.reader.ended or (self.reader.stop_reason and self._choices == 1):
            self._outlet.hold()
        if not (self._hide_usage and self.reader.stop_reason and _is_only_usage(event)):
            self._outlet.stream(event)

    def document(self, document: bytes) -> None:
        self._outlet.answer(document)

    def finish(self) -> None:
        self.reader.require_end()


def _is_only_usage(event: bytes) -> bool:
    with contextlib.suppress(ValueError):
        chunk = as_object(parse(read_fields(event)[1]))
        return bool(chunk.get("usage")) and not chunk.get("choices")
    return False

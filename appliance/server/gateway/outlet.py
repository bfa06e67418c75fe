"""The response to one client. Whatever is waiting when a write ends goes out as the next one."""

from appliance.server.exchange import Exchange
from appliance.storage.tasks import Signal

_MAX_BACKLOG_BYTES = 256 << 10
_USUAL_HEADERS = {"cache-control": "no-store", "x-content-type-options": "nosniff"}
# The second tells nginx not to hold events back.
_STREAM_HEADERS = {"content-type": "text/event-stream", "x-accel-buffering": "no"}


class Outlet:
    def __init__(self, exchange: Exchange) -> None:
        self.headers = dict(_USUAL_HEADERS)
        # Once there are events, the status is 200, and no other provider can be tried.
        self.streaming = False
        self._exchange = exchange
        self._status = 200
        self._waiting = bytearray()
        self._holding = False
        self._closed = False
        self._changed = Signal()
        self._written = Signal()

    def stream(self, events: bytes) -> None:
        self.streaming = True
        self._waiting += events
        if not self._holding:
            self._changed.set()

    def hold(self) -> None:
        """Keep the rest back until `close`, so that a client that has seen the end finds its call booked."""
        self._holding = True

    def answer(self, document: bytes, status: int = 200) -> None:
        self._status, self._waiting = status, bytearray(document)

    def close(self) -> None:
        self._closed = True
        self._changed.set()

    async def wait_for_room(self) -> None:
        while len(self._waiting) > _MAX_BACKLOG_BYTES and not self._holding:
            await self._written.wait()

    async def run(self) -> None:
        started = last = False
        while not last:
            await self._changed.wait()
            if self._holding and not self._closed:
                continue
            body, self._waiting, last = bytes(self._waiting), bytearray(), self._closed
            if not started:
                started = True
                await self._start(len(body) if last else None)
            await self._exchange.send({"type": "http.response.body", "body": body, "more_body": not last})
            self._written.set()

    async def _start(self, length: int | None) -> None:
        headers = self.headers | (_STREAM_HEADERS if self.streaming else {"content-type": "application/json"})
        if length is not None:
            headers["content-length"] = str(length)
        encoded = [(name.encode(), value.encode("latin-1", "replace")) for name, value in headers.items()]
        await self._exchange.send(
            {"type": "http.response.start", "status": self._status, "headers": encoded, "trailers": False}
        )

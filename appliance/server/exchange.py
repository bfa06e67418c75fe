"""One HTTP request at the ASGI level: its body is read only when a route asks, and up to that route's limit."""

import trio
from hypercorn.typing import ASGIReceiveCallable, ASGIReceiveEvent, ASGISendCallable, ASGISendEvent
from quart import request
from werkzeug.exceptions import RequestTimeout

from appliance.domain.errors import TooLarge

SCOPE_KEY = "appliance.exchange"
_BODY_SECONDS = 60
# How long the rest of a refused upload is read and dropped.
_LINGER_SECONDS = 2.0


async def read_body(limit: int) -> bytes:
    exchange: Exchange = dict(request.scope)[SCOPE_KEY]  # type: ignore[assignment]
    if (request.content_length or 0) > limit or (body := await exchange.read(limit)) is None:
        raise TooLarge(f"the body is larger than the limit of {limit:,} bytes")
    return body


class Exchange:
    def __init__(self, receive: ASGIReceiveCallable, send: ASGISendCallable) -> None:
        self._receive = receive
        self._send = send
        self._parts: list[bytes] = []
        self._room = 0
        self.disconnected = False
        self._decided = trio.Event()
        self._gathered = trio.Event()
        self._uploaded = trio.Event()

    async def read(self, limit: int) -> bytes | None:
        """The body, or None as soon as it passes the limit."""
        self._room += limit
        self._decided.set()
        with trio.move_on_after(_BODY_SECONDS):
            await self._gathered.wait()
            parts, self._parts = self._parts, []
            return b"".join(parts) if self._room >= 0 else None
        raise RequestTimeout(f"the body took more than {_BODY_SECONDS} s")

    async def receive(self) -> ASGIReceiveEvent:
        """Quart hears only of the disconnect. It would buffer a body before anyone has been let in."""
        while (event := await self._receive())["type"] == "http.request":
            if not self._gathered.is_set():
                self._parts.append(event["body"])
                self._room -= len(event["body"])
            if event["more_body"]:
                await self._decided.wait()
            else:
                self._uploaded.set()
            if self._room < 0 or not event["more_body"]:
                self._gathered.set()
        self._uploaded.set()
        self.disconnected = True
        return event

    async def send(self, event: ASGISendEvent) -> None:
        self._decided.set()
        self._gathered.set()
        if event["type"] != "http.response.body" or event.get("more_body"):
            await self._send(event)
            return
        if not self._uploaded.is_set():
            # Closing with data unread resets the connection, and the client would never see why.
            with trio.move_on_after(_LINGER_SECONDS):
                await self._uploaded.wait()
        # The last send makes Quart cancel this very task, before Hypercorn has closed or recycled the socket.
        with trio.CancelScope(shield=True):
            await self._send(event)

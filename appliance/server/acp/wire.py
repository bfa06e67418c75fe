"""A WebSocket's messages at the ASGI level. Quart's versions differ in how they buffer them and report a disconnect."""

import trio
from hypercorn.typing import ASGIReceiveCallable, ASGIReceiveEvent, ASGISendCallable


class Wire:
    def __init__(self, receive: ASGIReceiveCallable, send: ASGISendCallable) -> None:
        self._receive = receive
        self._send = send
        self._arrived, self._to_read = trio.open_memory_channel[str | bytes](0)

    async def receive(self) -> ASGIReceiveEvent:
        """For Quart, which hears only of the connect and the disconnect, and cancels the route at the latter."""
        while (event := await self._receive())["type"] == "websocket.receive":
            await self._arrived.send(event["bytes"] or event["text"] or "")
        return event

    async def read(self) -> str | bytes:
        return await self._to_read.receive()

    async def write(self, message: str) -> None:
        await self._send({"type": "websocket.send", "bytes": None, "text": message})

"""One WebSocket to an appliance, as JSON-RPC calls and batches of frames, until it fails."""

import itertools
import math
import ssl
from collections.abc import Awaitable, Callable
from typing import Any, NoReturn, cast
from urllib.parse import urlsplit

import attrs
import h11
import msgspec
import trio
import trio_websocket

from appliance.control.protocol import API, Unauthorized, error_for
from appliance.domain.errors import ApplianceError, TooLarge, Unavailable
from appliance.ui.address import Address
from appliance.ui.operations import encode
from appliance.ui.reducer import OutOfStep, Record

_LARGEST_SENT = 56 * 1024 * 1024
_LARGEST_RECEIVED = 1024**3
_CONNECT_SECONDS = 5.0
_TOKEN_REVOKED = 1008


class Link:
    def __init__(self, address: Address, tls: ssl.SSLContext | None, stall_seconds: float) -> None:
        self._address = address
        self._tls = tls
        self._stall_seconds = stall_seconds
        # Callers never write to the socket: one that is cancelled half-way would tear a message.
        self._outbox, self._unsent = trio.open_memory_channel[str](math.inf)
        self._ids = itertools.count(1)
        self._pending: dict[int, trio.MemorySendChannel[Record]] = {}
        self._heard_at = 0.0
        self._ended = False

    async def run(self, on_frames: Callable[[list[Record]], None], on_open: Callable[[], Awaitable[None]]) -> NoReturn:
        """Ends by raising why: Unavailable if another try may do better."""
        try:
            await self._converse(on_frames, on_open)
        except* (
            *(ApplianceError, OutOfStep, OSError, trio.BrokenResourceError, trio.TooSlowError, msgspec.DecodeError),
            *(trio_websocket.HandshakeError, trio_websocket.ConnectionClosed, h11.ProtocolError),
        ) as errors:
            error = self._explain(errors)
        finally:
            self._ended = True
            for reply in self._pending.values():
                reply.close()
        raise error

    async def call(self, method: str, params: Record) -> Any:
        message = encode({"jsonrpc": "2.0", "id": (id := next(self._ids)), "method": method, "params": params})
        if len(message) > _LARGEST_SENT // 4 and len(message.encode()) > _LARGEST_SENT:
            raise TooLarge(f"the call is larger than the limit of {_LARGEST_SENT:,} bytes")
        if not self._ended:
            self._pending[id], replies = trio.open_memory_channel[Record](1)
            try:
                self._outbox.send_nowait(message)
                async for reply in replies:
                    if error := reply.get("error"):
                        raise error_for(error.get("data", {}).get("code", ""), error["message"])
                    return reply["result"]
            finally:
                del self._pending[id]
        raise Unavailable(f"the connection to {self._address.url} was lost")

    async def _converse(
        self, on_frames: Callable[[list[Record]], None], on_open: Callable[[], Awaitable[None]]
    ) -> None:
        url = urlsplit(self._address.url)
        with trio.fail_after(_CONNECT_SECONDS):
            tcp = await trio.open_tcp_stream(url.hostname or "", url.port or (443 if url.scheme == "https" else 80))
        # The socket is closed without the closing handshake, which a stalled peer would never finish.
        async with tcp, trio.open_nursery() as nursery:
            stream: trio.SocketStream | trio.SSLStream[trio.SocketStream] = tcp
            if url.scheme == "https":
                tls = self._tls or ssl.create_default_context()
                stream = trio.SSLStream(tcp, tls, server_hostname=url.hostname, https_compatible=True)
            with trio.fail_after(_CONNECT_SECONDS) as handshake:
                socket = await trio_websocket.wrap_client_stream(
                    *(cast(trio.Nursery, _Handshaking(nursery, handshake)), stream, url.netloc, f"{url.path}{API}/acp"),
                    extra_headers=self._address.headers,
                    max_message_size=_LARGEST_RECEIVED,
                    receive_buffer_size=256 * 1024,
                )
            self._heard_at = trio.current_time()
            nursery.start_soon(self._read, socket, on_frames)
            nursery.start_soon(self._write, socket)
            nursery.start_soon(self._watch)
            await self.call("initialize", {"protocolVersion": 1, "_meta": {"lingxi": {"batches": True}}})
            await on_open()

    async def _read(
        self, socket: trio_websocket.WebSocketConnection, on_frames: Callable[[list[Record]], None]
    ) -> None:
        while True:
            received = msgspec.json.decode(await socket.get_message())
            messages = received if isinstance(received, list) else [received]
            if frames := [each["params"]["update"] for each in messages if each.get("method") == "session/update"]:
                on_frames(frames)
            for message in messages:
                if reply := self._pending.get(message.get("id")):
                    reply.send_nowait(message)
            self._heard_at = trio.current_time()

    async def _write(self, socket: trio_websocket.WebSocketConnection) -> None:
        async for message in self._unsent:
            await socket.send_message(message)

    async def _watch(self) -> None:
        """A frozen server, or a route that drops packets, closes nothing."""
        while True:
            heard_at = self._heard_at
            await trio.sleep_until(heard_at + self._stall_seconds / 2)
            if self._heard_at == heard_at:
                with trio.move_on_after(self._stall_seconds / 2):
                    await self.call("ping", {})
                if self._heard_at == heard_at:
                    raise Unavailable(f"{self._address.url} has been silent for {self._stall_seconds:g} s")

    def _explain(self, error: BaseException) -> ApplianceError:
        match error:
            case BaseExceptionGroup():
                explanations = [self._explain(each) for each in error.exceptions]
                return min(explanations, key=lambda each: isinstance(each, Unavailable))
            case ApplianceError():
                return error
            case trio_websocket.ConnectionRejected():
                return self._address.refusal(error.status_code, error.body or b"")
            case trio_websocket.ConnectionClosed() if error.reason and error.reason.code == _TOKEN_REVOKED:
                return Unauthorized(f"the token for {self._address.url} was revoked or has expired")
            case trio_websocket.ConnectionClosed() | OutOfStep():
                return Unavailable(f"the connection to {self._address.url} was lost")
            case msgspec.DecodeError() | h11.ProtocolError():
                return self._address.impostor("it speaks another protocol")
            case trio.TooSlowError():
                return self._address.unreachable(TimeoutError("the connection was not accepted"))
        return self._address.unreachable(error)


@attrs.frozen
class _Handshaking:
    """trio-websocket's reader ends quietly if the peer hangs up in the handshake, as tunnels do. This ends the wait."""

    _nursery: trio.Nursery
    _handshake: trio.CancelScope

    def start_soon(self, reader: Callable[[], Awaitable[None]]) -> None:
        async def read() -> None:
            await reader()
            self._handshake.deadline = -math.inf

        self._nursery.start_soon(read)

"""ACP on a WebSocket: a reader that never waits for a call, a task for each call, and one writer."""

import contextlib
from typing import Any

import trio
from quart import Websocket

from appliance.control.protocol import CONNECTION_HEADER, MAX_REQUEST_BYTES, SESSION_TOKEN_HEADER, Unauthorized
from appliance.domain.errors import Unavailable
from appliance.server.acp import rpc
from appliance.server.acp.connections import Connections, required
from appliance.server.acp.methods import INITIALIZE, Methods, Subscriptions, initialize
from appliance.server.acp.updates import Updates
from appliance.server.acp.wire import Wire
from appliance.server.exchange import SCOPE_KEY
from appliance.server.guard import Grant
from appliance.server.serving import Serving
from appliance.server.watcher import Watch
from appliance.storage.connections import AcpConnection

MAX_PENDING = 256
_PENDING_BYTES = 2 * MAX_REQUEST_BYTES
_GOING_AWAY = 1001
_POLICY_VIOLATION = 1008
_REASON_BYTES = 123


async def serve_socket(serving: Serving, connections: Connections, grant: Grant, websocket: Websocket) -> None:
    wire: Wire = dict(websocket.scope)[SCOPE_KEY]  # type: ignore[assignment]
    # Given a connection's credentials, the socket joins it. Otherwise it is a connection by itself.
    joins = CONNECTION_HEADER in websocket.headers or SESSION_TOKEN_HEADER in websocket.headers
    connection = required(await connections.find(grant.identity, websocket.headers)) if joins else None
    await websocket.accept()
    with serving.watcher.watch(grant.token_id, connection.id if connection else None) as watch:
        await _Socket(serving, grant, watch, wire).run(connections, connection)
    reason = str(watch.reason).encode()[:_REASON_BYTES].decode(errors="ignore")
    await websocket.close(_POLICY_VIOLATION if isinstance(watch.reason, Unauthorized) else _GOING_AWAY, reason)


class _Socket:
    def __init__(self, serving: Serving, grant: Grant, watch: Watch, wire: Wire) -> None:
        self._serving = serving
        self._identity = grant.identity
        self._watch = watch
        self._wire = wire
        self._outgoing, self._to_write = trio.open_memory_channel[list[str]](0)
        self._pending = self._pending_bytes = 0

    async def run(self, connections: Connections, connection: AcpConnection | None) -> None:
        async with trio.open_nursery() as writing:
            writing.start_soon(self._write)
            with self._outgoing, contextlib.ExitStack() as joined:
                async with trio.open_nursery() as nursery:
                    send = self._outgoing.send
                    self._updates = Updates(self._serving.control, self._identity, self._watch, nursery, send)
                    subscriptions: Subscriptions = self._updates
                    if connection:
                        self._updates.standard = connection.standard
                        subscriptions = connections.subscriptions(connection, self._updates)
                        mirror = joined.enter_context(connections.mirror(connection, self._watch))
                        nursery.start_soon(mirror.run, self._updates)
                    self._methods = Methods(self._serving, self._identity, self._watch, subscriptions)
                    with self._watch.scope():
                        while self._pending < 2 * MAX_PENDING:
                            await nursery.start(self._answer, await self._wire.read())
                        self._watch.end(Unavailable("the client sends requests and does not read the responses"))

    async def _write(self) -> None:
        """Alone, because a cancelled send would leave a compressed stream corrupt."""
        async for messages in self._to_write:
            for message in messages:
                await self._wire.write(message)

    async def _answer(self, text: str | bytes, task_status: trio.TaskStatus[None]) -> None:
        size, message = len(text), rpc.decode(text)
        count = min(len(message), rpc.MAX_BATCH) or 1 if isinstance(message, list) else 1
        self._pending += count
        self._pending_bytes += size
        full = self._pending > MAX_PENDING or self._pending_bytes > _PENDING_BYTES
        # No checkpoint comes before a call takes its turn, which keeps the calls in order.
        task_status.started()
        if response := await rpc.answer(message, _refuse if full else self._call):
            await self._outgoing.send([response])
        self._pending -= count
        self._pending_bytes -= size

    async def _call(self, method: str, params: dict[str, Any]) -> object:
        if method != INITIALIZE:
            return await self._methods.call(method, params)
        options, result = initialize(self._serving, params)
        self._updates.standard, self._updates.batches = options.updates == "standard", options.batches
        return result


async def _refuse(method: str, params: dict[str, Any]) -> object:
    raise Unavailable(f"this socket has too many calls pending (at most {MAX_PENDING}). It is safe to resend.")

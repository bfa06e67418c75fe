"""ACP on POST, GET and DELETE. A connection lives in the database, so each request may reach another process."""

import functools
import hmac
import secrets
import time
from collections.abc import AsyncGenerator, Callable
from typing import Any

import attrs
import trio
from quart import Response, request
from quart_trio.wrappers import TrioResponse

from appliance.control.protocol import (
    CONNECTION_HEADER,
    KEEP_ALIVE_SECONDS,
    MAX_BODY_BYTES,
    MAX_REQUEST_BYTES,
    SESSION_TOKEN_HEADER,
    Unauthorized,
)
from appliance.control.tokens import change_access, hash_of
from appliance.domain.errors import ApplianceError, NotFound
from appliance.domain.requests import is_id
from appliance.server import sse
from appliance.server.acp import rpc
from appliance.server.acp.methods import INITIALIZE, Methods, initialize
from appliance.server.acp.updates import Send, Updates
from appliance.server.exchange import read_body
from appliance.server.guard import Grant
from appliance.server.responses import json_response, reportable
from appliance.server.serving import Serving
from appliance.server.watcher import Watch
from appliance.storage import connections
from appliance.storage.connections import AcpConnection
from appliance.storage.store import Store
from appliance.storage.transaction import Transaction
from appliance.storage.writes import Point, Write

_REFUSAL = (
    f"{CONNECTION_HEADER} and {SESSION_TOKEN_HEADER} are missing, wrong, expired or another principal's."
    " Call `initialize`, which returns both as response headers."
)


class HttpAcp:
    def __init__(self, serving: Serving) -> None:
        self._serving = serving
        self._store = serving.control.setup.store
        self._streams: dict[str, set[_Stream]] = {}

    async def post(self, grant: Grant) -> Response:
        connection = await self._connection(grant)
        message = rpc.decode(await read_body(MAX_REQUEST_BYTES if connection else MAX_BODY_BYTES))
        headers: dict[str, str] = {}
        if isinstance(message, dict) and message.get("method") == INITIALIZE:
            body = await rpc.answer(message, lambda _, params: self._open(grant, params, headers))
        else:
            id = _required(connection).id
            with self._serving.watcher.watch(grant.token_id, id) as watch:
                subscriptions = _StoredSubscriptions(self._store, id, self._streams)
                body = await rpc.answer(message, Methods(self._serving, grant.identity, watch, subscriptions).call)
        return TrioResponse(body or b"", 200 if body else 202, headers, content_type="application/json")

    async def get(self, grant: Grant) -> Response:
        return sse.response(self._writes(grant, _required(await self._connection(grant))))

    async def delete(self, grant: Grant) -> Response:
        id = _required(await self._connection(grant)).id
        await change_access(self._store, lambda tx: connections.remove(tx, id))
        return json_response({})

    async def _open(self, grant: Grant, params: dict[str, Any], headers: dict[str, str]) -> object:
        options, result = initialize(self._serving, params)
        id, secret = f"c-{secrets.token_hex(16)}", secrets.token_urlsafe(32)
        owner = grant.identity.tenant_id, grant.identity.principal_id
        connection = AcpConnection(id, hash_of(secret), *owner, options.updates == "standard")
        seconds = self._serving.settings.connection_seconds
        await self._store.write(Write(Point.UPKEEP, lambda tx: connections.add(tx, connection, seconds)))
        headers |= {CONNECTION_HEADER: id, SESSION_TOKEN_HEADER: secret}
        return result

    async def _connection(self, grant: Grant) -> AcpConnection | None:
        id, secret = request.headers.get(CONNECTION_HEADER, ""), request.headers.get(SESSION_TOKEN_HEADER, "")
        found = await self._store.read(connections.find, id, time.time()) if is_id(id) else None
        if found is None or not hmac.compare_digest(found.hash, hash_of(secret)):
            return None
        caller = grant.identity
        return found if (found.tenant_id, found.principal_id) == (caller.tenant_id, caller.principal_id) else None

    async def _writes(self, grant: Grant, connection: AcpConnection) -> AsyncGenerator[bytes]:
        outgoing, to_write = trio.open_memory_channel[list[str]](0)
        with self._serving.watcher.watch(grant.token_id, connection.id) as watch:
            stream = _Stream(self._serving, grant, connection, watch, outgoing.send)
            self._streams.setdefault(connection.id, set()).add(stream)
            try:
                # A generator cannot hold a nursery of its own.
                self._serving.nursery.start_soon(stream.run)
                yield sse.KEEP_ALIVE
                while not watch.reason:
                    notifications = []
                    with watch.scope(KEEP_ALIVE_SECONDS):
                        notifications = await to_write.receive()
                    yield sse.encode("".join(f"data: {each}\n\n" for each in notifications))
            finally:
                watch.end(ApplianceError("the stream has ended"))
                self._streams[connection.id].remove(stream)
                if not self._streams[connection.id]:
                    del self._streams[connection.id]


class _Stream:
    """Keeps an open GET following what the database says that its connection follows."""

    def __init__(self, serving: Serving, grant: Grant, connection: AcpConnection, watch: Watch, send: Send) -> None:
        self._updates_in = functools.partial(Updates, serving.control, grant.identity, watch, send=send)
        self._store = serving.control.setup.store
        self._connection = connection
        self._watch = watch
        self._versions: dict[str | None, int] = {}
        self._next_look = trio.Event()

    async def catch_up(self) -> None:
        with self._watch.scope():
            self._watch.connection_changed.set()
            await self._next_look.wait()

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            updates = self._updates_in(nursery)
            updates.standard = self._connection.standard
            try:
                with self._watch.scope():
                    while True:
                        looked, self._next_look = self._next_look, trio.Event()
                        await self._look(updates)
                        looked.set()
                        await self._watch.connection_changed.wait()
            except Exception as error:
                self._watch.end(reportable(error))

    async def _look(self, updates: Updates) -> None:
        id = self._connection.id
        wanted = await self._store.read(connections.subscriptions, id)
        before, self._versions = self._versions, {each.session_id: each.version for each in wanted}
        for session_id in before.keys() - self._versions.keys():
            await updates.unsubscribe(session_id)
        new = [each for each in wanted if before.get(each.session_id) != each.version]
        if resumed := [each for each in new if each.after is not None]:
            await self._store.write(Write(Point.UPKEEP, lambda tx: connections.spend_cursors(tx, id, resumed)))
        for each in new:
            try:
                await updates.subscribe(each.session_id, each.after)
            except NotFound:
                await self._forget(each.session_id)

    async def _forget(self, session_id: str | None) -> None:
        await self._store.write(
            Write(Point.UPKEEP, lambda tx: connections.unsubscribe(tx, self._connection.id, session_id))
        )


@attrs.frozen
class _StoredSubscriptions:
    _store: Store
    _id: str
    _streams: dict[str, set[_Stream]]

    async def subscribe(self, session_id: str | None, after: int | None = None, *, replace: bool = True) -> None:
        await self._change(lambda tx: connections.subscribe(tx, self._id, session_id, after, replace=replace))

    async def unsubscribe(self, session_id: str | None) -> None:
        await self._change(lambda tx: connections.unsubscribe(tx, self._id, session_id))

    def sent_by_client(self, session_id: str, run_id: str) -> None:
        """The stream may be in another process, so the request is echoed."""

    async def reach(self, session_id: str, seq: int) -> None:
        """Responses and updates travel apart, in no order."""

    async def _change(self, change: Callable[[Transaction], None]) -> None:
        await change_access(self._store, change)
        for stream in list(self._streams.get(self._id, ())):
            await stream.catch_up()


def _required(connection: AcpConnection | None) -> AcpConnection:
    if connection is None:
        raise Unauthorized(_REFUSAL)
    return connection

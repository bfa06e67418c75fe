"""Connections: the two credentials, and what they follow. They live in the database, so any process serves them."""

import contextlib
import hmac
import secrets
import time
from collections.abc import Callable, Iterator

import attrs
import trio
from werkzeug.datastructures import Headers

from appliance.control.protocol import CONNECTION_HEADER, SESSION_TOKEN_HEADER, Unauthorized
from appliance.control.tokens import change_access, hash_of
from appliance.domain.errors import NotFound
from appliance.domain.requests import Identity, is_id
from appliance.server.acp.updates import Updates
from appliance.server.responses import reportable
from appliance.server.watcher import Watch
from appliance.storage import connections
from appliance.storage.connections import AcpConnection
from appliance.storage.store import Store
from appliance.storage.transaction import Transaction
from appliance.storage.writes import Point, Write

_REFUSAL = (
    f"{CONNECTION_HEADER} and {SESSION_TOKEN_HEADER} are missing, wrong, expired or another principal's."
    " POST `initialize`, which returns both as response headers."
)


class Connections:
    def __init__(self, store: Store, seconds: float) -> None:
        self._store = store
        self._seconds = seconds
        self._mirrors: dict[str, set[Mirror]] = {}

    async def open(self, caller: Identity, *, standard: bool) -> dict[str, str]:
        """Returns its credentials, as headers."""
        id, secret = f"c-{secrets.token_hex(16)}", secrets.token_urlsafe(32)
        connection = AcpConnection(id, hash_of(secret), caller.tenant_id, caller.principal_id, standard)
        await self._store.write(Write(Point.UPKEEP, lambda tx: connections.add(tx, connection, self._seconds)))
        return {CONNECTION_HEADER: id, SESSION_TOKEN_HEADER: secret}

    async def find(self, caller: Identity, headers: Headers) -> AcpConnection | None:
        id, secret = headers.get(CONNECTION_HEADER, ""), headers.get(SESSION_TOKEN_HEADER, "")
        found = await self._store.read(connections.find, id, time.time()) if is_id(id) else None
        if found is None or not hmac.compare_digest(found.hash, hash_of(secret)):
            return None
        return found if (found.tenant_id, found.principal_id) == (caller.tenant_id, caller.principal_id) else None

    async def close(self, connection: AcpConnection) -> None:
        await change_access(self._store, lambda tx: connections.remove(tx, connection.id))

    def subscriptions(self, connection: AcpConnection, socket: Updates | None = None) -> "StoredSubscriptions":
        return StoredSubscriptions(self._store, connection.id, self._mirrors, socket)

    @contextlib.contextmanager
    def mirror(self, connection: AcpConnection, watch: Watch) -> Iterator["Mirror"]:
        mirror = Mirror(self._store, connection, watch)
        self._mirrors.setdefault(connection.id, set()).add(mirror)
        try:
            yield mirror
        finally:
            self._mirrors[connection.id].remove(mirror)
            if not self._mirrors[connection.id]:
                del self._mirrors[connection.id]


def required(connection: AcpConnection | None) -> AcpConnection:
    if connection is None:
        raise Unauthorized(_REFUSAL)
    return connection


class Mirror:
    """Keeps an open stream or socket following what the database says that its connection follows."""

    def __init__(self, store: Store, connection: AcpConnection, watch: Watch) -> None:
        self._store = store
        self._connection = connection
        self._watch = watch
        self._versions: dict[str | None, int] = {}
        self._next_look = trio.Event()

    async def catch_up(self) -> None:
        with self._watch.scope():
            self._watch.connection_changed.set()
            await self._next_look.wait()

    async def run(self, updates: Updates) -> None:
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
class StoredSubscriptions:
    _store: Store
    _id: str
    _mirrors: dict[str, set[Mirror]]
    # Without one, responses and updates travel apart, in no order, and a request is echoed to its sender.
    _socket: Updates | None

    async def subscribe(self, session_id: str | None, after: int | None = None, *, replace: bool = True) -> None:
        await self._change(lambda tx: connections.subscribe(tx, self._id, session_id, after, replace=replace))

    async def unsubscribe(self, session_id: str | None) -> None:
        await self._change(lambda tx: connections.unsubscribe(tx, self._id, session_id))

    def sent_by_client(self, session_id: str, run_id: str) -> None:
        if self._socket:
            self._socket.sent_by_client(session_id, run_id)

    async def reach(self, session_id: str, seq: int) -> None:
        if self._socket:
            await self._socket.reach(session_id, seq)

    async def _change(self, change: Callable[[Transaction], None]) -> None:
        await change_access(self._store, change)
        for mirror in list(self._mirrors.get(self._id, ())):
            await mirror.catch_up()

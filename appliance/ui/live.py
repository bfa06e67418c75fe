"""The live client: sessions kept up to date over a WebSocket that is opened again whenever it fails."""

import contextlib
import enum
import functools
import math
import ssl
from collections.abc import AsyncIterator, Callable
from typing import Any, TypeVar

import attrs
import msgspec
import trio

from appliance.control.operations import Operation
from appliance.domain.errors import ApplianceError, NotFound, Unavailable
from appliance.domain.events import deletion_frame
from appliance.storage.tasks import open_services
from appliance.ui.address import Address, Locate
from appliance.ui.feed import Listeners, StateFeed, Unsubscribe
from appliance.ui.link import Link
from appliance.ui.operations import AsyncOperations, new_id, resendable, result_type
from appliance.ui.patience import DEFAULT_PATIENCE, Patience
from appliance.ui.reducer import Record, SessionView

T = TypeVar("T")


class ConnectionStatus(enum.StrEnum):
    CONNECTING = "connecting"
    # And every view has caught up.
    CONNECTED = "connected"
    RECONNECTING = "reconnecting"
    CLOSED = "closed"


@attrs.frozen
class Connection:
    status: ConnectionStatus
    # Why it is not connected.
    cause: str | None = None


class LiveClient(StateFeed, AsyncOperations):
    def __init__(
        self, address: Address, locate: Locate | None, patience: float, open_link: Callable[[Address], Link]
    ) -> None:
        super().__init__(self.read_session)
        self.address = address
        self.connection = Connection(ConnectionStatus.CONNECTING)
        self._locate = locate
        self._patience = patience
        self._open_link = open_link
        self._link = open_link(address)
        self._watchers = Listeners()

    def watch_connection(self, listener: Callable[[Connection], object]) -> Unsubscribe:
        """`listener` is called at once, and then whenever `connection` changes."""
        return self._watchers.add(listener, (self.connection,))

    async def call(self, operation: Operation[T], /, **fields: Any) -> T:
        given = resendable(operation, fields)
        result: T = msgspec.convert(await self._request(operation.name, lambda: given), result_type(operation))
        return result

    async def follow(self, session_id: str) -> SessionView:
        """The session's view, which is up to date from now on."""
        return await self._start_following(session_id, "session/subscribe", _subscription)

    async def new_session(self, workspace: str | None = None) -> SessionView:
        """An empty session, followed. Only the operator may give a host folder."""
        folder = {"cwd": workspace} if workspace else {}
        return await self._start_following(f"s-{new_id()}", "session/new", lambda view: {"sessionId": view.id} | folder)

    async def unfollow(self, session_id: str) -> None:
        if self.views.pop(session_id, None):
            # A subscription ends with its socket anyway.
            with contextlib.suppress(Unavailable):
                await self._link.call("session/unsubscribe", {"sessionId": session_id})

    async def _start_following(
        self, session_id: str, method: str, params: Callable[[SessionView], Record]
    ) -> SessionView:
        view = self.views.setdefault(session_id, SessionView(session_id))
        try:
            await self._request(method, lambda: params(view))
        except BaseException:
            if view.seq is None:
                self.views.pop(session_id, None)
            raise
        return view

    async def _request(self, method: str, params: Callable[[], Record]) -> Any:
        patience = Patience(self._patience)
        while True:
            try:
                if self.connection.status is not ConnectionStatus.CONNECTED:
                    raise Unavailable(self.connection.cause)
                return await self._link.call(method, params())
            except Unavailable as error:
                if self._failure:
                    raise self._failure from None
                await self._await_next_try(patience.pause_after(error))

    async def _await_next_try(self, pause: float) -> None:
        known = self.connection
        with trio.move_on_after(pause):
            await self.until(lambda: self.connection is not known)

    async def _stay_connected(self) -> None:
        patience = Patience(math.inf)
        while True:
            try:
                await self._link.run(
                    functools.partial(self._take, any_session=False), functools.partial(self._resume, patience)
                )
            except ApplianceError as error:
                # Only an appliance that has answered is worth waiting for.
                if not isinstance(error, Unavailable) or self.connection.status is ConnectionStatus.CONNECTING:
                    return self._close(error)
                self._show(ConnectionStatus.RECONNECTING, str(error))
                await self._find_again(patience, error)
                self._link = self._open_link(self.address)

    async def _find_again(self, patience: Patience, error: Unavailable) -> None:
        """Without an address from `locate`, the token is not sent to whatever has taken the old port."""
        while True:
            await trio.sleep(patience.pause_after(error))
            if address := self._locate() if self._locate else self.address:
                self.address = address
                return

    async def _resume(self, patience: Patience) -> None:
        for view in [view for view in self.views.values() if view.seq is not None]:
            try:
                await self._link.call("session/subscribe", _subscription(view))
            except NotFound:
                self._take([deletion_frame(view.id).data], any_session=False)
        patience.renew()
        self._show(ConnectionStatus.CONNECTED)

    def _close(self, error: ApplianceError) -> None:
        if self._failure is None:
            self._failure = error
            self._show(ConnectionStatus.CLOSED, str(error))

    def _show(self, status: ConnectionStatus, cause: str | None = None) -> None:
        if (connection := Connection(status, cause)) != self.connection:
            self.connection = connection
            self._watchers.tell(connection)
            self._changed.unpark_all()


@contextlib.asynccontextmanager
async def open_live_client(
    url: str,
    token: str,
    *,
    principal: str | None = None,
    tenant: str | None = None,
    locate: Locate | None = None,
    patience: float = DEFAULT_PATIENCE,
    stall_seconds: float = 15.0,
    tls: ssl.SSLContext | None = None,
) -> AsyncIterator[LiveClient]:
    """Connect, or raise why not. From then on it reconnects for ever, and a call waits `patience` seconds for that."""
    open_link = functools.partial(Link, tls=tls, stall_seconds=stall_seconds)
    client = LiveClient(Address(url, token, principal, tenant), locate, patience, open_link)
    try:
        async with open_services(client._stay_connected, client._complete_fragments):
            await client.until(lambda: client.connection.status is ConnectionStatus.CONNECTED)
            yield client
    finally:
        client._close(Unavailable("the client is closed"))


def _subscription(view: SessionView) -> Record:
    return {"sessionId": view.id} | ({} if view.seq is None else {"after": view.seq})

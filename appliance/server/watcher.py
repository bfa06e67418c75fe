"""Ends what is in flight when the server stops, a token is revoked, or an ACP connection is closed."""

import contextlib
import math
import time
from collections.abc import Iterator

import trio

from appliance.control.protocol import Unauthorized
from appliance.domain.errors import ApplianceError, Unavailable
from appliance.storage import connections, tokens
from appliance.storage.store import Store
from appliance.storage.tasks import Signal

GRACE_SECONDS = 2.0
_CHECK_INTERVAL = 0.05
_STOPPING = "the appliance is shutting down. It is safe to resend."


class Watch:
    """One request, stream or socket."""

    def __init__(self, token_id: str | None, connection_id: str | None) -> None:
        self.token_id = token_id
        self.connection_id = connection_id
        # Why it must end.
        self.reason: ApplianceError | None = None
        self.connection_version: int | None = None
        self.connection_changed = Signal()
        self._scopes: set[trio.CancelScope] = set()

    def end(self, reason: ApplianceError) -> None:
        if self.reason is None:
            self.reason = reason
            for scope in self._scopes:
                _wind_up(scope)

    @contextlib.contextmanager
    def scope(self, seconds: float = math.inf, *, durable: bool = False) -> Iterator[trio.CancelScope]:
        """A block that is left at the end. A durable one gets some grace, and outlives its client's disconnect."""
        with trio.move_on_after(seconds, shield=durable) as scope:
            if self.reason:
                _wind_up(scope)
            self._scopes.add(scope)
            try:
                yield scope
            finally:
                self._scopes.remove(scope)

    @contextlib.contextmanager
    def call(self, *, durable: bool = False) -> Iterator[None]:
        """A scope that raises the reason if it was cut short."""
        with self.scope(durable=durable) as scope:
            yield
        if scope.cancelled_caught and self.reason:
            raise type(self.reason)(*self.reason.args)


class Watcher:
    def __init__(self, store: Store) -> None:
        self.stopping = trio.Event()
        self._store = store
        self._watches: set[Watch] = set()

    @contextlib.contextmanager
    def watch(self, token_id: str | None, connection_id: str | None = None) -> Iterator[Watch]:
        watch = Watch(token_id, connection_id)
        if self.stopping.is_set():
            watch.end(Unavailable(_STOPPING))
        self._watches.add(watch)
        try:
            yield watch
        finally:
            self._watches.remove(watch)

    def stop(self) -> None:
        self.stopping.set()
        for watch in self._watches:
            watch.end(Unavailable(_STOPPING))

    async def run(self) -> None:
        """Two queries for all of the process's streams: soon after a hint, and at each of the store's polls."""
        woken = Signal()
        self._store.feed.on_elsewhere.add(woken)
        try:
            while True:
                await woken.wait()
                if await self._check_tokens() | await self._check_connections():
                    await trio.sleep(_CHECK_INTERVAL)
        finally:
            self._store.feed.on_elsewhere.remove(woken)

    async def _check_tokens(self) -> bool:
        if watches := {watch: watch.token_id for watch in self._watches if watch.token_id}:
            valid = await self._store.read(tokens.still_valid, list(set(watches.values())), time.time())
            for watch in (watch for watch, id in watches.items() if id not in valid):
                watch.end(Unauthorized("the token was revoked or has expired"))
        return bool(watches)

    async def _check_connections(self) -> bool:
        if watches := {watch: watch.connection_id for watch in self._watches if watch.connection_id}:
            versions = await self._store.read(connections.versions, list(set(watches.values())), time.time())
            for watch, id in watches.items():
                if id not in versions:
                    watch.end(Unauthorized("the connection was closed or has expired: call `initialize` again"))
                elif watch.connection_version != versions[id]:
                    watch.connection_version = versions[id]
                    watch.connection_changed.set()
        return bool(watches)


def _wind_up(scope: trio.CancelScope) -> None:
    scope.deadline = trio.current_time() + (GRACE_SECONDS if scope.shield else 0)

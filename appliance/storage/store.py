"""Storage as Trio sees it: `write` an operation, `read` with a query, and a feed of what happened."""

import contextlib
import math
import random
from collections.abc import AsyncIterator, Callable
from typing import Concatenate, ParamSpec, TypeVar

import trio

from appliance.domain.errors import Unavailable
from appliance.domain.logs import log
from appliance.storage.committer import Committer
from appliance.storage.database import Access, Connection, Contended, Database, Gone, Locked, database_for
from appliance.storage.feed import Feed
from appliance.storage.rows import RunRow
from appliance.storage.tasks import Signal, open_services
from appliance.storage.transaction import Transaction
from appliance.storage.writes import Outcomes, Point, Write

T = TypeVar("T")
P = ParamSpec("P")

# How long a caller's operation is retried before it is told that the database is unavailable.
PATIENCE = 30.0
POLL_INTERVAL = 1.0
_HINT_INTERVAL = 0.02
_TOOL_WATCH_INTERVAL = 0.025
_READERS = 4


class Store:
    def __init__(self, database: Database, receivers: tuple[str, ...]) -> None:
        self.database = database
        self.feed = Feed()
        self.feed.relay.enabled = database.remote
        self._outcomes = Outcomes(self.feed)
        self._journal = Committer(database, receivers, self._outcomes)
        self._tools = self._journal.for_tools
        self._tools_in_flight = 0
        self._tool_submitted = Signal()
        self._readers = trio.CapacityLimiter(_READERS)
        self._outage: str | None = None

    async def write(self, write: Write[T], patience: float = PATIENCE) -> T:
        """Commit an operation. It is sent again if its fate is unknown, so it must be idempotent."""
        # An intent with no other to share a commit goes straight to its tool's thread, which saves a hand-over.
        committer = self._tools if write.then and self._tools_in_flight == 1 else self._journal
        backoff = None
        while True:
            try:
                value = await committer.submit(write)
            except Unavailable as error:
                if write.tool or isinstance(error, Gone):
                    raise
                # It may have committed.
                write.view = None
                backoff = backoff or _Backoff(patience)
                await self._pause(backoff, error)
            else:
                if self._outage:
                    self._outage = None
                    log.info("the database is back")
                return value

    async def change_each(self, point: Point, changes: list[tuple[int, Callable[[Transaction, RunRow], None]]]) -> None:
        """Apply changes to the runs with these keys, in shared commits. Any that must wait is left out."""

        async def apply(key: int, change: Callable[[Transaction, RunRow], None]) -> None:
            with contextlib.suppress(Unavailable):
                await self.write(Write(point, lambda tx: change(tx, tx.run(key)), key), patience=POLL_INTERVAL)

        async with trio.open_nursery() as nursery:
            for key, change in changes:
                nursery.start_soon(apply, key, change)

    async def transact(self, write: Write[T]) -> T:
        """Commit an operation, and then the tool that its `then` gives it. The tool is tried once."""
        self._tools_in_flight += 1
        self._tools.staff_for(self._tools_in_flight)
        self._tool_submitted.set()
        try:
            return await self.write(write, math.inf)
        finally:
            self._tools_in_flight -= 1

    async def read(self, query: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        def on_thread() -> T:
            with self.database.connect(Access.READ) as connection:
                return query(connection, *args, **kwargs)

        backoff = _Backoff(PATIENCE)
        while True:
            try:
                return await trio.to_thread.run_sync(on_thread, limiter=self._readers, abandon_on_cancel=True)
            except Unavailable as error:
                await self._pause(backoff, error)

    async def _pause(self, backoff: "_Backoff", error: Unavailable) -> None:
        if not isinstance(error, Contended) and not self._outage:
            self._outage = str(error)
            log.warning("the database is unavailable; retrying", cause=self._outage)
        if trio.current_time() > backoff.deadline:
            raise Unavailable(f"{error}. Try again later: it is safe to resend.") from None
        backoff.delay = min(backoff.delay * 2, 0.05 if isinstance(error, Locked) else 0.5)
        await trio.sleep(backoff.delay * random.uniform(0.5, 1))

    async def _watch_tools(self) -> None:
        while True:
            if not self._tools_in_flight:
                # A tool may still be running for a run that was cancelled.
                with trio.move_on_after(POLL_INTERVAL):
                    await self._tool_submitted.wait()
            await trio.sleep(_TOOL_WATCH_INTERVAL)
            self._outcomes.deliver()
            self._tools.staff_for(self._tools_in_flight)
            await self._tools.abandon_overdue_tools()

    async def _announce(self) -> None:
        """Coalesced, and after the commit: a notifying commit takes a lock on the whole cluster."""
        while True:
            await self.feed.to_announce.wait()
            with contextlib.suppress(Unavailable):
                await trio.to_thread.run_sync(self.database.announce, self._announcements(), abandon_on_cancel=True)
            await trio.sleep(_HINT_INTERVAL)

    def _announcements(self) -> list[str]:
        hint, self.feed.unannounced = self.feed.unannounced, False
        return self.feed.relay.take_payloads() + [""] * hint

    async def _poll(self) -> None:
        """Look for what other processes did: soon after a hint, and slowly without one."""
        while True:
            with trio.move_on_after(POLL_INTERVAL):
                await self.feed.hinted.wait()
            await self.feed.catch_up(self.read)
            await trio.sleep(_HINT_INTERVAL)

    async def _listen(self) -> None:
        await self.database.listen(self.feed.hear)

    def _close(self) -> None:
        committers = {self._journal, self._tools}
        for committer in committers:
            committer.stop()
        for committer in committers:
            committer.join(timeout=1)
        # A process that commits and leaves at once should not make the others wait for their poll.
        if self.feed.unannounced and not self._outage:
            with contextlib.suppress(Unavailable):
                self.database.announce([""])
        self.database.close()


class _Backoff:
    def __init__(self, patience: float) -> None:
        self.deadline = trio.current_time() + patience
        self.delay = 0.001


@contextlib.asynccontextmanager
async def open_store(url: str, receivers: tuple[str, ...] = ()) -> AsyncIterator[Store]:
    database = database_for(url)
    store = Store(database, receivers)
    try:
        await trio.to_thread.run_sync(database.prepare, abandon_on_cancel=True)
        services = [store._watch_tools, store._poll, store._listen, store.feed.keep_pace]
        if database.remote:
            services.append(store._announce)
        async with open_services(*services):
            yield store
    finally:
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(store._close)


def migrate(database: str) -> tuple[int, int]:
    """Create or upgrade the schema. Returns its version before and after."""
    with contextlib.closing(database_for(database)) as opened:
        return opened.migrate()

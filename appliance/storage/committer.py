"""Group commit.

Whatever is waiting when the previous commit ends goes out as one transaction, with no timer, and each
caller resumes only after that commit. A write that fails, fails alone: if it left anything behind, the
batch is rolled back and replayed without it.

A write may bring a transactional tool. Tools run first, before any session is locked, so that a slow
one holds up no cancel or takeover; if the write is then refused, the tool's work is rolled back with it.
"""

import contextlib
import queue
import threading
import time
from collections import deque
from typing import Any, TypeVar

import attrs
import trio

from appliance.domain.errors import ApplianceError, Unavailable
from appliance.storage.database import Access, Connection, Contended, Database, Locked, ToolFailed
from appliance.storage.transaction import Transaction
from appliance.storage.writes import Batch, Outcomes, Write

T = TypeVar("T")

MAX_BATCH = 256
# Tools that have not started by then wait for the next batch, so that renewals and cancels get through.
_TOOL_SECONDS_PER_BATCH = 0.05


class ToolTimedOut(Exception):
    """A transactional tool passed its time limit, and its writes were undone."""


def commit(connection: Connection, batch: Batch) -> None:
    """The one place where writes become durable. Fault tests wrap it."""
    connection.commit()


class _Abandoned(BaseException):
    """This thread's tool overran, and another thread has taken its place."""


def _locked() -> threading.Lock:
    lock = threading.Lock()
    lock.acquire()
    return lock


@attrs.frozen
class _RunningTool:
    deadline: float
    connection: Connection
    unfinished: list[Batch]
    thread: threading.Thread
    # Held until the watchdog is done with the connection.
    revoked: threading.Lock = attrs.Factory(_locked)


class Committer:
    """Threads that commit writes: one that batches the journal's, or several that each take one tool."""

    def __init__(
        self, database: Database, receivers: tuple[str, ...], outcomes: Outcomes, access: Access = Access.WRITE
    ) -> None:
        self._database = database
        self._receivers = receivers
        self._outcomes = outcomes
        self._access = access
        shared = access is Access.WRITE
        self._batch_size = MAX_BATCH if shared else 1
        self._most_threads = 1 if shared else database.tool_connections
        self._threads: list[threading.Thread] = []
        self._queue = queue.SimpleQueue[Write[Any] | None]()
        self._running_tools: dict[Write[Any], _RunningTool] = {}
        # Where writes with tools go: with a single writer, here too.
        self.for_tools = self
        if shared and database.tool_connections:
            self.for_tools = Committer(database, receivers, outcomes, Access.TOOL)

    # On the Trio thread

    async def submit(self, write: Write[T]) -> T:
        await trio.lowlevel.checkpoint_if_cancelled()
        write.task = trio.lowlevel.current_task()
        if not self._threads:
            self._start_thread([])
        self._queue.put(write)
        return await write.outcome()

    def staff_for(self, tools: int) -> None:
        """`tools` are those that a task is waiting for."""
        if len(self._threads) < self._most_threads:
            unattended = sum(write.task is None for write in self._running_tools.copy())
            if len(self._threads) < tools + unattended:
                self._start_thread([])

    async def abandon_overdue_tools(self) -> None:
        """A thread cannot be killed, so take its transaction away and put a new thread in its place."""
        for write, running in self._running_tools.copy().items():
            if running.deadline < time.monotonic() and self._running_tools.pop(write, None) is not None:
                with trio.CancelScope(shield=True):
                    await trio.to_thread.run_sync(running.connection.revoke)
                running.revoked.release()
                self._outcomes.fail([write], ToolTimedOut())
                backlog = [[other for other in batch if other is not write] for batch in running.unfinished]
                self._threads.remove(running.thread)
                self._start_thread([batch for batch in backlog if batch])

    def stop(self) -> None:
        self._queue.put(None)

    def join(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))

    def _start_thread(self, backlog: list[Batch]) -> None:
        thread = threading.Thread(target=self._work, args=[deque(backlog)], name="committer", daemon=True)
        self._threads.append(thread)
        thread.start()

    # On the committer's threads

    def _work(self, backlog: deque[Batch]) -> None:
        with contextlib.suppress(_Abandoned, trio.RunFinishedError):
            while backlog or self._take(backlog, wait=True):
                try:
                    with self._database.connect(self._access) as connection:
                        while self._settle(connection, backlog) and self._take(backlog, wait=False):
                            pass
                except trio.RunFinishedError:
                    raise
                except Exception as error:
                    # There is no connection to be had.
                    while backlog:
                        self._outcomes.fail(backlog.popleft(), error)

    def _take(self, backlog: deque[Batch], *, wait: bool) -> bool:
        """Make sure of a batch in the backlog, unless there is none to be had or it is time to stop."""
        if backlog:
            return True
        batch: Batch = []
        with contextlib.suppress(queue.Empty):
            while len(batch) < self._batch_size:
                if (write := self._queue.get(wait and not batch)) is None:
                    self._queue.put(None)
                    break
                batch.append(write)
        if batch:
            backlog.append(batch)
        return bool(batch)

    def _settle(self, connection: Connection, backlog: deque[Batch]) -> bool:
        """Commit the next batch, fail it, or put parts of it back. Returns whether it committed."""
        batch = backlog.popleft()
        begun = False
        try:
            connection.begin()
            begun = True
            committed = self._transact(connection, batch, backlog)
        except Exception as error:
            outage = isinstance(error, Unavailable) and not (begun and isinstance(error, Contended))
            if len(batch) > 1 and not outage:
                # Nobody knows whose fault it was.
                backlog.extendleft([write] for write in reversed(batch))
            elif batch and batch[0].tool and not isinstance(error, ApplianceError):
                # A deferred constraint on the tool's own table, for one.
                self._outcomes.fail(batch, _caused_by(ToolFailed(), error))
            else:
                self._outcomes.fail(batch, error)
            return False
        if committed is not None:
            self._pass_on(batch, committed, backlog)
        elif batch:
            backlog.appendleft(batch)
        return committed is not None

    def _transact(self, connection: Connection, batch: Batch, backlog: deque[Batch]) -> Transaction | None:
        """Writes that are dealt with leave `batch`. Returns None if the rest must be replayed."""
        if not self._run_tools(connection, batch, backlog):
            return None
        if self._access is Access.TOOL:
            connection.next_tool_timeout = batch[0].tool_timeout if batch[0].then or not self._queue.empty() else None
        if self._database.remote and len(batch) == 1 and batch[0].trust_view and (view := batch[0].view):
            try:
                tx = Transaction(connection, self._receivers)
                tx.assume(*view)
                return self._apply(tx, batch)
            except Contended:
                batch[0].trust_view = False
                connection.start_over()
        tx = Transaction(connection, self._receivers)
        keys = [write.run for write in batch if write.run and not write.view]
        if views := [write.view for write in batch if write.view]:
            keys += tx.reuse(views)
        if keys:
            tx.lock_runs(keys)
        if names := [write.run_name for write in batch if write.run_name]:
            tx.look_up(names, [write.session_name for write in batch if write.session_name])
        return self._apply(tx, batch)

    def _run_tools(self, connection: Connection, batch: Batch, backlog: deque[Batch]) -> bool:
        """Returns whether the transaction is still good."""
        started = time.monotonic()
        for count, write in enumerate([write for write in batch if write.tool]):
            if count and time.monotonic() - started > _TOOL_SECONDS_PER_BATCH:
                batch.remove(write)
                self._queue.put(write)
                continue
            try:
                self._run_tool(connection, write, [batch, *backlog])
            except ToolFailed as error:
                batch.remove(write)
                self._outcomes.fail([write], error)
                if not (batch and connection.in_transaction):
                    return False
        return True

    def _run_tool(self, connection: Connection, write: Write[Any], unfinished: list[Batch]) -> None:
        abandoned = False

        def watched(driver: Any) -> None:
            nonlocal abandoned
            assert write.tool is not None
            deadline = time.monotonic() + write.tool_timeout
            running = _RunningTool(deadline, connection, unfinished, threading.current_thread())
            self._running_tools[write] = running
            try:
                write.tool(driver)
            finally:
                # Whoever takes the entry, we or the watchdog, decides the outcome.
                if abandoned := not self._running_tools.pop(write, None):
                    running.revoked.acquire()

        try:
            connection.run_tool(watched, write.tool_timeout)
        finally:
            if abandoned:
                raise _Abandoned

    def _apply(self, tx: Transaction, batch: Batch) -> Transaction | None:
        for write in batch:
            writes_before, write.error = tx.writes, None
            try:
                write.value = tx.perform(write.apply)
            except ApplianceError as error:
                if isinstance(error, Unavailable) and not isinstance(error, Locked):
                    raise
                if tx.writes == writes_before and not write.tool:
                    write.error = error
                    continue
                batch.remove(write)
                self._outcomes.fail([write], error)
                return None
        tx.flush()
        if self._access is Access.WRITE:
            # A commit needs no GIL, so this is the time for Trio to take up the previous batch.
            self._outcomes.wake()
        commit(tx.connection, batch)
        return tx

    def _pass_on(self, batch: Batch, committed: Transaction, backlog: deque[Batch]) -> None:
        finished: Batch = []
        following: Batch = []
        for write in batch:
            then, write.then = write.then, None
            if then and write.error is None:
                then(write)
            (following if then and write.tool and write.task else finished).append(write)
        more_coming = (bool(following) and not finished) or not self._queue.empty()
        self._outcomes.add(finished, committed, more_coming=more_coming)
        for write in following:
            if self._access is Access.TOOL:
                backlog.append([write])
            else:
                self.for_tools._queue.put(write)


def _caused_by(error: Exception, cause: BaseException) -> Exception:
    error.__cause__ = cause
    return error

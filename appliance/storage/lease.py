"""A worker's hold on a run. Every write through it checks the fence, under the session's lock.

Commits are numbered. If the reply to one is lost, it is sent again, and the row says whether it applied.
"""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import trio

from appliance.domain.errors import ApplianceError
from appliance.domain.events import Event, Kind
from appliance.domain.runs import Status
from appliance.storage import journal
from appliance.storage.claims import Claim
from appliance.storage.rows import RunRow
from appliance.storage.store import Store
from appliance.storage.transaction import Transaction, View
from appliance.storage.writes import Point, Write

Change = Event | Callable[[Transaction, RunRow], None]


class FencedOut(ApplianceError):
    """The run was cancelled or taken over. Its former worker may write nothing more."""


class AlreadyCommitted(ApplianceError):
    """An earlier try at this step committed after all."""


class Lease:
    def __init__(self, store: Store, claim: Claim) -> None:
        self.store = store
        # As of this lease's latest commit.
        self.run = claim.run
        self.session = claim.session
        self.fence = claim.fence
        # The interruptions that the worker has read about, and those that it has heard of.
        self._read = self._heard = claim.interruptions
        # Around all that the worker does on one reading of the journal. It is cancelled only while
        # `interruptible` is set, which is never during a commit.
        self.reading = trio.CancelScope()
        self.interruptible = False
        self._mail_read = claim.mail
        self._history = claim.history
        self._step = claim.run.step
        # Nobody else has written to the session between two of our commits.
        self._alone = True
        self._staged: list[Change] = []
        self._counted_until = time.monotonic()
        # The turn at which a provider's overflow last forced a compaction. It outlasts rereading the journal.
        self.overflowed_at: int | None = None

    @property
    def stale(self) -> bool:
        """The run was revised or answered since the worker read its history."""
        return self._heard > self._read

    @property
    def has_mail(self) -> bool:
        return self.run.mail > self._mail_read

    @property
    def seconds(self) -> float:
        """The run's active time."""
        return self.run.seconds + time.monotonic() - self._counted_until

    def hear_of(self, interruptions: int) -> None:
        self._heard = max(self._heard, interruptions)
        if self.interruptible and self.stale:
            self.reading.cancel()

    async def history(self) -> list[journal.Entry]:
        if self._history is not None:
            history, self._history = self._history, None
            return history
        await self.flush()
        self._read, self._mail_read = self._heard, self.run.mail
        return await self.store.read(journal.history, self.session, self.run)

    def stage(self, *changes: Change) -> None:
        """Add changes to the next commit."""
        self._staged += changes

    async def flush(self) -> None:
        if self._staged:
            await self.commit(Point.REPLY)

    async def commit(
        self, point: Point, *changes: Change, unless_stale: bool = False, unless_mail: bool = False
    ) -> bool:
        """Returns False if `changes` were left out because the lease was stale, or had mail."""
        write = self._next_step(point, changes, unless_stale, unless_mail)
        await self.store.write(write, math.inf)
        self._adopt(write)
        return self._applied()

    async def transact(self, intent: Sequence[Change], tool: Callable[[Any], Sequence[Change]], timeout: float) -> bool:
        """Commit an intent, unless stale. Then commit a tool's writes with the changes that it returns.

        After Unavailable or AlreadyCommitted, `refresh` and read the journal to learn what happened.
        """
        changes: Sequence[Change] = ()
        elapsed = 0.0
        step = self._step + 2

        def run_tool(driver: Any) -> None:
            nonlocal changes, elapsed
            changes = tool(driver)
            elapsed += self._take_elapsed()

        def apply(tx: Transaction) -> View:
            run = self._owned(tx)
            if run.step >= step:
                raise AlreadyCommitted
            _apply(tx, run, step, elapsed, changes)
            return run, tx.session_of(run)

        def after_intent(write: Write[View]) -> None:
            run = write.value[0]
            if run.superseded_step != step - 1 and run.status is Status.RUNNING:
                self._adopt(write)
                write.point, write.apply, write.view, write.tool = Point.TRANSACTION, apply, write.value, run_tool

        write = self._next_step(Point.INTENT, intent, unless_stale=True)
        write.then, write.tool_timeout = after_intent, timeout
        await self.store.transact(write)
        self._adopt(write)
        return self._applied() and write.tool is not None

    async def refresh(self) -> None:
        """Settle a step in doubt: afterwards it has either committed or never will."""
        await self.commit(Point.UPKEEP, _confirm_owner)

    async def abandon(self, ending: Change) -> None:
        """End the run after a crash that left the staged changes, and even the last step, in doubt."""
        write = Write(Point.FINISH, lambda tx: apply_change(tx, self._owned(tx), ending), self.run.key)
        await self.store.write(write, math.inf)

    def _owned(self, tx: Transaction) -> RunRow:
        run = tx.run(self.run.key)
        if run.fence != self.fence or run.status is not Status.RUNNING:
            raise FencedOut
        return run

    def _next_step(
        self, point: Point, changes: Sequence[Change], unless_stale: bool, unless_mail: bool = False
    ) -> Write[View]:
        staged, self._staged = self._staged, []
        step, read, elapsed = self._step + 1, self._read, self._take_elapsed()
        mail = self._mail_read

        def apply(tx: Transaction) -> View:
            run = self._owned(tx)
            if run.step < step:
                _apply(tx, run, step, elapsed, staged)
                if (unless_stale and run.interruptions != read) or (unless_mail and run.mail != mail):
                    run.superseded_step = step
                else:
                    for change in changes:
                        apply_change(tx, run, change)
            return run, tx.session_of(run)

        return Write(point, apply, self.run.key, None, None, (self.run, self.session), self._alone)

    def _adopt(self, write: Write[View]) -> None:
        self.run, self.session = write.value
        self._step += 1
        self._alone, self._history = write.trust_view, None

    def _applied(self) -> bool:
        self._heard = max(self._heard, self.run.interruptions)
        return self.run.superseded_step != self._step

    def _take_elapsed(self) -> float:
        since, self._counted_until = self._counted_until, time.monotonic()
        return self._counted_until - since


def _apply(tx: Transaction, run: RunRow, step: int, elapsed: float, changes: Sequence[Change]) -> None:
    run.step = step
    run.seconds += elapsed
    tx.touch(run)
    for change in changes:
        apply_change(tx, run, change)


def apply_change(tx: Transaction, run: RunRow, change: Change) -> None:
    if isinstance(change, Event):
        tx.emit(run, change)
    else:
        change(tx, run)


def _confirm_owner(tx: Transaction, run: RunRow) -> None:
    # An event, so that the step in doubt finds its seq taken if it arrives later.
    tx.emit(run, Event(Kind.TASK_UPDATED, 0, {"runs": {run.id: {"status": run.status}}}))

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
from appliance.storage.committer import Point, Write
from appliance.storage.rows import RunRow, SessionRow
from appliance.storage.store import Store
from appliance.storage.transaction import Transaction, View

Change = Event | Callable[[Transaction, RunRow], None]

# Providers time out long before this, and a deadline is not free.
_FAR_OFF = 3 * 3600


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
        self._interruptible = trio.CancelScope()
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
    def seconds(self) -> float:
        """The run's active time."""
        return self.run.seconds + time.monotonic() - self._counted_until

    def hear_of(self, interruptions: int) -> None:
        self._heard = max(self._heard, interruptions)
        if self.stale:
            self._interruptible.cancel()

    def until_interrupted(self, seconds: float = math.inf) -> trio.CancelScope:
        """A scope for what may be given up once the lease is stale. Never put a commit in it."""
        self._interruptible = trio.CancelScope()
        if seconds < _FAR_OFF:
            self._interruptible.relative_deadline = max(0, seconds)
        if self.stale:
            self._interruptible.cancel()
        return self._interruptible

    async def history(self) -> list[journal.Entry]:
        if self._history is not None:
            history, self._history = self._history, None
            return history
        await self.flush()
        self._read = self._heard
        return await self.store.read(journal.history, self.session, self.run)

    def stage(self, *changes: Change) -> None:
        """Add changes to the next commit."""
        self._staged += changes

    async def flush(self) -> None:
        if self._staged:
            await self.commit(Point.REPLY)

    async def commit(self, point: Point, *changes: Change, unless_stale: bool = False) -> bool:
        """Returns False if `changes` were left out because the lease was stale."""
        staged, self._staged = self._staged, []
        step, read, elapsed = self._step + 1, self._read, self._take_elapsed()

        def apply(tx: Transaction) -> View:
            run = self._owned(tx)
            if run.step < step:
                _apply(tx, run, step, elapsed, staged)
                if unless_stale and run.interruptions != read:
                    run.superseded_step = step
                else:
                    for change in changes:
                        apply_change(tx, run, change)
            return run, tx.session_of(run)

        write = Write(point, apply, self.run.key, view=(self.run, self.session), trust_view=self._alone)
        self._adopt(step, write, *await self.store.write(write, math.inf))
        return self.run.superseded_step != step

    async def transact(self, tool: Callable[[Any], Sequence[Change]], timeout: float) -> None:
        """Commit a tool's writes and the changes that it returns, together or not at all.

        After Unavailable or AlreadyCommitted, `refresh` and read the journal to learn what happened.
        """
        step = self._step + 1
        changes: Sequence[Change] = ()
        elapsed = 0.0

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

        write = Write(Point.TRANSACTION, apply, self.run.key, tool=run_tool, tool_timeout=timeout)
        write.view, write.trust_view = (self.run, self.session), self._alone
        self._adopt(step, write, *await self.store.transact(write))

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

    def _adopt(self, step: int, write: Write[View], run: RunRow, session: SessionRow) -> None:
        self._alone = write.trust_view
        self._step, self.run, self.session, self._history = step, run, session, None
        if run.interruptions > self._heard:
            self.hear_of(run.interruptions)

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

"""A write on its way to a committer thread, and its outcome on the way back to Trio."""

import enum
from collections import deque
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import attrs
import trio

from appliance.storage.feed import Feed
from appliance.storage.transaction import Transaction, View

T = TypeVar("T")

# Outcomes that may pile up before Trio is woken for them.
_LAZY_OUTCOMES = 16


class Point(enum.StrEnum):
    """The commit points: every write is one of these."""

    ENQUEUE = "enqueue"
    CLAIM = "claim"
    RESERVE = "reserve"
    REPLY = "reply"
    INTENT = "intent"
    TRANSACTION = "transaction"
    RECEIPT = "receipt"
    TEAM = "team"
    MEMORY = "memory"
    PARK = "park"
    ANSWER = "answer"
    FINISH = "finish"
    CANCEL = "cancel"
    REVISE = "revise"
    RETRY = "retry"
    REQUEUE = "requeue"
    REWIND = "rewind"
    COMPACT = "compact"
    DISPATCH = "dispatch"
    DELIVERED = "delivered"
    METER = "meter"
    UPKEEP = "upkeep"


@attrs.define(eq=False)
class Write(Generic[T]):
    point: Point
    apply: Callable[[Transaction], T]
    # Rows to load in bulk with the rest of the batch: a run's key, or names to look up.
    run: int | None = None
    run_name: str | None = None
    session_name: str | None = None
    # The writer's last view of its rows, which saves loading them.
    view: View | None = None
    # Whether to bet a round trip on the view being current. Cleared when that bet is lost.
    trust_view: bool = False
    tool: Callable[[Any], None] | None = None
    tool_timeout: float = 0.0
    # Called on the committer's thread after the commit. If it gives the write a tool, the write goes
    # round again without waking its task.
    then: "Callable[[Write[T]], None] | None" = None

    task: trio.lowlevel.Task | None = None
    value: Any = None
    error: BaseException | None = None

    async def outcome(self) -> T:
        """If cancelled, the write may still commit."""
        await trio.lowlevel.wait_task_rescheduled(self._abort)
        if self.error is not None:
            raise self.error
        return self.value  # type: ignore[no-any-return]

    def _abort(self, _: object) -> trio.lowlevel.Abort:
        self.task = None
        return trio.lowlevel.Abort.SUCCEEDED


Batch = list[Write[Any]]


class Outcomes:
    """Hands finished writes to Trio. A wake-up costs more than a write, so one serves many."""

    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self._token = trio.lowlevel.current_trio_token()
        self._finished = deque[tuple[Batch, Transaction | None]]()
        self._waking = False

    def add(self, writes: Batch, committed: Transaction | None, *, more_coming: bool = False) -> None:
        """From any thread. With `more_coming`, a later outcome wakes Trio, or else the tools' watchdog delivers."""
        self._finished.append((writes, committed))
        if not (more_coming and len(self._finished) < _LAZY_OUTCOMES and not self._feed.is_followed):
            self.wake()

    def wake(self) -> None:
        if self._finished and not self._waking:
            self._waking = True
            self._token.run_sync_soon(self.deliver)

    def fail(self, writes: Batch, error: BaseException) -> None:
        for write in writes:
            write.error = error
        self.add(writes, None)

    def deliver(self) -> None:
        self._waking = False
        while self._finished:
            writes, committed = self._finished.popleft()
            for write in writes:
                if write.task is not None:
                    trio.lowlevel.reschedule(write.task)
            if committed is not None:
                self._feed.publish(committed)

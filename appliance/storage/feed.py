"""Wakes this process's tasks for what was committed.

Everything here is a hint. Commits of this process arrive at once, with their content; those of others
are found by `catch_up`. A listener that misses something reads the database.
"""

import contextlib
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from appliance.domain.events import DRAFT, Frame, event_frame, live_frame
from appliance.domain.runs import RunState
from appliance.storage.database import Connection
from appliance.storage.rows import RunRow
from appliance.storage.tasks import Signal
from appliance.storage.transaction import Transaction

_FOLLOWER_BUFFER_CHARACTERS = 1_000_000
_OUTPUT_KEPT = 32_000
_REMEMBERED_RUNS = 10_000


class Follower:
    """The frames of one session that a client has not taken yet."""

    def __init__(self, woken: Signal) -> None:
        self.woken = woken
        # The highest seq known to be committed.
        self.head = 0
        # Drafts were dropped, so the client needs them whole again.
        self.overflowed = False
        self._frames: list[Frame] = []
        self._size = 0

    def offer(self, frame: Frame) -> None:
        if frame.seq:
            self.head = max(self.head, frame.seq)
        self._size += len(frame.json)
        if self._size > _FOLLOWER_BUFFER_CHARACTERS:
            self._frames.clear()
            self.overflowed = True
        else:
            self._frames.append(frame)
        self.woken.set()

    def take(self) -> list[Frame]:
        frames, self._frames, self._size, self.overflowed = self._frames, [], 0, False
        return frames


class Draft:
    """The text of a provider attempt so far, or the latest output of a tool call."""

    def __init__(self, feed: "Feed", run: RunRow, action_id: str | None = None) -> None:
        self._feed = feed
        self._run = run
        self._action_id = action_id
        self._pieces: list[str] = []
        self._start = self.length = 0

    def __enter__(self) -> "Draft":
        self._feed._drafts.setdefault(self._run.session, []).append(self)
        return self

    def __exit__(self, *_: object) -> None:
        drafts = self._feed._drafts[self._run.session]
        drafts.remove(self)
        if not drafts:
            del self._feed._drafts[self._run.session]

    def add(self, text: str) -> None:
        if self._feed.follows(self._run.session):
            self._feed.show(self._run.session, self._frame(self.length, text))
        self._pieces.append(text)
        self.length += len(text)
        if self._action_id and self.length - self._start > 2 * _OUTPUT_KEPT:
            self._pieces, self._start = ["".join(self._pieces)[-_OUTPUT_KEPT:]], self.length - _OUTPUT_KEPT

    def so_far(self) -> Frame:
        return self._frame(self._start, "".join(self._pieces))

    def _frame(self, offset: int, text: str) -> Frame:
        run = self._run
        source = {"tool_call": self._action_id} if self._action_id else {"attempt": run.usage.calls + 1}
        return live_frame(DRAFT, run.session_id, run.id, **source, offset=offset, text=text)


class Waiter:
    """Waits for a run to end or park. `state` is None if the database must be asked."""

    def __init__(self) -> None:
        self.woken = Signal()
        self.state: RunState | None = None


class Feed:
    def __init__(self) -> None:
        self.committed = Signal()
        self.hinted = Signal()
        # Signals to set when runs become ready, deliveries become due, or other processes may have acted.
        self.on_ready: set[Signal] = set()
        self.on_deliverable: set[Signal] = set()
        self.on_elsewhere: set[Signal] = set()
        self.on_commit: set[Signal] = set()
        self.on_interrupt: set[Callable[[RunRow], None]] = set()
        # The owners of runs that were enqueued here and cannot have settled unheard, by run name.
        self.unsettled: dict[str, str] = {}
        self._followers: dict[int, set[Follower]] = {}
        self._waiters: dict[str, set[Waiter]] = {}
        self._drafts: dict[int, list[Draft]] = {}

    @property
    def is_followed(self) -> bool:
        return bool(self._followers)

    def follow(self, session: int, woken: Signal) -> contextlib.AbstractContextManager[Follower]:
        return _listed(self._followers, session, Follower(woken))

    def follows(self, session: int) -> bool:
        return session in self._followers

    def show(self, session: int, frame: Frame) -> None:
        for follower in self._followers.get(session, ()):
            follower.offer(frame)

    def watch(self, run_name: str) -> contextlib.AbstractContextManager[Waiter]:
        return _listed(self._waiters, run_name, Waiter())

    def drafts(self, session: int) -> list[Frame]:
        return [draft.so_far() for draft in self._drafts.get(session, ()) if draft.length]

    def publish(self, tx: Transaction) -> None:
        news = tx.news
        if news.events:
            _set([self.committed, *self.on_commit])
        if self._followers:
            for session, seq, run_key, at, _, kind, patch in news.events:
                if session in self._followers:
                    run = tx.runs[run_key]
                    self.show(session, event_frame(run.session_id, seq, run.id, kind, at, patch))
        if len(self.unsettled) < _REMEMBERED_RUNS:
            for run in news.enqueued:
                self.unsettled[run.name] = run.principal
        for name, state in news.settled.items():
            self.unsettled.pop(name, None)
            self._wake_waiters(name, state)
        for run in news.interrupted:
            for interrupt in self.on_interrupt:
                interrupt(run)
        if news.ready:
            _set(self.on_ready)
        if news.deliverable:
            _set(self.on_deliverable)

    async def catch_up(self, read: Callable[..., Awaitable[Any]]) -> None:
        self.unsettled.clear()
        _set(self.on_elsewhere)
        if not (self._followers or self._waiters):
            return
        heads, settled = await read(_progress, list(self._followers), list(self._waiters))
        for session, seq in heads:
            for follower in self._followers.get(session, ()):
                if seq > follower.head:
                    follower.head = seq
                    follower.woken.set()
        for (name,) in settled:
            self._wake_waiters(name, None)

    def _wake_waiters(self, name: str, state: RunState | None) -> None:
        for waiter in self._waiters.get(name, ()):
            waiter.state = state
            waiter.woken.set()


def _progress(connection: Connection, sessions: list[int], runs: list[str]) -> tuple[list[Any], list[Any]]:
    heads = "select key, seq from lingxi.sessions where key in (?*)"
    settled = "select name from lingxi.runs where name in (?*) and status not in ('queued', 'running')"
    return connection.query(heads, sessions) if sessions else [], connection.query(settled, runs) if runs else []


def _set(signals: Any) -> None:
    for signal in signals:
        signal.set()


@contextlib.contextmanager
def _listed(lists: dict[Any, set[Any]], key: object, listener: Any) -> Iterator[Any]:
    lists.setdefault(key, set()).add(listener)
    try:
        yield listener
    finally:
        lists[key].remove(listener)
        if not lists[key]:
            del lists[key]

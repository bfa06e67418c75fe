"""Wakes this process's tasks for what was committed.

Everything here is a hint. Commits of this process arrive at once, with their content; those of others
are found by `catch_up`. A listener that misses something reads the database.
"""

import contextlib
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

import trio

from appliance.domain.events import DRAFT, Frame, event_frame, live_frame
from appliance.domain.runs import RunState
from appliance.storage.database import Connection
from appliance.storage.journal import replay
from appliance.storage.relay import Relay
from appliance.storage.rows import DELETED, RunRow, SessionRow
from appliance.storage.tasks import Signal
from appliance.storage.transaction import Transaction

_FOLLOWER_BUFFER_CHARACTERS = 1_000_000
_CROWD = 10
_SECONDS_PER_FOLLOWER = 0.0001
_LONGEST_PAUSE = 0.1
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
        self.deleted = False
        self._frames: list[Frame] = []
        self._size = 0

    def offer(self, frames: list[Frame], size: int, head: int) -> None:
        self.head = max(self.head, head)
        self._size += size
        if self._size > _FOLLOWER_BUFFER_CHARACTERS:
            self._frames.clear()
            self.overflowed = True
        else:
            self._frames += frames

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
        if self.length and self._feed.relay.is_wanted(self._run.session):
            self._feed.relay.end(self._run.session, self._frame(0, ""))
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
        # A call's output goes by the attempt that made the call, which is over.
        source: dict[str, object] = {"attempt": run.usage.calls + (self._action_id is None)}
        if self._action_id:
            source["tool_call"] = self._action_id
        return live_frame(DRAFT, run.session_id, run.id, **source, offset=offset, text=text)


class Waiter:
    """Waits for a run to end or park. `state` is None if the database must be asked."""

    def __init__(self) -> None:
        self.woken = Signal()
        self.state: RunState | None = None


class Feed:
    def __init__(self) -> None:
        self.unannounced = False
        self.hinted = Signal()
        # There is a hint or a live frame for the other processes.
        self.to_announce = Signal()
        self.relay = Relay(self.to_announce)
        # Signals to set when runs become ready, deliveries become due, or other processes may have acted.
        self.on_ready: set[Signal] = set()
        self.on_deliverable: set[Signal] = set()
        self.on_elsewhere: set[Signal] = set()
        self.on_commit: set[Signal] = set()
        self.on_interrupt: set[Callable[[RunRow], None]] = set()
        # The owners of runs that were enqueued here and cannot have settled unheard, by run name.
        self.unsettled: dict[str, str] = {}
        self._followers: dict[int, set[Follower]] = {}
        # Each followed session, with the highest seq that its followers have been offered.
        self._followed: dict[int, tuple[SessionRow, int]] = {}
        # Sessions whose many followers have frames that they have not been woken for.
        self._crowds: set[int] = set()
        self._crowded = Signal()
        self._waiters: dict[str, set[Waiter]] = {}
        self._drafts: dict[int, list[Draft]] = {}

    @property
    def is_followed(self) -> bool:
        return bool(self._followers)

    @contextlib.contextmanager
    def follow(self, session: SessionRow, woken: Signal) -> Iterator[Follower]:
        if session.key not in self._followers:
            self._followed[session.key] = session, session.seq
            self.relay.follow(session.key)
        try:
            with _listed(self._followers, session.key, Follower(woken)) as follower:
                yield follower
        finally:
            if session.key not in self._followers:
                del self._followed[session.key]
                self.relay.forget(session.key)

    def follows(self, session: int) -> bool:
        """Whether anybody does, in any process."""
        return session in self._followers or self.relay.is_wanted(session)

    def show(self, session: int, frame: Frame) -> None:
        """A draft or a heartbeat."""
        self._offer(session, [frame])
        if self.relay.is_wanted(session):
            self.relay.send(session, frame)

    def hear(self, payload: str) -> None:
        """From another process: a hint if it is empty, and otherwise for the relay."""
        if not payload:
            self.hinted.set()
            return
        for session, frame in self.relay.hear(payload, self._followers):
            if frame:
                self._offer(session, [frame])
            else:
                for draft in self._own_drafts(session):
                    self.relay.send(session, draft)

    def watch(self, run_name: str) -> contextlib.AbstractContextManager[Waiter]:
        return _listed(self._waiters, run_name, Waiter())

    def drafts(self, session: int) -> list[Frame]:
        return self._own_drafts(session) + self.relay.drafts(session)

    def _own_drafts(self, session: int) -> list[Frame]:
        return [draft.so_far() for draft in self._drafts.get(session, ()) if draft.length]

    def publish(self, tx: Transaction) -> None:
        news = tx.news
        if news.events or news.deleted:
            self.unannounced = True
            _set([self.to_announce, *self.on_commit])
        if self._followers:
            frames: dict[int, list[Frame]] = {}
            for session, seq, run_key, at, _, kind, patch in news.events:
                if session in self._followers:
                    run = tx.runs[run_key]
                    frames.setdefault(session, []).append(event_frame(run.session_id, seq, run.id, kind, at, patch))
            for session, events in frames.items():
                self._offer(session, events)
        if len(self.unsettled) < _REMEMBERED_RUNS:
            for run in news.enqueued:
                self.unsettled[run.name] = run.principal
        for name, state in news.settled.items():
            self.unsettled.pop(name, None)
            self._wake_waiters(name, state)
        for deleted in news.deleted:
            self._end_following(deleted.key)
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
        self.relay.keep_up(list(self._followers))
        if not (self._followers or self._waiters):
            return
        news, settled = await read(_progress, dict(self._followed), list(self._waiters))
        for session, head, frames in news:
            self._offer(session, frames)
            if head == DELETED:
                self._end_following(session)
            elif frames and frames[-1].seq < head:
                self.hinted.set()
        for name in settled:
            self._wake_waiters(name, None)

    def _offer(self, session: int, frames: list[Frame]) -> None:
        """Events in order, or one live frame."""
        if frames and (followers := self._followers.get(session)):
            row, seq = self._followed[session]
            size, head = sum([len(frame.json) for frame in frames]), frames[-1].seq or 0
            if head > seq:
                self._followed[session] = row, head
            for follower in followers:
                follower.offer(frames, size, head)
            if len(followers) < _CROWD:
                _set(follower.woken for follower in followers)
            else:
                self._crowds.add(session)
                self._crowded.set()

    async def keep_pace(self) -> None:
        """A write to each of many followers costs more than the frame, so theirs are spaced to fit the loop."""
        while True:
            await self._crowded.wait()
            crowds, self._crowds = self._crowds, set()
            followers = [follower for session in crowds for follower in self._followers.get(session, ())]
            _set(follower.woken for follower in followers)
            await trio.sleep(min(len(followers) * _SECONDS_PER_FOLLOWER, _LONGEST_PAUSE))

    def _end_following(self, session: int) -> None:
        for follower in self._followers.get(session, ()):
            follower.deleted = True
            follower.woken.set()

    def _wake_waiters(self, name: str, state: RunState | None) -> None:
        for waiter in self._waiters.get(name, ()):
            waiter.state = state
            waiter.woken.set()


def _progress(
    connection: Connection, followed: dict[int, tuple[SessionRow, int]], runs: list[str]
) -> tuple[list[tuple[int, int, list[Frame]]], set[str]]:
    """New events, read once for all of a session's followers; and which of these runs have settled."""
    heads = (
        connection.query("select key, seq from lingxi.sessions where key in (?*)", list(followed)) if followed else []
    )
    news = [(key, head, replay(connection, *followed[key])) for key, head in heads if head != followed[key][1]]
    going = "select name from lingxi.runs where name in (?*) and status in ('queued', 'running')"
    return news, set(runs) - {name for (name,) in (connection.query(going, runs) if runs else ())}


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

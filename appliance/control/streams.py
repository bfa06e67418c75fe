"""Following sessions. The journal is the only buffer that grows: a slow reader falls back to reading it."""

import contextlib
import operator
import time
from typing import Self

import trio

from appliance.domain.errors import NotFound
from appliance.domain.events import Frame, deletion_frame, empty_snapshot
from appliance.domain.requests import Identity
from appliance.domain.sessions import SessionStatus
from appliance.storage import journal
from appliance.storage.rows import DELETED, SessionRow
from appliance.storage.sessions import changed_since
from appliance.storage.store import Store
from appliance.storage.tasks import Signal

_SEQ = operator.attrgetter("seq")
FIRST_SESSIONS = 50
_DISCOVERY_INTERVAL = 0.05
# Commits are not in clock order, and machines' clocks differ.
_CLOCK_SLACK = 15.0
_MOST_DISCOVERED = 100_000
_REMEMBERED_CURSORS = 100_000


class SessionStream:
    def __init__(
        self, store: Store, identity: Identity, session: SessionRow, after: int | None, woken: Signal | None = None
    ) -> None:
        self._store = store
        self._identity = identity
        self._session = session
        # The seq of the last frame given out. An unusable one gets a snapshot.
        self.cursor = after if after is not None and 0 <= after <= session.seq else None
        self._exit = contextlib.ExitStack()
        self._follower = self._exit.enter_context(store.feed.follow(session, woken or Signal()))
        # Something may have been committed between the caller's read and the line above.
        self._must_read = True
        self._drafts_lost = True
        self.ended = False

    def close(self) -> None:
        self._exit.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> list[Frame]:
        """Everything that is pending, so that it can go out in one write. Cancelling loses nothing."""
        while not (frames := await self.pending()):
            if self.ended:
                raise StopAsyncIteration
            await self._follower.woken.wait()
        return frames

    async def pending(self) -> list[Frame]:
        if self._follower.deleted:
            told, self.ended = self.ended, True
            return [] if told else [deletion_frame(self._session.id)]
        try:
            return await self._next_frames()
        except NotFound:
            self._follower.deleted = True
            return await self.pending()

    async def _next_frames(self) -> list[Frame]:
        if self.cursor is None:
            snapshot = await self._store.read(journal.snapshot, self._identity, self._session.id)
            self.cursor, self._must_read = snapshot.seq, False
            return [snapshot]
        if not self._must_read:
            frames = self._take_live()
            if frames or self.cursor >= self._follower.head:
                return frames
        self._drafts_lost = True
        if frames := await self._store.read(journal.replay, self._session, self.cursor):
            self.cursor = frames[-1].seq
        else:
            self._must_read = False
        return frames or self._take_live()

    def _take_live(self) -> list[Frame]:
        assert self.cursor is not None
        self._drafts_lost |= self._follower.overflowed
        offered = self._follower.take()
        if not self._drafts_lost and list(map(_SEQ, offered)) == list(
            range(self.cursor + 1, self.cursor + 1 + len(offered))
        ):
            self.cursor += len(offered)
            return offered
        frames = []
        for frame in offered:
            if frame.seq is None:
                if not self._drafts_lost:
                    frames.append(frame)
            elif frame.seq == self.cursor + 1:
                frames.append(frame)
                self.cursor = frame.seq
            elif frame.seq > self.cursor:
                self._drafts_lost = True
        if self._drafts_lost and self.cursor >= self._follower.head:
            self._drafts_lost = False
            frames += self._store.feed.drafts(self._session.key)
        return frames


class AllSessionsStream:
    """The latest sessions at first, and any other as soon as something happens in it."""

    def __init__(self, store: Store, identity: Identity) -> None:
        self._store = store
        self._identity = identity
        self._woken = Signal()
        self._changed = Signal()
        self._streams: dict[int, SessionStream] = {}
        # Idle sessions are not followed, and their cursors let them resume without a new snapshot.
        self._cursors: dict[int, int] = {}
        self._notices: list[Frame] = []
        self._opened_at = time.time()
        self._since = 0.0
        self._next_discovery = 0.0
        self._changed.set()
        self._signals = {self._woken, self._changed}
        store.feed.on_commit |= self._signals
        store.feed.on_elsewhere |= self._signals

    def close(self) -> None:
        self._store.feed.on_commit -= self._signals
        self._store.feed.on_elsewhere -= self._signals
        for stream in self._streams.values():
            stream.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> list[Frame]:
        while True:
            if self._changed.is_set and trio.current_time() >= self._next_discovery:
                await self._discover()
            if self._notices:
                frames, self._notices = self._notices, []
                return frames
            for key, stream in list(self._streams.items()):
                if frames := await stream.pending():
                    # To the back, so that a busy session cannot starve the others.
                    self._streams[key] = self._streams.pop(key)
                    return frames
            with trio.move_on_at(self._next_discovery if self._changed.is_set else float("inf")):
                await self._woken.wait()

    async def _discover(self) -> None:
        await self._changed.wait()
        started = time.time()
        limit = _MOST_DISCOVERED if self._since else FIRST_SESSIONS
        first = not self._since
        sessions = await self._store.read(changed_since, self._identity, self._since, limit)
        self._since = started - _CLOCK_SLACK
        # However many sessions are active, looking for them takes a tenth of the time at most.
        self._next_discovery = trio.current_time() + max(_DISCOVERY_INTERVAL, 10 * (time.time() - started))
        for session in reversed(sessions):
            idle = session.status is SessionStatus.IDLE
            if session.seq == DELETED:
                stream = self._streams.pop(session.key, None)
                if not (first or self._cursors.get(session.key) == DELETED or (stream and stream.ended)):
                    self._notices.append(deletion_frame(session.id))
                if stream:
                    stream.close()
                self._cursors[session.key] = DELETED
            elif (stream := self._streams.get(session.key)) is None:
                if (cursor := self._cursors.pop(session.key, None)) == session.seq and idle:
                    self._cursors[session.key] = session.seq
                else:
                    if cursor is None and session.seq and session.created_at > self._opened_at:
                        # It began under the caller's eyes, so none of its events is folded away.
                        self._notices.append(empty_snapshot(session.id))
                        cursor = 0
                    self._streams[session.key] = SessionStream(
                        self._store, self._identity, session, cursor, self._woken
                    )
            elif idle and stream.cursor == session.seq:
                self._streams.pop(session.key).close()
                self._cursors[session.key] = session.seq
        while len(self._cursors) > _REMEMBERED_CURSORS:
            del self._cursors[next(iter(self._cursors))]

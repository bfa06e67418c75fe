"""The views of the sessions that are followed, and whoever listens to them, whatever brings the frames."""

import contextlib
import itertools
import operator
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import Any, Literal

import trio

from appliance.control.plane import ControlPlane
from appliance.domain.errors import ApplianceError, InvalidRequest
from appliance.domain.logs import log
from appliance.domain.requests import Identity
from appliance.storage.tasks import Signal, open_services
from appliance.ui.reducer import Changes, Record, SessionView

Topic = Literal["session:runtime_state"]
RUNTIME_STATE: Topic = "session:runtime_state"

Listener = Callable[[SessionView, Changes], object]
Unsubscribe = Callable[[], None]
# A session's snapshot, or its page of records before a seq.
ReadPage = Callable[[str, int | None], Awaitable[Record]]


class Listeners:
    """One that raises is logged, and disturbs neither the others nor the connection."""

    def __init__(self) -> None:
        self._listeners: dict[object, Callable[..., object]] = {}

    def add(self, listener: Callable[..., object], *introductions: tuple[Any, ...]) -> Unsubscribe:
        self._listeners[key := object()] = listener
        for news in introductions:
            _tell(listener, news)

        def unsubscribe() -> None:
            self._listeners.pop(key, None)

        return unsubscribe

    def tell(self, *news: Any) -> None:
        for listener in list(self._listeners.values()):
            _tell(listener, news)


class StateFeed:
    def __init__(self, read_page: ReadPage) -> None:
        self.views: dict[str, SessionView] = {}
        self._read_page = read_page
        self._listeners = Listeners()
        self._changed = trio.lowlevel.ParkingLot()
        self._fragmented: set[SessionView] = set()
        self._has_fragments = Signal()
        # Once set, nothing more will come.
        self._failure: ApplianceError | None = None

    def subscribe(self, topic: Topic, listener: Listener) -> Unsubscribe:
        """`listener(view, changes)` is called at once for each view, and then whenever one changes."""
        if topic != RUNTIME_STATE:
            raise InvalidRequest(f"there is no topic {topic!r}, only {RUNTIME_STATE!r}")
        loaded = [(view, Changes(reset=True)) for view in self.views.values() if view.seq is not None]
        return self._listeners.add(listener, *loaded)

    async def until(self, reached: Callable[[], object]) -> None:
        """Wait for a condition on the views or the connection."""
        await trio.lowlevel.checkpoint_if_cancelled()
        while not reached():
            if self._failure:
                raise self._failure
            await self._changed.park()

    async def load_older(self, view: SessionView) -> bool:
        """Add a page of older records. False if there is none."""
        if (before := view.before) is None:
            return False
        self._publish(view, view.merge(await self._read_page(view.id, before)))
        return True

    def _take(self, frames: Iterable[Record], *, any_session: bool) -> None:
        for id, its_frames in itertools.groupby(frames, operator.itemgetter("session_id")):
            if any_session and id not in self.views:
                self.views[id] = SessionView(id)
            if view := self.views.get(id):
                fragments, changes = view.fragment_count, Changes()
                try:
                    view.apply(*its_frames, changes=changes)
                finally:
                    if view.deleted:
                        del self.views[id]
                    self._publish(view, changes)
                if view.fragment_count > fragments:
                    self._fragmented.add(view)
                    self._has_fragments.set()

    def _publish(self, view: SessionView, changes: Changes) -> None:
        if changes:
            self._listeners.tell(view, changes)
        self._changed.unpark_all()

    async def _complete_fragments(self) -> None:
        """A record that has just been patched is in the next snapshot, whole."""
        while True:
            for view in list(self._fragmented):
                self._fragmented.remove(view)
                with contextlib.suppress(ApplianceError):
                    self._publish(view, view.merge(await self._read_page(view.id, None)))
            await self._has_fragments.wait()


@contextlib.asynccontextmanager
async def open_state_feed(
    control: ControlPlane, identity: Identity, session_id: str | None = None
) -> AsyncIterator[StateFeed]:
    """Follow one session, or all that `identity` may see, straight from a control plane in this process."""

    async def read_page(id: str, before: int | None) -> Record:
        return (await control.read_session(identity, id, before)).data

    feed = StateFeed(read_page)
    async with control.follow(identity, session_id) as stream:

        async def take_next() -> None:
            feed._take([frame.data for frame in await anext(stream)], any_session=True)

        async def keep_taking() -> None:
            while True:
                await take_next()

        if session_id is not None:
            await take_next()
        async with open_services(keep_taking, feed._complete_fragments):
            yield feed


def _tell(listener: Callable[..., object], news: tuple[Any, ...]) -> None:
    try:
        listener(*news)
    except Exception:
        log.exception("a listener raised")

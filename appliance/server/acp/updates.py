"""The sessions that one socket or stream follows, as `session/update` notifications."""

import functools
from collections.abc import Awaitable, Callable, Iterator
from typing import TYPE_CHECKING

import attrs
import trio

from appliance.control.plane import ControlPlane
from appliance.control.streams import SessionStream
from appliance.domain.codec import to_json
from appliance.domain.events import Frame
from appliance.domain.requests import Identity
from appliance.server.batches import once_per_batch
from appliance.server.responses import reportable
from appliance.server.watcher import Watch
from appliance.storage.connections import check_room

if TYPE_CHECKING:
    from appliance.server.standard_acp import StandardUpdates

Send = Callable[[list[str]], Awaitable[None]]

_BATCH_CHARACTERS = 200_000


@attrs.define
class _Subscription:
    # Fixed, since a translation cannot begin in the middle.
    standard: bool
    scope: trio.CancelScope = attrs.Factory(trio.CancelScope)
    # The seq up to which updates are on their way.
    sent: int = -1
    moved: trio.lowlevel.ParkingLot = attrs.Factory(trio.lowlevel.ParkingLot)
    translators: dict[str, "StandardUpdates"] = attrs.Factory(dict)

    def translator(self, session_id: str) -> "StandardUpdates":
        if session_id not in self.translators:
            from appliance.server.standard_acp import StandardUpdates
            from appliance.ui.reducer import SessionView

            self.translators[session_id] = StandardUpdates(SessionView(session_id))
        return self.translators[session_id]


class Updates:
    """Nothing is buffered here. While `send` blocks, a stream falls back to reading the journal."""

    def __init__(self, control: ControlPlane, identity: Identity, watch: Watch, nursery: trio.Nursery, send: Send):
        self.standard = False
        # Notifications that are pending together go as one JSON array.
        self.batches = False
        self._control = control
        self._identity = identity
        self._watch = watch
        self._nursery = nursery
        self._send = send
        self._subscriptions: dict[str | None, _Subscription] = {}

    async def subscribe(self, session_id: str | None, after: int | None = None, *, replace: bool = True) -> None:
        """Returns once the starting point is fixed, so that whatever the caller does next arrives as events."""
        if session_id not in self._subscriptions:
            check_room(len(self._subscriptions))
        elif not replace:
            return
        await self._nursery.start(
            self._follow, session_id, None if self.standard else after, _Subscription(self.standard)
        )

    async def unsubscribe(self, session_id: str | None) -> None:
        self._drop(session_id)

    def sent_by_client(self, session_id: str, run_id: str) -> None:
        if (subscription := self._subscriptions.get(session_id)) and subscription.standard:
            subscription.translator(session_id).sent_by_client(run_id)

    async def reach(self, session_id: str, seq: int) -> None:
        """Wait until the updates up to this seq are ahead of anything that is sent next."""
        while (subscription := self._subscriptions.get(session_id)) and subscription.sent < seq:
            await subscription.moved.park()

    def _drop(self, session_id: str | None) -> None:
        if subscription := self._subscriptions.pop(session_id, None):
            subscription.scope.cancel()
            subscription.moved.unpark_all()

    async def _follow(
        self, session_id: str | None, after: int | None, subscription: _Subscription, task_status: trio.TaskStatus[None]
    ) -> None:
        async with self._control.follow(self._identity, session_id, after) as stream:
            frames = await stream.pending() if isinstance(stream, SessionStream) else []
            self._drop(session_id)
            self._subscriptions[session_id] = subscription
            task_status.started()
            try:
                with subscription.scope, self._watch.scope():
                    while True:
                        if notifications := self._notifications(subscription, frames):
                            await self._send(notifications)
                        if isinstance(stream, SessionStream) and stream.cursor is not None:
                            subscription.sent = stream.cursor
                            subscription.moved.unpark_all()
                        frames = await anext(stream)
            except StopAsyncIteration:
                # The session was deleted.
                if self._subscriptions.get(session_id) is subscription:
                    self._drop(session_id)
            except Exception as error:
                # A subscription never goes silent: the client is made to reconnect.
                self._watch.end(reportable(error))

    def _notifications(self, subscription: _Subscription, frames: list[Frame]) -> list[str]:
        if not subscription.standard:
            return _spliced_in_arrays(frames) if self.batches else _spliced(frames)
        notifications = [
            f"{_opening(frame.session_id)}{to_json(update)}}}}}"
            for frame in frames
            for update in subscription.translator(frame.session_id).translate(frame.data)
        ]
        return list(_in_arrays(notifications)) if self.batches else notifications


@once_per_batch
def _spliced(frames: list[Frame]) -> list[str]:
    """A frame is JSON already."""
    return [f'{_opening(frame.session_id)}{{"sessionUpdate":"{frame.kind}",{frame.json[1:]}}}}}' for frame in frames]


@once_per_batch
def _spliced_in_arrays(frames: list[Frame]) -> list[str]:
    return list(_in_arrays(_spliced(frames)))


def _in_arrays(notifications: list[str]) -> Iterator[str]:
    start = size = 0
    for end, notification in enumerate(notifications, start=1):
        size += len(notification)
        if size >= _BATCH_CHARACTERS or end == len(notifications):
            yield notification if end - start == 1 else f"[{','.join(notifications[start:end])}]"
            start, size = end, 0


@functools.lru_cache(maxsize=1024)
def _opening(session_id: str) -> str:
    return f'{{"jsonrpc":"2.0","method":"session/update","params":{{"sessionId":{to_json(session_id)},"update":'

"""Sessions as server-sent events."""

import contextlib
from collections.abc import AsyncGenerator

import attrs
from quart_trio.wrappers import TrioResponse

from appliance.control.protocol import KEEP_ALIVE_SECONDS
from appliance.domain.errors import ApplianceError
from appliance.domain.events import Frame
from appliance.server import sse
from appliance.server.batches import once_per_batch
from appliance.server.guard import Grant
from appliance.server.serving import Serving

# Some clients and proxies do not see a stream as open until its first bytes.
_FIRST_KEEP_ALIVE_SECONDS = 0.5


@attrs.frozen
class EventsQuery:
    session: str | None = None
    # For a first connection, on which EventSource cannot send Last-Event-ID.
    after: int | None = None


async def stream_events(serving: Serving, grant: Grant, query: EventsQuery, last_event_id: str | None) -> TrioResponse:
    # An unknown session is refused while there is still a status to refuse it with.
    async with serving.control.follow(grant.identity, query.session):
        pass
    return sse.response(_writes(serving, grant, query.session, _cursor(last_event_id, query.after)))


async def _writes(serving: Serving, grant: Grant, session_id: str | None, after: int | None) -> AsyncGenerator[bytes]:
    silence = _FIRST_KEEP_ALIVE_SECONDS if after is not None or session_id is None else KEEP_ALIVE_SECONDS
    # The stream ends if its session is deleted, or the database stays away.
    with serving.watcher.watch(grant.token_id) as watch, contextlib.suppress(StopAsyncIteration, ApplianceError):
        async with serving.control.follow(grant.identity, session_id, after) as stream:
            while not watch.reason:
                frames = []
                with watch.scope(silence):
                    frames = await anext(stream)
                silence = KEEP_ALIVE_SECONDS
                yield _without_ids(frames) if session_id is None else _with_ids(frames)


@once_per_batch
def _with_ids(frames: list[Frame]) -> bytes:
    return sse.encode(
        "".join(f"id: {each.seq}\ndata: {each.json}\n\n" if each.seq else f"data: {each.json}\n\n" for each in frames)
    )


def _without_ids(frames: list[Frame]) -> bytes:
    return sse.encode("".join(f"data: {frame.json}\n\n" for frame in frames))


def _cursor(last_event_id: str | None, after: int | None) -> int | None:
    try:
        return int(last_event_id) if last_event_id else after
    except ValueError:
        return None  # An unusable cursor gets a snapshot.

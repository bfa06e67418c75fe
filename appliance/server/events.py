"""Sessions as server-sent events."""

from collections.abc import AsyncGenerator

import attrs
from quart import Request
from quart_trio.wrappers import TrioResponse

from appliance.control.plane import ControlPlane
from appliance.domain.events import Frame
from appliance.domain.requests import Identity
from appliance.server.protocol import KEEP_ALIVE_SECONDS
from appliance.server.shutdown import Shutdown

_KEEP_ALIVE = b": keep-alive\n\n"
# Some clients and proxies do not see a stream as open until its first bytes.
_FIRST_KEEP_ALIVE_SECONDS = 0.5


@attrs.frozen
class EventsQuery:
    session: str | None = None
    # For a first connection, on which EventSource cannot send Last-Event-ID.
    after: int | None = None


async def stream_events(
    control: ControlPlane, identity: Identity, query: EventsQuery, request: Request, shutdown: Shutdown
) -> TrioResponse:
    # An unknown session is refused while there is still a status to refuse it with.
    async with control.follow(identity, query.session):
        pass
    after = _cursor(request.headers.get("last-event-id"), query.after)
    body = _writes(control, identity, query.session, after, shutdown) if request.method == "GET" else b""
    # The header tells nginx not to hold events back.
    response = TrioResponse(body, content_type="text/event-stream", headers={"x-accel-buffering": "no"})
    response.timeout = None
    return response


async def _writes(
    control: ControlPlane, identity: Identity, session_id: str | None, after: int | None, shutdown: Shutdown
) -> AsyncGenerator[bytes]:
    async with control.follow(identity, session_id, after) as stream:
        silence = _FIRST_KEEP_ALIVE_SECONDS if after is not None or session_id is None else KEEP_ALIVE_SECONDS
        while not shutdown.begun.is_set():
            frames = []
            with shutdown.scope(silence):
                frames = await anext(stream)
            silence = KEEP_ALIVE_SECONDS
            yield _encode(frames, with_ids=session_id is not None) or _KEEP_ALIVE


def _encode(frames: list[Frame], *, with_ids: bool) -> bytes:
    text = "".join(
        f"id: {frame.seq}\ndata: {frame.json}\n\n" if with_ids and frame.seq else f"data: {frame.json}\n\n"
        for frame in frames
    )
    # Legal in a stream, but the line readers of common Python clients break at them.
    return text.replace("\u2028", "\\u2028").replace("\u2029", "\\u2029").replace("\x85", "\\u0085").encode()


def _cursor(last_event_id: str | None, after: int | None) -> int | None:
    try:
        return int(last_event_id) if last_event_id else after
    except ValueError:
        return None  # An unusable cursor gets a snapshot.

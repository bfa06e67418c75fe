"""The framing of server-sent events."""

from collections.abc import AsyncGenerator

from quart import request
from quart_trio.wrappers import TrioResponse

KEEP_ALIVE = b": keep-alive\n\n"


def response(writes: AsyncGenerator[bytes]) -> TrioResponse:
    body = writes if request.method == "GET" else b""
    # The header tells nginx not to hold events back.
    stream = TrioResponse(body, content_type="text/event-stream", headers={"x-accel-buffering": "no"})
    stream.timeout = None
    return stream


def encode(events: str) -> bytes:
    # Legal in a stream, but the line readers of common Python clients break at them.
    escaped = events.replace("\u2028", "\\u2028").replace("\u2029", "\\u2029").replace("\x85", "\\u0085")
    return escaped.encode() or KEEP_ALIVE

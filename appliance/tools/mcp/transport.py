"""What the two transports share."""

from typing import Any

MAX_MESSAGE_BYTES = 32 << 20

# The streams of messages from and to the server. The `mcp` package keeps their types private.
Streams = tuple[Any, Any]


class ServerFailed(Exception):
    """The connection is over, for the reason in the message."""

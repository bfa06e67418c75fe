"""A session's followers are woken together and mostly take the same frames, so a batch is encoded once for all."""

from collections import deque
from collections.abc import Callable
from typing import TypeVar

from appliance.domain.events import Frame

T = TypeVar("T")

# Followers that a commit has overtaken in mid-round have a batch of their own.
_KEPT = 4
# For fewer frames, looking costs as much as encoding. It also keeps snapshots from staying in memory.
_FEWEST_FRAMES = 4


def once_per_batch(encode: Callable[[list[Frame]], T]) -> Callable[[list[Frame]], T]:
    """Not a hashed cache: followers share their frames, and lists of the same objects compare at once."""
    recent = deque[tuple[list[Frame], T]](maxlen=_KEPT)

    def encoded(frames: list[Frame]) -> T:
        if len(frames) < _FEWEST_FRAMES:
            return encode(frames)
        for known, result in recent:
            if known == frames:
                return result
        recent.appendleft((frames, result := encode(frames)))
        return result

    return encoded

"""A session: one journal, and root runs in strict order."""

import enum
import re

import attrs

from appliance.domain.codec import well_formed

MAX_UNFINISHED_RUNS = 100_000
UNTITLED = "New session"
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f]")


class SessionStatus(enum.StrEnum):
    IDLE = "idle"
    BUSY = "busy"
    WAITING = "waiting"


class LeaderStatus(enum.StrEnum):
    IDLE = "idle"
    BUSY = "busy"
    WAITING = "waiting"
    REVIEWING = "reviewing"


@attrs.frozen
class SessionSummary:
    id: str
    title: str
    status: SessionStatus
    active_run: str | None
    workspace: str | None
    seq: int
    created_at: str
    updated_at: str


def title_from(text: str, length: int = 80) -> str:
    """One line of printable text."""
    title = " ".join(_CONTROLS.sub(" ", well_formed(text[:400])).split())
    return title if len(title) <= length else title[: length - 1] + "…"

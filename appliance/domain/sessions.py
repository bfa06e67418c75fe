"""A session: one journal, and root runs in strict order."""

import enum

import attrs

MAX_UNFINISHED_RUNS = 100_000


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


def title_from(text: str) -> str:
    title = " ".join(text[:400].split())
    return title if len(title) <= 80 else title[:79] + "…"

"""A run's three separate states, and every legal move between statuses."""

import enum
from typing import Any

import attrs

from appliance.domain.codec import well_formed
from appliance.domain.errors import Conflict
from appliance.domain.outcomes import Artifact, Goal, Outcome
from appliance.domain.usage import Usage
from appliance.domain.waits import Wait


class Status(enum.StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    WAITING = "waiting"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"


ENDED = frozenset({Status.COMPLETED, Status.FAILED, Status.CANCELLED})


class Move(enum.StrEnum):
    CLAIM = "claim"
    REQUEUE = "requeue"
    PARK = "park"
    RESUME = "resume"
    COMPLETE = "complete"
    FAIL = "fail"
    CANCEL = "cancel"
    RETRY = "retry"


TRANSITIONS: dict[Status, dict[Move, Status]] = {
    Status.QUEUED: {Move.CLAIM: Status.RUNNING, Move.CANCEL: Status.CANCELLED},
    Status.RUNNING: {
        Move.REQUEUE: Status.QUEUED,
        Move.PARK: Status.WAITING,
        Move.COMPLETE: Status.COMPLETED,
        Move.FAIL: Status.FAILED,
        Move.CANCEL: Status.CANCELLED,
    },
    Status.WAITING: {Move.RESUME: Status.QUEUED, Move.FAIL: Status.FAILED, Move.CANCEL: Status.CANCELLED},
    Status.COMPLETED: {},
    Status.FAILED: {Move.RETRY: Status.QUEUED},
    Status.CANCELLED: {},
}


def status_after(status: Status, move: Move) -> Status:
    if (after := TRANSITIONS[status].get(move)) is None:
        raise Conflict(f"cannot {move} a run that is {status}")
    return after


class DeliveryStatus(enum.StrEnum):
    NONE = "none"
    PENDING = "pending"
    DELIVERED = "delivered"
    FAILED = "failed"


@attrs.frozen
class RunError:
    code: str
    message: str


@attrs.frozen
class Result:
    """How a run ended."""

    outcome: Outcome
    answer: Any = None
    error: RunError | None = None

    @classmethod
    def failure(cls, code: str, message: str) -> "Result":
        return cls(Outcome(Goal.BLOCKED), error=RunError(code, well_formed(message)))


@attrs.frozen
class Deferral:
    """Why a queued run is not to start before `until`."""

    until: str
    reason: str


@attrs.frozen
class RunState:
    """A run in one consistent read."""

    id: str
    session_id: str
    status: Status
    # None until the run ends.
    outcome: Outcome | None
    delivery: DeliveryStatus
    # Text, or the validated value if the request had an `output_schema` or went to a processor.
    answer: Any
    error: RunError | None
    # The open ones of the run and of its whole team.
    waits: tuple[Wait, ...]
    # The run that this one is queued behind in its session.
    blocked_by: str | None
    deferred: Deferral | None
    usage: Usage
    version: int
    artifacts: tuple[Artifact, ...] = ()

    @property
    def settled(self) -> bool:
        """It has ended or needs a person."""
        parked = self.status is Status.WAITING
        return self.status in ENDED or any(parked or wait.run_id != self.id for wait in self.waits)

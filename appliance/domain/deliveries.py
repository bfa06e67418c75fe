"""A delivery tells another system that a run ended or needs a person."""

import enum
from typing import Any

import attrs

from appliance.domain.runs import DeliveryStatus, RunState


class Topic(enum.StrEnum):
    COMPLETED = "run.completed"
    FAILED = "run.failed"
    CANCELLED = "run.cancelled"
    WAITING = "run.waiting"


@attrs.frozen
class Delivery:
    """What a receiver gets: at least once, and always under the same id."""

    id: str
    type: Topic
    timestamp: str
    tenant_id: str
    principal_id: str
    metadata: dict[str, Any]
    run: RunState


@attrs.frozen
class DeliveryState:
    id: str
    run_id: str
    receiver: str
    type: Topic
    status: DeliveryStatus
    attempts: int
    error: str | None

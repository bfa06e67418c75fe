"""An action is one tool call: proposed, then an intent, then a receipt."""

import enum
from typing import Any

import attrs


class Effect(enum.StrEnum):
    """What a tool does to the world, which decides what follows an intent without a receipt."""

    READ = "read"
    TRANSACTION = "transaction"
    IDEMPOTENT = "idempotent"
    EXTERNAL = "external"


class ActionStatus(enum.StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    DENIED = "denied"
    CANCELLED = "cancelled"
    UNKNOWN = "unknown"


OPEN = frozenset({ActionStatus.PENDING, ActionStatus.RUNNING})


@attrs.frozen
class Evaluation:
    """Whether an action was permitted, and on what ground."""

    allowed: bool
    basis: str


@attrs.frozen
class Receipt:
    status: ActionStatus
    output: str
    duration_ms: int | None = None


@attrs.define
class Action:
    """A `tool_calls` record. Its id is (run, turn, position), never the provider's call id."""

    id: str
    name: str
    arguments: dict[str, Any] | str
    status: ActionStatus = ActionStatus.PENDING
    output: str = ""
    # From the intent, so that recovery does not depend on what is deployed by then.
    effect: Effect | None = None
    # For an external effect: when the tool's timeout ends, in Unix time.
    timeout_at: float = 0.0
    # How often it was run again because its reconciler said that it had not happened.
    repeats: int = 0

    @property
    def turn(self) -> int:
        return int(self.id.rsplit(".", 2)[1])

    @property
    def gap(self) -> str:
        return f"It is not known whether `{self.name}` ({self.id}) took effect."


def receipt_at_end(action: Action, ending: str) -> Receipt:
    """The truthful result of an action that is still open when its run ends."""
    if action.status is ActionStatus.PENDING:
        return Receipt(ActionStatus.CANCELLED, f"Not run: the run {ending} first.")
    if action.effect in (Effect.READ, Effect.TRANSACTION):
        return Receipt(ActionStatus.CANCELLED, f"Interrupted: the run {ending}. Nothing was changed.")
    return unknown_receipt(f"The run {ending} while this was running.")


def unknown_receipt(cause: str) -> Receipt:
    advice = "It may or may not have taken effect: check before you repeat it."
    return Receipt(ActionStatus.UNKNOWN, f"Outcome unknown. {cause} {advice}")

"""An action is one tool call: proposed, then an intent, then a receipt."""

import enum
from typing import Any

import attrs

from appliance.domain.messages import StoredFile


class Effect(enum.StrEnum):
    """What a tool does to the world, which decides what follows an intent without a receipt."""

    READ = "read"
    TRANSACTION = "transaction"
    IDEMPOTENT = "idempotent"
    EXTERNAL = "external"
    # For built-in tools that can only have touched the workspace: not run again, and the model is told.
    WORKSPACE = "workspace"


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
class Conduct:
    """What one call will do."""

    effect: Effect
    # Why it needs approval under any permission.
    caution: str | None = None
    changes_files: bool = False
    # What a saved approval of it covers, such as command prefixes or a host. Without any: the whole tool.
    grants: tuple[str, ...] = ()
    # The one file that it can change, if that is known beforehand.
    path: str | None = None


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
    images: tuple[StoredFile, ...] = ()
    # The tool returned a value that is not text. Not journaled.
    is_json: bool = False
    # It comes from a person or a reconciler, who looked at the real resource.
    confirmed: bool = False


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
    # Its tool had a `verify` when it was called.
    verifiable: bool = False
    confirmed: bool = False
    # The runtime made this call itself, to check an obligation.
    check: bool = False
    # Its failure ended a processor's run, so a retry makes the call again.
    fatal: bool = False
    images: tuple[StoredFile, ...] = ()
    # The workspace's checkpoint from just before it ran, and the one file that it could change.
    checkpoint: str | None = None
    path: str | None = None
    # For a host call: the Python cell that made it. For a cell: its output up to a host call that had to wait.
    cell: str | None = None
    suspended: str | None = None
    is_json: bool = False
    # A forget has blanked its arguments and its result.
    forgotten: bool = False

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
    if action.suspended is not None:
        return Receipt(ActionStatus.CANCELLED, f"{action.suspended}\n[The cell ended at a host call that had to wait.]")
    if action.effect in (Effect.READ, Effect.TRANSACTION):
        return Receipt(ActionStatus.CANCELLED, f"Interrupted: the run {ending}. Nothing was changed.")
    return unknown_receipt(f"The run {ending} while this was running.")


def unknown_receipt(cause: str) -> Receipt:
    advice = "It may or may not have taken effect: check before you repeat it."
    return Receipt(ActionStatus.UNKNOWN, f"Outcome unknown. {cause} {advice}")

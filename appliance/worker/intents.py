"""The two commits around an action: its intent, and its receipt."""

import functools
import time
from collections.abc import Callable, Sequence
from typing import Any

from appliance.domain.actions import ActionStatus, Effect, Receipt
from appliance.domain.events import Event, Kind, receipt_event
from appliance.storage.lease import Change
from appliance.storage.moves import show_activity
from appliance.storage.rows import RunRow
from appliance.storage.transaction import Transaction
from appliance.storage.writes import Point
from appliance.worker.active import ActiveRun
from appliance.worker.gate import Allowed, withdraw_request
from appliance.worker.outputs import within_limit

# Given the turn's last receipt, the changes that can share its commit.
Then = Callable[[Receipt], Sequence[Change]]

# How old an intent may be when its effect starts. Whoever takes over allows for this.
_START_WINDOW = 2.0
# Built-in tools cut their own output, and then add a line or two.
_BUILT_IN_SLACK = 2000


async def commit_intent(run: ActiveRun, group: list[Allowed], **fields: Any) -> bool:
    """A fence does not reach outside the database, so an outside effect starts only on a fresh intent."""
    window = _START_WINDOW
    while True:
        # The wall clock goes on while the machine sleeps, and the monotonic one is never set back.
        wall, monotonic = time.time(), time.monotonic()
        changes = [change for allowed in group for change in intent(run, allowed, wall + window, fields)]
        first_time = group[0].action.status is ActionStatus.PENDING and window == _START_WINDOW
        if not await run.lease.commit(Point.INTENT, *changes, unless_stale=first_time):
            return False
        if group[0].conduct.effect is Effect.READ or max(time.time() - wall, time.monotonic() - monotonic) < window:
            return True
        window *= 2


def intent(
    run: ActiveRun, allowed: Allowed, latest_start: float = 0.0, fields: dict[str, Any] | None = None
) -> list[Change]:
    action, tool, turn = allowed.action, allowed.tool, run.conversation.turn
    effect = action.effect = allowed.conduct.effect
    record: dict[str, Any] = {"status": ActionStatus.RUNNING, "effect": effect, "permission": allowed.evaluation}
    if effect is Effect.EXTERNAL:
        action.timeout_at = record["timeout_at"] = round(latest_start + tool.timeout, 3)
    if tool.verify:
        record["verifiable"] = True
    if allowed.desk and not allowed.desk.access.sandboxed:
        record["unsandboxed"] = True
    changes = withdraw_request(run, action)
    changes.append(
        Event(Kind.TOOL_CALL_STARTED, turn, {"tool_calls": {action.id: record | fields if fields else record}})
    )
    if tool.verify or effect not in (Effect.READ, Effect.TRANSACTION):
        changes.append(_note_effects)
    if run.lease.run.in_team:
        changes.append(functools.partial(show_activity, turn=turn, activity=f"calling {tool.name}"))
    return changes


def recorded(run: ActiveRun, allowed: Allowed, receipt: Receipt) -> tuple[Receipt, list[Change]]:
    """The receipt as it is journaled, and the change that keeps the rest of a long output."""
    slack = _BUILT_IN_SLACK if allowed.desk else 0
    return within_limit(allowed.action.id, receipt, run.policy.output_characters, slack)


def with_receipt(run: ActiveRun, allowed: Allowed, receipt: Receipt, then: Then | None) -> tuple[Receipt, list[Change]]:
    receipt, changes = recorded(run, allowed, receipt)
    changes.append(run.progress(receipt_event(allowed.action.id, run.conversation.turn, receipt)))
    return receipt, [*changes, *then(receipt)] if then else changes


async def commit_receipt(
    run: ActiveRun, allowed: Allowed, receipt: Receipt, then: Then | None, before: Sequence[Change] = ()
) -> None:
    receipt, changes = with_receipt(run, allowed, receipt, then)
    await run.lease.commit(Point.RECEIPT, *before, *changes)
    run.conversation.take_receipt(allowed.action, receipt)


def _note_effects(tx: Transaction, run: RunRow) -> None:
    run.has_effects = True

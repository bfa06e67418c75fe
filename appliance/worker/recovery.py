"""An external action whose outcome is unknown is never simply run again."""

import time

from appliance.domain.actions import Action, ActionStatus, Receipt
from appliance.domain.events import Event, Kind
from appliance.domain.logs import log
from appliance.domain.waits import reconciliation_of
from appliance.storage.writes import Point
from appliance.worker import gate
from appliance.worker.active import ActiveRun, Stop
from appliance.worker.outputs import as_text, within_limit

_MOST_REPEATS = 3


async def reconcile(run: ActiveRun, action: Action, unknown: Receipt, *, still_running: bool = False) -> Stop | None:
    """Ask the tool's reconciler, and then a person. `unknown` is the receipt to record meanwhile."""
    verdict = await _ask_reconciler(run, action)
    if verdict is False and not still_running:
        if (remaining := action.timeout_at - time.time()) > 0:
            reason = f"`{action.name}` was interrupted and has not taken effect so far, but until its timeout it may"
            return await run.defer(remaining, reason)
        if action.repeats < _MOST_REPEATS:
            action.status, action.repeats = ActionStatus.PENDING, action.repeats + 1
            record = {"status": action.status, "repeats": action.repeats}
            run.lease.stage(Event(Kind.TASK_UPDATED, run.conversation.turn, {"tool_calls": {action.id: record}}))
            return None
        receipt = Receipt(ActionStatus.FAILED, f"It was tried {action.repeats + 1} times, and never took effect.")
    elif verdict is None or verdict is False:
        wait = reconciliation_of(action, run.lease.run.id, run.lease.run.session_id)
        return await run.park(wait, [wait], run.conversation.close(action, unknown))
    else:
        receipt = Receipt(
            ActionStatus.SUCCEEDED, "It took effect." if verdict is True else as_text(verdict), confirmed=True
        )
    receipt, keep = within_limit(action.id, receipt, run.policy.output_characters)
    await run.lease.commit(Point.RECEIPT, *keep, run.progress(run.conversation.close(action, receipt)))
    return None


async def _ask_reconciler(run: ActiveRun, action: Action) -> object:
    """False if it did not happen, None if nobody can tell, and otherwise its result."""
    parsed = gate.parse(run, action)
    if isinstance(parsed, gate.Refused) or (reconciler := parsed[0].reconcile) is None:
        return None
    tool, arguments = parsed
    try:
        hook = reconciler(run.context.for_action(action.id), arguments)
        return await gate.run_hook(run, "reconcile", hook, on_asyncio=tool.on_asyncio)
    except gate.HookFailed as failure:
        log.warning("a reconciler failed", tool=tool.name, run=run.lease.run.id, cause=str(failure))
        return None

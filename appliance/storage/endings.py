"""How a run ends. Nothing stays open behind it but the reconciliation of an external effect."""

import attrs

from appliance.domain.actions import OPEN, ActionStatus, Effect, receipt_at_end
from appliance.domain.deliveries import Topic
from appliance.domain.errors import Conflict
from appliance.domain.events import Event, Kind, receipt_event
from appliance.domain.runs import ENDED, Goal, Move, Outcome, Result, RunState, Status
from appliance.domain.waits import WaitKind, WaitStatus, reconciliation_of
from appliance.storage import ledger, outbox, waits
from appliance.storage.journal import actions_in, turn_state
from appliance.storage.moves import move
from appliance.storage.rows import RunRow
from appliance.storage.states import current_state, open_waits
from appliance.storage.transaction import Transaction


def complete(tx: Transaction, run: RunRow, result: Result) -> None:
    run.result = result
    move(tx, run, Move.COMPLETE, outcome=result.outcome)
    outbox.report(tx, run, Topic.COMPLETED)


def fail(tx: Transaction, run: RunRow, result: Result) -> None:
    result = _wind_up(tx, run, result, "failed")
    tx.emit(run, Event(Kind.SESSION_ERROR, 0, {"runs": {run.id: {"error": result.error}}}))
    move(tx, run, Move.FAIL, outcome=result.outcome)
    outbox.report(tx, run, Topic.FAILED)


def cancel(tx: Transaction, run: RunRow) -> RunState:
    """A run that has already ended stays as it is."""
    if run.status in ENDED:
        return current_state(tx, run)
    tx.interrupt(run)
    result = _wind_up(tx, run, Result(Outcome(Goal.BLOCKED)), "was cancelled")
    move(tx, run, Move.CANCEL, outcome=result.outcome)
    return outbox.report(tx, run, Topic.CANCELLED)


def retry(tx: Transaction, run: RunRow) -> RunState:
    if run.status is Status.FAILED:
        run.result, run.outage_since, run.strikes = None, None, 0
        run.retries += 1
        move(tx, run, Move.RETRY, outcome=None, error=None)
    elif not run.retries or run.status is Status.CANCELLED:
        raise Conflict(f"only a failed run can be retried, and this one is {run.status}")
    return current_state(tx, run)


def _wind_up(tx: Transaction, run: RunRow, result: Result, ending: str) -> Result:
    settle_abandoned_attempt(tx, run)
    for row in open_waits(tx, run):
        if row.wait.kind is not WaitKind.RECONCILIATION:
            waits.close(tx, run, row, WaitStatus.VOID)
    gaps = []
    for action in actions_in(turn_state(tx, run, run.turn)).values():
        if action.status in OPEN:
            receipt = receipt_at_end(action, ending)
            tx.emit(run, receipt_event(action.id, run.turn, receipt))
            action.status = receipt.status
            if receipt.status is ActionStatus.UNKNOWN and action.effect is Effect.EXTERNAL:
                waits.open_wait(tx, run, reconciliation_of(action, run.id, run.session_id), None)
        if action.status is ActionStatus.UNKNOWN:
            gaps.append(action.gap)
    run.result = attrs.evolve(result, outcome=attrs.evolve(result.outcome, gaps=tuple(gaps)))
    return run.result


def settle_abandoned_attempt(tx: Transaction, run: RunRow) -> None:
    if run.reservation:
        ledger.settle(tx, run)
        tx.emit(run, Event(Kind.TASK_UPDATED, run.turn + 1, ledger.usage_patch(run)))

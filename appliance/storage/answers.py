"""What closes a wait: an answer, its deadline, or the late receipt that settles the question."""

import attrs

from appliance.domain.actions import ActionStatus, Evaluation, Receipt
from appliance.domain.codec import to_json
from appliance.domain.errors import Conflict
from appliance.domain.events import Event, Kind, receipt_event
from appliance.domain.runs import Result, RunState
from appliance.domain.waits import Answer, WaitKind, WaitStatus, receipt_for
from appliance.storage import endings, ledger, rules, waits
from appliance.storage.database import Connection
from appliance.storage.journal import actions_in, resend_if_old, turn_state
from appliance.storage.rows import RunRow, WaitRow, decode_wait
from appliance.storage.states import current_state, open_waits
from appliance.storage.transaction import Transaction

_CLOSED = {
    WaitStatus.ANSWERED: "this wait already has a different answer, and the first one stands",
    WaitStatus.EXPIRED: "this wait expired before the answer came",
    WaitStatus.VOID: "this wait is void: its run ended or was revised, or its action was settled otherwise",
}


def answer(tx: Transaction, run: RunRow, key: int, given: Answer, answered_by: str) -> RunState:
    """The first answer wins, and repeating it is harmless."""
    row = _wait(tx, key)
    wait = row.wait
    overdue = wait.status is WaitStatus.OPEN and row.deadline is not None and row.deadline <= tx.now
    if overdue or wait.status is not WaitStatus.OPEN:
        if to_json(wait.answer) != to_json(given):
            raise Conflict(_CLOSED[WaitStatus.EXPIRED if overdue else wait.status])
        return current_state(tx, tx.root_of(run))
    waits.close(tx, run, row, WaitStatus.ANSWERED, given, answered_by)
    tx.interrupt(run)
    if given.budget and wait.shortfall:
        ledger.raise_limits(tx, run, given.budget, daily=wait.shortfall.daily)
    if given.remember:
        rules.save(tx, run, wait, given.remember)
    if given.happened is False and run.parked_on == wait.id:
        to_run_again = {"status": ActionStatus.PENDING, "output": ""}
        tx.emit(run, Event(Kind.TASK_UPDATED, row.turn, {"tool_calls": {wait.action_id: to_run_again}}))
    else:
        _give_receipt(tx, run, row)
    waits.resume_if_parked_on(tx, run, row)
    return current_state(tx, tx.root_of(run))


def waiting_for_the_day(connection: Connection, tenant: str) -> list[WaitRow]:
    sql = "select doc from lingxi.waits where tenant = ? and status = 'open' and deadline is not null"
    rows = (decode_wait(doc) for (doc,) in connection.query(sql, tenant))
    return [row for row in rows if row.wait.shortfall and row.wait.shortfall.daily]


def try_budget_again(tx: Transaction, run: RunRow, key: int) -> None:
    """The budget that it waits for is shared, and has been raised through another's wait."""
    if (row := _wait(tx, key)).wait.status is WaitStatus.OPEN:
        waits.close(tx, run, row, WaitStatus.VOID)
        waits.resume_if_parked_on(tx, run, row)


def overdue(connection: Connection, now: float, limit: int) -> list[tuple[int, int]]:
    """The runs and keys of waits whose deadline has passed."""
    sql = "select run, key from lingxi.waits where deadline <= ? order by deadline limit ?"
    return [(run, key) for run, key in connection.query(sql, now, limit)]


def expire(tx: Transaction, run: RunRow, key: int) -> None:
    row = _wait(tx, key)
    wait = row.wait
    if wait.status is not WaitStatus.OPEN:
        return
    waits.close(tx, run, row, WaitStatus.EXPIRED)
    # So that its checks look at the journal, and find the gap.
    run.has_effects = True
    tx.interrupt(run)
    _give_receipt(tx, run, row)
    for parked in waits.parked_on(tx, row):
        # A leader's failure cancels its tasks.
        if parked.parked_on == wait.id:
            _give_up(tx, parked, row)


def _give_up(tx: Transaction, run: RunRow, row: WaitRow) -> None:
    wait = row.wait
    if wait.kind is WaitKind.RECONCILIATION:
        # The model might repeat the effect, so it does not get to go on.
        cause = f"Nobody said before the deadline whether `{wait.tool}` took effect."
        endings.fail(tx, run, Result.failure("outcome_unknown", cause))
    elif wait.shortfall and not wait.shortfall.daily:
        endings.fail(tx, run, Result.failure("budget_exhausted", wait.shortfall.describe()))
    else:
        waits.resume_if_parked_on(tx, run, row)


def accept_late_receipt(tx: Transaction, run: RunRow, fence: int, action_id: str, turn: int, receipt: Receipt) -> bool:
    """A thread that outlived its cancel or timeout knows what happened. One that was taken over has no say."""
    action = actions_in(turn_state(tx, run, turn))[action_id]
    if fence <= run.lost_fence or action.status is not ActionStatus.UNKNOWN:
        return False
    if receipt.status is ActionStatus.UNKNOWN:
        return True
    tx.emit(run, receipt_event(action_id, turn, receipt))
    _close_gap(tx, run, action_id)
    for row in open_waits(tx, run):
        if row.wait.action_id == action_id:
            waits.close(tx, run, row, WaitStatus.VOID)
            tx.interrupt(run)
            waits.resume_if_parked_on(tx, run, row)
    return True


def _give_receipt(tx: Transaction, run: RunRow, row: WaitRow) -> None:
    wait = row.wait
    if wait.action_id and (receipt := receipt_for(wait)):
        basis = f"denied by {wait.answered_by}" if wait.answer else "the approval expired"
        permission = Evaluation(False, basis) if wait.kind is WaitKind.APPROVAL else None
        tx.emit(run, receipt_event(wait.action_id, row.turn, receipt, permission))
        _close_gap(tx, run, wait.action_id)


def _close_gap(tx: Transaction, run: RunRow, action_id: str) -> None:
    """The outcomes of an ended run and of its leaders stop doubting an action whose fate is now known."""
    if run.parent:
        _close_gap(tx, tx.run(run.parent), action_id)
    if run.result is None:
        return
    outcome = run.result.outcome
    if (gaps := tuple(gap for gap in outcome.gaps if f"({action_id})" not in gap)) != outcome.gaps:
        resend_if_old(tx, run)
        run.result = attrs.evolve(run.result, outcome=attrs.evolve(outcome, gaps=gaps))
        tx.touch(run)
        tx.emit(run, Event(Kind.TASK_UPDATED, 0, {"runs": {run.id: {"outcome": run.result.outcome}}}))


def _wait(tx: Transaction, key: int) -> WaitRow:
    return tx.select(decode_wait, "select doc from lingxi.waits where key = ?", key)[0]

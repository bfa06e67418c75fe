"""How a run ends. Nothing stays open behind it but the reconciliation of an external effect."""

import attrs

from appliance.domain.actions import OPEN, ActionStatus, Effect, receipt_at_end
from appliance.domain.deliveries import Topic
from appliance.domain.errors import Conflict
from appliance.domain.events import Event, Kind, receipt_event
from appliance.domain.outcomes import Goal, Outcome
from appliance.domain.runs import ENDED, Move, Result, RunState, Status
from appliance.domain.waits import WaitKind, WaitStatus, reconciliation_of
from appliance.storage import graph, ledger, mail, outbox, waits
from appliance.storage.journal import actions_in, resend_if_old, state_of, turn_state
from appliance.storage.moves import move
from appliance.storage.rows import RunRow
from appliance.storage.states import current_state, open_waits
from appliance.storage.transaction import Transaction


def complete(tx: Transaction, run: RunRow, result: Result) -> None:
    if run.in_team:
        # A verdict ends a run whatever it has reserved. Only tasks that a failure blocked can be left.
        ledger.withdraw(tx, run)
        _cancel_tasks(tx, run)
    run.result = result
    _end(tx, run, Move.COMPLETE, Topic.COMPLETED)


def fail(tx: Transaction, run: RunRow, result: Result) -> None:
    if stopped := _wind_up(tx, run, result, "failed"):
        # To be read after a retry, or it would wait for them in vain.
        ids = ", ".join(f"`{task.task_id}`" for task in stopped)
        text = f"When you failed, these tasks were cancelled: {ids}. Delegate what is still needed under new ids."
        mail.post(tx, run, run.id, text, wake=False)
    tx.emit(
        run, Event(Kind.ERROR if run.parent else Kind.SESSION_ERROR, 0, {"runs": {run.id: {"error": result.error}}})
    )
    _end(tx, run, Move.FAIL, Topic.FAILED)


def cancel(tx: Transaction, run: RunRow, *, tell: bool = True) -> RunState:
    """A run that has already ended stays as it is. `tell` is whether a task's leader hears of it."""
    if run.status in ENDED:
        return current_state(tx, run)
    tx.interrupt(run)
    _wind_up(tx, run, Result(Outcome(Goal.BLOCKED)), "was cancelled")
    return _end(tx, run, Move.CANCEL, Topic.CANCELLED, tell=tell)


def retry(tx: Transaction, run: RunRow) -> RunState:
    if run.status is Status.FAILED:
        if run.parent:
            _check_retry_of_task(run, tx.run(run.parent))
        run.result, run.outage_since, run.strikes, run.repairs = None, None, 0, ()
        resend_if_old(tx, run)
        run.retries, run.shown_at = run.retries + 1, 0
        move(tx, run, Move.RETRY, outcome=None, error=None, **({"result": None} if run.parent else {}))
        if run.parent:
            # A leader that is about to end must notice that it has a task at work again.
            mail.notify(tx, tx.run(run.parent), wake=False)
            graph.release(tx, run)
            graph.reassess_dependents(tx, run)
    elif not run.retries or run.status is Status.CANCELLED:
        raise Conflict(f"only a failed run can be retried, and this one is {run.status}")
    return current_state(tx, run)


def _check_retry_of_task(task: RunRow, leader: RunRow) -> None:
    if task.review_id:
        raise Conflict("a review cannot be retried; retry the task that it was for")
    if leader.status in ENDED:
        raise Conflict(f"this task's leader is {leader.status}, and a task runs only for a leader at work")
    if leader.status is Status.QUEUED and not (leader.lane or leader.wake_at):
        raise Conflict("this task's leader is waiting for its turn; retry the task once the leader has started")


def _end(tx: Transaction, run: RunRow, how: Move, topic: Topic, *, tell: bool = True) -> RunState:
    assert run.result is not None
    run.shown_at = tx.session_of(run).seq
    move(tx, run, how, outcome=run.result.outcome)
    if run.parent:
        graph.after_end(tx, run, tell=tell)
    return outbox.report(tx, run, topic, deliver=run.parent is None)


def _wind_up(tx: Transaction, run: RunRow, result: Result, ending: str) -> list[RunRow]:
    """Returns the tasks that it cancelled."""
    tasks = _cancel_tasks(tx, run)
    gaps = [*result.outcome.gaps, *(gap for task in tasks if task.result for gap in task.result.outcome.gaps)]
    ledger.settle_abandoned_attempt(tx, run)
    for row in open_waits(tx, run):
        if row.wait.kind is not WaitKind.RECONCILIATION:
            waits.close(tx, run, row, WaitStatus.VOID)
    tx.flush()
    state = state_of(tx.connection, [run.key]) if run.has_effects else turn_state(tx, run, run.turn)
    for action in actions_in(state).values():
        if action.status in OPEN:
            receipt = receipt_at_end(action, ending)
            tx.emit(run, receipt_event(action.id, run.turn, receipt))
            action.status = receipt.status
            if receipt.status is ActionStatus.UNKNOWN and action.effect is Effect.EXTERNAL:
                waits.open_wait(tx, run, reconciliation_of(action, run.id, run.session_id), None)
        if action.status is ActionStatus.UNKNOWN:
            gaps.append(action.gap)
    run.result = attrs.evolve(result, outcome=attrs.evolve(result.outcome, gaps=tuple(dict.fromkeys(gaps))))
    return tasks


def _cancel_tasks(tx: Transaction, leader: RunRow) -> list[RunRow]:
    if not leader.leads:
        return []
    sql = "select key from lingxi.runs where parent = ? and position is not null order by position"
    keys = [key for (key,) in tx.query(sql, leader.key)]
    tx.lock_runs(keys)
    tasks = [tx.run(key) for key in keys]
    # Latest first, so that no cancel blocks a dependent or hands a scope on.
    for task in reversed(tasks):
        cancel(tx, task, tell=False)
    return tasks

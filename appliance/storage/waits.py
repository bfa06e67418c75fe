"""Opening and closing waits. A waiting run is only these rows: it holds no worker."""

import attrs

from appliance.domain.deliveries import Topic
from appliance.domain.events import Event, Kind, timestamp
from appliance.domain.runs import Move
from appliance.domain.waits import Answer, Wait, WaitStatus
from appliance.storage import ledger, outbox
from appliance.storage.moves import mark_active, move
from appliance.storage.rows import RunRow, WaitRow, new_key
from appliance.storage.states import open_waits, team_waits
from appliance.storage.transaction import Transaction


def open_wait(tx: Transaction, run: RunRow, wait: Wait, timeout: float | None) -> None:
    deadline = None if timeout is None else tx.now + timeout
    if deadline is not None:
        wait = attrs.evolve(wait, deadline=timestamp(deadline))
    root = run.root or run.key
    tx.add(WaitRow(new_key(), run.tenant, run.principal, run.session, run.key, root, run.turn, deadline, wait))
    run.open_waits += 1
    tx.touch(run)
    tx.emit(run, Event(Kind.BLOCKED, run.turn, {"waits": {wait.id: wait}}))


def park(tx: Transaction, run: RunRow, on: str, opening: list[tuple[Wait, float | None]]) -> None:
    """Open waits, and let go of the run until the one with the id `on` closes."""
    ledger.withdraw(tx, run)
    if run.in_team and any(wait.shortfall and ledger.raised_since(tx, run, wait.shortfall) for wait, _ in opening):
        move(tx, run, Move.REQUEUE)
        return
    if run.in_team and (shared := _same_shortfall(tx, run, [wait for wait, _ in opening])):
        shared.sharers += (run.key,)
        tx.save(shared)
        on, opening = shared.wait.id, []
    for wait, timeout in opening:
        open_wait(tx, run, wait, timeout)
    run.strikes = 0
    move(tx, run, Move.PARK, parked_on=on)
    outbox.report(tx, tx.root_of(run), Topic.WAITING, deliver=bool(opening))
    if run.root:
        outbox.report(tx, run, Topic.WAITING, deliver=False)


def close(
    tx: Transaction,
    run: RunRow,
    row: WaitRow,
    status: WaitStatus,
    answer: Answer | None = None,
    answered_by: str | None = None,
) -> None:
    row.wait = attrs.evolve(row.wait, status=status, answer=answer, answered_by=answered_by)
    run.open_waits -= 1
    tx.save(row)
    tx.touch(run)
    mark_active(tx, tx.session_of(run))
    record = {"status": status, "answer": answer, "answered_by": answered_by}
    tx.emit(run, Event(Kind.TASK_UPDATED, row.turn, {"waits": {row.wait.id: record}}))
    if status is not WaitStatus.EXPIRED:
        for sharer in parked_on(tx, row):
            if sharer is not run:
                move(tx, sharer, Move.RESUME)


def parked_on(tx: Transaction, row: WaitRow) -> list[RunRow]:
    return [run for run in map(tx.run, (row.run, *row.sharers)) if run.parked_on == row.wait.id]


def resume_if_parked_on(tx: Transaction, run: RunRow, row: WaitRow) -> None:
    if run.parked_on == row.wait.id:
        move(tx, run, Move.RESUME)


def void(tx: Transaction, run: RunRow, wait_id: str) -> None:
    """Withdraw a request for approval, or the approval that it got."""
    if rows := [row for row in open_waits(tx, run) if row.wait.id == wait_id]:
        close(tx, run, rows[0], WaitStatus.VOID)
    else:
        tx.emit(run, Event(Kind.TASK_UPDATED, run.turn, {"waits": {wait_id: {"status": WaitStatus.VOID}}}))


def _same_shortfall(tx: Transaction, run: RunRow, opening: list[Wait]) -> WaitRow | None:
    """A team shares its budget, so a person is asked once however many of its members it stops."""
    if not opening or (short := opening[0].shortfall) is None:
        return None
    rows = team_waits(tx, tx.root_of(run))
    return next((row for row in rows if row.wait.shortfall and row.wait.shortfall.daily == short.daily), None)

"""The one way that a run changes status, and what follows for its session."""

from typing import Any

from appliance.domain.events import Event, Kind
from appliance.domain.runs import ENDED, Move, Status, status_after
from appliance.domain.sessions import SessionStatus
from appliance.storage.rows import Lane, RunRow, SessionRow
from appliance.storage.states import session_activity
from appliance.storage.transaction import Transaction

# Takeovers without progress after which a run is tried alone, and after which it fails.
STRIKES_TO_ISOLATE = 3
STRIKES_TO_FAIL = 6

_KINDS = {
    Move.CLAIM: Kind.TASK_DISPATCHED,
    Move.PARK: Kind.TASK_BLOCKED,
    Move.COMPLETE: Kind.TASK_COMPLETED,
    Move.FAIL: Kind.TASK_FAILED,
}


def move(tx: Transaction, run: RunRow, how: Move, **fields: Any) -> None:
    """`fields` go into the run's record with its new status."""
    run.status = status_after(run.status, how)
    if run.wake_at:
        fields["deferred"] = None
    run.lane = run.wake_at = run.worker = run.parked_on = None
    tx.save(run)
    tx.emit(run, Event(_KINDS.get(how, Kind.TASK_UPDATED), 0, {"runs": {run.id: {"status": run.status, **fields}}}))
    session = tx.session_of(run)
    if how is Move.RETRY:
        line_up(tx, run)
    elif run.status in ENDED:
        _leave(tx, session, run)
    elif how is not Move.CLAIM:
        _activate(tx, session, run)


def line_up(tx: Transaction, run: RunRow) -> None:
    """Put a run at the end of its session's queue."""
    session = tx.session_of(run)
    run.position = session.seq
    session.unfinished += 1
    mark_active(tx, session)
    if session.active_key is None:
        _activate(tx, session, run)


def make_ready(tx: Transaction, run: RunRow) -> None:
    run.lane = Lane.ALONE if run.strikes >= STRIKES_TO_ISOLATE else Lane.READY
    tx.save(run)
    tx.news.ready = True


def unfinished_runs(tx: Transaction, session: SessionRow, limit: int) -> list[RunRow]:
    sql = "select key from lingxi.runs where session = ? and position is not null order by position limit ?"
    return [tx.run(key) for (key,) in tx.query(sql, session.key, limit)]


def mark_active(tx: Transaction, session: SessionRow) -> None:
    session.updated_at = tx.now
    tx.save(session)


def _leave(tx: Transaction, session: SessionRow, run: RunRow) -> None:
    session.unfinished -= 1
    mark_active(tx, session)
    if session.active_key == run.key:
        if session.unfinished:
            _activate(tx, session, unfinished_runs(tx, session, 1)[0])
        else:
            session.status, session.active_key, session.active_id = SessionStatus.IDLE, None, None
            _announce(tx, session, run)


def _activate(tx: Transaction, session: SessionRow, run: RunRow) -> None:
    waiting = run.status is Status.WAITING
    if not waiting:
        make_ready(tx, run)
    status = SessionStatus.WAITING if waiting else SessionStatus.BUSY
    if (session.status, session.active_key) != (status, run.key):
        session.status, session.active_key, session.active_id = status, run.key, run.id
        mark_active(tx, session)
        _announce(tx, session, run)


def _announce(tx: Transaction, session: SessionRow, run: RunRow) -> None:
    tx.emit(run, Event(Kind.SESSION_STATUS_CHANGED, 0, {"session": {session.id: session_activity(session)}}))

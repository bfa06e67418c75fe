"""The one way that a run changes status, and what follows for its session."""

from typing import Any

from appliance.domain.events import Event, Kind, Patch
from appliance.domain.runs import ENDED, Move, Status, status_after
from appliance.domain.sessions import LeaderStatus, SessionStatus
from appliance.storage.rows import Lane, RunRow, SessionRow
from appliance.storage.states import agent_record, session_activity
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


def move(tx: Transaction, run: RunRow, how: Move, parked_on: str | None = None, **fields: Any) -> None:
    """`fields` go into the run's record with its new status. A run parked on no wait awaits its team."""
    was_running, was_parked = run.status is Status.RUNNING, run.parked_on is not None
    run.status = status_after(run.status, how)
    if run.wake_at:
        fields["deferred"] = None
    if run.blocked_by:
        fields["blocked"] = fields["blocked_by"] = None
    run.lane = run.wake_at = run.worker = run.blocked_by = run.activity = None
    run.parked_on = parked_on
    if announced := run.in_team and (was_running or how is Move.CLAIM):
        run.active_at = tx.now
    tx.save(run)
    kind = _KINDS.get(how, Kind.TASK_UPDATED)
    task = {"runs": {run.id: {"status": run.status, **fields}}}
    agent = {"agents": {run.id: agent_record(run)}}
    if announced:
        tx.emit(run, Event(kind, 0, task))
        tx.emit(run, Event(Kind.AGENT_EXITED if was_running else Kind.AGENT_STARTED, 0, agent))
    else:
        tx.emit(run, Event(kind, 0, task | agent))
    if how in (Move.REQUEUE, Move.RESUME):
        make_ready(tx, run)
    if run.root:
        if change := (parked_on is not None) - was_parked:
            root = tx.run(run.root)
            root.parked_tasks += change
            tx.touch(root)
            refresh_session(tx, root)
    elif how is Move.RETRY:
        line_up(tx, run)
    elif run.status in ENDED:
        _leave(tx, tx.session_of(run), run)
    elif how is not Move.CLAIM:
        refresh_session(tx, run)


def set_activity(tx: Transaction, run: RunRow, activity: str) -> Patch:
    """For members of a team: a run on its own is shown by its drafts and tool calls. Returns the patch."""
    run.activity, run.active_at = activity, tx.now
    return {"agents": {run.id: agent_record(run)}}


def show_activity(tx: Transaction, run: RunRow, turn: int, activity: str) -> None:
    tx.emit(run, Event(Kind.TASK_UPDATED, turn, set_activity(tx, run, activity)))


def line_up(tx: Transaction, run: RunRow) -> None:
    """Put a root run at the end of its session's queue."""
    session = tx.session_of(run)
    run.position = session.seq
    session.unfinished += 1
    session.latest_key = run.key
    mark_active(tx, session)
    if session.active_key is None:
        _activate(tx, session, run)


def make_ready(tx: Transaction, run: RunRow) -> None:
    run.lane = Lane.ALONE if run.strikes >= STRIKES_TO_ISOLATE else Lane.READY
    tx.save(run)
    tx.news.ready = True


def unfinished_roots(tx: Transaction, session: SessionRow, limit: int) -> list[RunRow]:
    sql = """
    select key from lingxi.runs where session = ? and position is not null and parent is null
    order by position limit ?"""
    return [tx.run(key) for (key,) in tx.query(sql, session.key, limit)]


def mark_active(tx: Transaction, session: SessionRow) -> None:
    session.updated_at = tx.now
    tx.save(session)


def refresh_session(tx: Transaction, root: RunRow) -> None:
    """Show the state of the session's active run."""
    status = SessionStatus.WAITING if root.parked_on or root.parked_tasks else SessionStatus.BUSY
    leader = LeaderStatus.BUSY
    if root.status is Status.WAITING:
        leader = LeaderStatus.REVIEWING if root.reviews_under_way and root.awaits_team else LeaderStatus.WAITING
    _show(tx, root, status, leader, root)


def _leave(tx: Transaction, session: SessionRow, run: RunRow) -> None:
    session.unfinished -= 1
    mark_active(tx, session)
    if session.active_key == run.key:
        if session.unfinished:
            _activate(tx, session, unfinished_roots(tx, session, 1)[0])
        else:
            _show(tx, run, SessionStatus.IDLE, LeaderStatus.IDLE, None)


def _activate(tx: Transaction, session: SessionRow, run: RunRow) -> None:
    make_ready(tx, run)
    refresh_session(tx, run)


def _show(tx: Transaction, run: RunRow, status: SessionStatus, leader: LeaderStatus, active: RunRow | None) -> None:
    session = tx.session_of(run)
    shown = (status, leader, *((active.key, active.id) if active else (None, None)))
    if shown != (session.status, session.leader, session.active_key, session.active_id):
        session.status, session.leader = status, leader
        session.active_key, session.active_id = (active.key, active.id) if active else (None, None)
        mark_active(tx, session)
        tx.emit(run, Event(Kind.SESSION_STATUS_CHANGED, 0, {"session": {session.id: session_activity(session)}}))

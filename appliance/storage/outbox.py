"""The delivery outbox. A row commits with the state that it reports.

Only a session's first pending delivery to a receiver is ever due, which keeps them in order. One that has
failed for good steps aside, and a retry puts it at the end of the line.
"""

import secrets

import attrs
import msgspec

from appliance.domain.deliveries import Delivery, DeliveryState, Topic
from appliance.domain.events import Event, Kind, timestamp
from appliance.domain.requests import Identity
from appliance.domain.runs import DeliveryStatus, RunState
from appliance.storage.database import Connection
from appliance.storage.journal import resend_if_old
from appliance.storage.moves import mark_active
from appliance.storage.rows import OutboxRow, RunRow, SessionRow, decode_outbox, decode_run, new_key
from appliance.storage.states import current_state, find_run
from appliance.storage.transaction import Transaction


@attrs.frozen
class Dispatch:
    """One attempt at a delivery."""

    key: int
    run: int
    attempt: int
    failures: int
    delivery: Delivery


def report(tx: Transaction, run: RunRow, topic: Topic, *, deliver: bool = True) -> RunState:
    """Tell this process's waiters, and every receiver, that a run has ended or needs a person."""
    receivers = dict.fromkeys(run.receivers + tx.receivers) if deliver else {}
    if receivers:
        _set_status(tx, run, DeliveryStatus.PENDING)
    state = tx.news.settled[run.name] = current_state(tx, run)
    for receiver in receivers:
        id = f"msg_{secrets.token_hex(12)}"
        row = OutboxRow(new_key(), id, run.session, run.key, receiver, topic, tx.now, 0, state)
        tx.add(row)
        _line_up(tx, run, row)
    return state


def next_due(connection: Connection, receiver: str) -> float | None:
    sql = "select due_at from lingxi.outbox where receiver = ? and due_at is not null order by due_at limit 1"
    return next((due_at for (due_at,) in connection.query(sql, receiver)), None)


def take(tx: Transaction, receiver: str, limit: int, lease: float) -> list[Dispatch]:
    due = "select o.doc from lingxi.outbox o where receiver = ? and due_at <= ? order by due_at limit ? {lock o}"
    if not (rows := tx.select(decode_outbox, due, receiver, tx.now, limit)):
        return []
    requests = f"""
    select r.doc, e.patch from lingxi.runs r join lingxi.events e on e.run = r.key and e.turn = 0
    where e.run in (?*) and e.kind = '{Kind.TASK_CREATED}'"""
    runs = {(run := decode_run(doc)).key: (run, patch) for doc, patch in tx.query(requests, [r.run for r in rows])}
    dispatches = []
    for row in rows:
        row.attempts += 1
        row.due_at = tx.now + lease
        tx.save(row)
        run, patch = runs[row.run]
        metadata = msgspec.json.decode(patch)["runs"][run.id].get("metadata", {})
        assert row.state is not None
        at = timestamp(row.created_at)
        delivery = Delivery(row.id, row.topic, at, run.tenant, run.principal, metadata, row.state)
        dispatches.append(Dispatch(row.key, row.run, row.attempts, row.failures, delivery))
    return dispatches


def extend(tx: Transaction, dispatch: Dispatch, lease: float) -> None:
    if (row := _locked(tx, dispatch.key)).status is DeliveryStatus.PENDING and row.attempts == dispatch.attempt:
        row.due_at = tx.now + lease
        tx.save(row)


def conclude(tx: Transaction, dispatch: Dispatch, error: str | None, retry_in: float | None) -> None:
    """Record an attempt: delivered, to be tried again, or failed for good."""
    run = tx.run(dispatch.run)
    row = _locked(tx, dispatch.key)
    # A success counts even if its lease had lapsed; a failure counts once.
    stale = error is not None and (row.attempts, row.failures) != (dispatch.attempt, dispatch.failures)
    if row.status is not DeliveryStatus.PENDING or row.due_at is None or stale:
        return
    row.error = error
    row.failures += error is not None
    tx.save(row)
    if error is not None and retry_in is not None:
        row.due_at = tx.now + retry_in
        return
    row.status, row.due_at = DeliveryStatus.FAILED if error else DeliveryStatus.DELIVERED, None
    if error is None:
        row.state = None
    session = tx.session_of(run)
    if _count(tx, session, row.receiver, -1):
        first = """
        select o.doc from lingxi.outbox o where session = ? and receiver = ? and status = 'pending'
        order by position limit 1"""
        _make_due(tx, tx.select(decode_outbox, first, session.key, row.receiver)[0])
    statuses = {status for (status,) in tx.query("select status from lingxi.outbox where run = ?", run.key)}
    worst = (DeliveryStatus.PENDING, DeliveryStatus.FAILED, DeliveryStatus.DELIVERED)
    _set_status(tx, run, next(status for status in worst if status in statuses))


def retry(tx: Transaction, run: RunRow) -> RunState:
    failed = "select doc from lingxi.outbox where run = ? and status = 'failed' order by position"
    for row in tx.select(decode_outbox, failed, run.key):
        row.status, row.failures = DeliveryStatus.PENDING, 0
        _set_status(tx, run, DeliveryStatus.PENDING)
        _line_up(tx, run, row)
    return current_state(tx, run)


def list_deliveries(connection: Connection, identity: Identity, run_id: str) -> list[DeliveryState]:
    run, _ = find_run(connection, identity, run_id)
    docs = connection.query("select doc from lingxi.outbox where run = ? order by position, key", run.key)
    rows = (decode_outbox(doc) for (doc,) in docs)
    return [DeliveryState(r.id, run.id, r.receiver, r.topic, r.status, r.attempts, r.error) for r in rows]


def _line_up(tx: Transaction, run: RunRow, row: OutboxRow) -> None:
    session = tx.session_of(run)
    row.position = session.seq
    tx.save(row)
    if _count(tx, session, row.receiver, 1) == 1:
        _make_due(tx, row)


def _count(tx: Transaction, session: SessionRow, receiver: str, more: int) -> int:
    pending = session.undelivered.get(receiver, 0) + more
    session.undelivered = {**session.undelivered, receiver: pending}
    mark_active(tx, session)
    return pending


def _make_due(tx: Transaction, row: OutboxRow) -> None:
    row.due_at = tx.now
    tx.save(row)
    tx.news.deliverable = True


def _set_status(tx: Transaction, run: RunRow, status: DeliveryStatus) -> None:
    resend_if_old(tx, run)
    run.delivery = status
    tx.touch(run)
    tx.emit(run, Event(Kind.TASK_UPDATED, 0, {"runs": {run.id: {"delivery": status}}}))


def _locked(tx: Transaction, key: int) -> OutboxRow:
    for row in tx.select(decode_outbox, "select o.doc from lingxi.outbox o where o.key = ? {lock o}", key):
        return row
    raise tx.why_missing("outbox", key)

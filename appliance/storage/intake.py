"""How requests and revisions come in. Each is safe to send again."""

import secrets
import sqlite3
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import attrs

from appliance.domain.codec import digest
from appliance.domain.errors import Conflict, InvalidRequest
from appliance.domain.events import Event, Kind
from appliance.domain.messages import StoredFile
from appliance.domain.requests import AGENT_KIND, Identity, OnBusy, Request
from appliance.domain.runs import ENDED, DeliveryStatus, RunState, Status
from appliance.domain.sessions import MAX_UNFINISHED_RUNS, UNTITLED, title_from
from appliance.domain.waits import WaitKind, WaitStatus
from appliance.storage import mail, waits
from appliance.storage.database import Connection, Contended
from appliance.storage.journal import turn_state
from appliance.storage.moves import line_up
from appliance.storage.rows import RunRow, SessionRow, name_of, new_key
from appliance.storage.sessions import cancel_all
from appliance.storage.states import agent_record, current_state, not_found, open_waits, session_record
from appliance.storage.transaction import Transaction
from appliance.storage.writes import Point, Write

_JOIN_ATTEMPTS = 3
# The fields of a request that its run's record holds.
_RECORDED = ("agent_id", "kind", "permission", "budget", "metadata", "output_schema", "obligations", "wait_timeout")


def enqueue(
    identity: Identity, request: Request, default_workspace: str | None = None, files: Sequence[StoredFile] = ()
) -> Write[RunState]:
    """The write that accepts a request. Missing ids are made here, so that sending it again is safe."""
    fingerprint = digest(identity.principal_id, attrs.evolve(request, attachments=None) if files else request, files)
    run_id, session_id = ids_of(request)
    run_name, session_name = name_of(identity.tenant_id, run_id), name_of(identity.tenant_id, session_id)

    def apply(tx: Transaction) -> RunState:
        if known := tx.run_named(run_name):
            if known.digest != fingerprint:
                raise Conflict(f"the id {run_id!r} belongs to a different request; choose a new id")
            return current_state(tx, tx.run(known.steered) if known.steered else known)
        if session := tx.session_named(session_name):
            _check_session(session, identity, request)
            if not session.seq and session.title == UNTITLED:
                session.title = title_from(request.text)
        else:
            owner = identity.tenant_id, identity.principal_id
            workspace = default_workspace if request.workspace is None else request.workspace or None
            session = SessionRow(new_key(), *owner, session_id, title_from(request.text), tx.now, tx.now, workspace)
            tx.add(session)
        run = RunRow(
            new_key(),
            session.key,
            session.tenant,
            session.principal,
            run_id,
            session_id,
            fingerprint,
            identity.operator,
            request.kind,
            request.agent_id,
            receivers=tx.receivers,
        )
        if session.active_key and request.on_busy is OnBusy.STEER:
            return _steer(tx, tx.run(session.active_key), run, request, files)
        if request.on_busy is OnBusy.REPLACE:
            cancel_all(tx, session)
        if request.mcp is not None:
            session.mcp = request.mcp
        _create(tx, run, request, files)
        return current_state(tx, run)

    return Write(Point.ENQUEUE, apply, run_name=run_name, session_name=session_name)


def ids_of(request: Request) -> tuple[str, str]:
    """The run's and the session's. A new session's follows from its run's, so a resend finds the same one."""
    run_id = request.id or f"r-{secrets.token_hex(8)}"
    return run_id, request.session_id or f"s-{digest(run_id)[:16]}"


def enqueue_within(driver: Any, write: Write[RunState]) -> RunState:
    """Apply an `enqueue` inside the transaction of the caller's own connection."""
    assert write.run_name is not None
    assert write.session_name is not None
    attempts = 0
    while True:
        try:
            with _join(driver) as connection:
                tx = Transaction(connection)
                tx.look_up([write.run_name], [write.session_name])
                state = tx.perform(write.apply)
                tx.flush()
            return state
        except Contended:
            # Someone else created the session or the run first, and by now has committed it.
            if (attempts := attempts + 1) == _JOIN_ATTEMPTS:
                raise


def revise(tx: Transaction, run: RunRow, text: str, id: str | None) -> RunState:
    """Without an id, a revision that repeats the latest one is taken for a resend."""
    messages = turn_state(tx, run, 0)["messages"].values()
    revisions = [message for message in messages if "version" in message]
    repeated = [r for r in revisions if r.get("revision_id") == id] if id else revisions[-1:]
    if repeated and digest(repeated[0]["text"]) == digest(text):
        return current_state(tx, run)
    if repeated and id:
        raise Conflict(f"the id {id!r} belongs to a different revision; choose a new id")
    return _add_revision(tx, run, text, id)


def _add_revision(
    tx: Transaction, run: RunRow, text: str, id: str | None, files: Sequence[StoredFile] = ()
) -> RunState:
    if run.status in ENDED:
        raise Conflict(f"this run is {run.status}; send a new request to its session instead")
    if run.kind != AGENT_KIND:
        raise Conflict("this run belongs to a processor, which takes no revisions")
    run.version, run.repairs = run.version + 1, ()
    tx.interrupt(run)
    message = _message(run, text, files) | {"version": run.version, "revision_id": id}
    patch = {"messages": {f"{run.id}.v{run.version}": message}, "runs": {run.id: {"version": run.version}}}
    tx.emit(run, Event(Kind.MESSAGE_SENT, 0, patch))
    for row in open_waits(tx, run):
        if row.wait.kind in (WaitKind.APPROVAL, WaitKind.INPUT):
            waits.close(tx, run, row, WaitStatus.VOID)
            waits.resume_if_parked_on(tx, run, row)
    mail.wake_if_awaiting_team(tx, run)
    return current_state(tx, run)


def _steer(
    tx: Transaction, active: RunRow, stand_in: RunRow, request: Request, files: Sequence[StoredFile]
) -> RunState:
    terms = turn_state(tx, active, 0)["runs"][active.id]
    for name in ("agent_id", "permission", "budget", "obligations", "output_schema"):
        if (asked := getattr(request, name)) is not None and digest(asked) != digest(terms.get(name)):
            raise Conflict(f"steering cannot change the {name} of the run in progress; use on_busy `replace`")
    state = _add_revision(tx, active, request.text, stand_in.id, files)
    stand_in.steered, stand_in.status = active.key, Status.COMPLETED
    active.steered_by += (stand_in.key,)
    tx.add(stand_in)
    return state


def _check_session(session: SessionRow, identity: Identity, request: Request) -> None:
    if not identity.may_see(session.tenant, session.principal):
        raise not_found("session", session.id)
    if request.workspace not in (None, session.workspace or ""):
        raise Conflict(f"the session {session.id!r} works in {session.workspace or 'its own home'}; start a new one")
    if session.unfinished >= MAX_UNFINISHED_RUNS and request.on_busy is OnBusy.QUEUE:
        raise Conflict(f"the session already has {MAX_UNFINISHED_RUNS:,} unfinished runs, which is the limit")


def _create(tx: Transaction, run: RunRow, request: Request, files: Sequence[StoredFile]) -> None:
    record = {name: value for name in _RECORDED if (value := getattr(request, name)) is not None}
    record_creation(tx, run, record, request.text, files)
    line_up(tx, run)
    tx.news.enqueued.append(run)


def record_creation(
    tx: Transaction, run: RunRow, fields: dict[str, Any], text: str, files: Sequence[StoredFile] = ()
) -> None:
    tx.add(run)
    record = {"status": run.status, "delivery": DeliveryStatus.NONE, "version": run.version, **fields}
    patch: dict[str, Any] = {"runs": {run.id: record}, "usage": {run.id: run.usage}}
    patch["agents"] = {run.id: agent_record(run)}
    if (session := tx.session_of(run)).seq == 0:
        patch["session"] = {session.id: session_record(session)}
    tx.emit(run, Event(Kind.TASK_CREATED, 0, patch))
    tx.emit(run, Event(Kind.MESSAGE_SENT, 0, {"messages": {f"{run.id}.0": _message(run, text, files)}}))


def _message(run: RunRow, text: str, files: Sequence[StoredFile]) -> dict[str, Any]:
    return {"run_id": run.id, "role": "user", "text": text} | ({"attachments": files} if files else {})


def _join(driver: Any) -> AbstractContextManager[Connection]:
    if isinstance(driver, sqlite3.Connection):
        from appliance.storage import sqlite

        return sqlite.join_transaction(driver)
    import psycopg

    if not isinstance(driver, psycopg.Connection):
        raise InvalidRequest(
            f"expected a psycopg 3 or sqlite3 connection, not {type(driver).__name__}. In Django that is"
            " `connection.connection`, and in SQLAlchemy `session.connection().connection.driver_connection`."
        )
    from appliance.storage import postgres_connection

    return postgres_connection.join_transaction(driver)

"""Rows as callers see them."""

from collections.abc import Iterable
from typing import Any

from appliance.domain.errors import NotFound
from appliance.domain.events import timestamp
from appliance.domain.requests import Identity, is_id
from appliance.domain.runs import Deferral, RunState, Status
from appliance.domain.sessions import SessionSummary
from appliance.domain.teams import LEADER
from appliance.domain.waits import Wait
from appliance.storage.database import Connection
from appliance.storage.rows import RunRow, SessionRow, WaitRow, decode_run, decode_session, decode_wait, name_of
from appliance.storage.transaction import Transaction

_RUN_WITH_WAITS = """
select r.doc, s.doc, s.seq, w.doc from lingxi.runs r join lingxi.sessions s on s.key = r.session
left join lingxi.waits w on w.session = r.session and (w.run = r.key or w.root = r.key) and w.status = 'open'
"""


def run_state(run: RunRow, session: SessionRow, waits: Iterable[Wait]) -> RunState:
    result = run.result
    behind = run.status is Status.QUEUED and not run.parent and session.active_key != run.key
    return RunState(
        id=run.id,
        session_id=run.session_id,
        status=run.status,
        outcome=result.outcome if result else None,
        delivery=run.delivery,
        answer=result.answer if result else None,
        error=result.error if result else None,
        waits=tuple(waits),
        blocked_by=session.active_id if behind else run.blocked_by,
        deferred=deferral(run),
        usage=run.usage,
        version=run.version,
        artifacts=run.artifacts,
    )


def deferral(run: RunRow) -> Deferral | None:
    return Deferral(timestamp(run.wake_at), run.deferred_because) if run.wake_at else None


def open_waits(tx: Transaction, run: RunRow) -> list[WaitRow]:
    if not run.open_waits:
        return []
    sql = "select doc from lingxi.waits where session = ? and run = ? and status = 'open' order by key"
    return tx.select(decode_wait, sql, run.session, run.key)


def team_waits(tx: Transaction, run: RunRow) -> list[WaitRow]:
    """A root's are those of its whole tree."""
    if not run.team_size:
        return open_waits(tx, run)
    sql = "select doc from lingxi.waits where session = ? and root = ? and status = 'open' order by key"
    return tx.select(decode_wait, sql, run.session, run.key)


def current_state(tx: Transaction, run: RunRow) -> RunState:
    return run_state(run, tx.session_of(run), (row.wait for row in team_waits(tx, run)))


def agent_record(run: RunRow) -> dict[str, Any]:
    record = {"role": run.roles[-1] if run.roles else LEADER, "status": run.status}
    if run.in_team:
        return record | {"activity": run.activity, "heartbeat_at": run.active_at and timestamp(run.active_at)}
    return record


def runs_by_key(connection: Connection, keys: list[int]) -> list[RunRow]:
    return [decode_run(doc) for (doc,) in connection.query("select doc from lingxi.runs where key in (?*)", keys)]


def members(connection: Connection, leaders: list[int]) -> list[RunRow]:
    """The tasks of these runs, and theirs in turn."""
    docs = connection.query("select doc from lingxi.runs where parent in (?*) order by key", leaders) if leaders else []
    tasks = [decode_run(doc) for (doc,) in docs]
    return tasks and tasks + members(connection, [task.key for task in tasks if task.leads])


def session_record(session: SessionRow) -> dict[str, Any]:
    return {
        "title": session.title,
        "workspace": session.workspace,
        "created_at": timestamp(session.created_at),
        **session_activity(session),
    }


def session_activity(session: SessionRow) -> dict[str, Any]:
    return {"status": session.status, "leader": session.leader, "active_run": session.active_id}


def find_run(connection: Connection, identity: Identity, run_id: str) -> tuple[RunRow, RunState]:
    """One statement, so the three states and the waits belong together."""
    name = name_of(identity.tenant_id, run_id)
    rows = connection.query(f"{_RUN_WITH_WAITS} where r.name = ?", name) if is_id(run_id) else []
    if not rows or not identity.may_see((run := decode_run(rows[0][0])).tenant, run.principal):
        raise not_found("run", run_id)
    if run.steered:
        rows = connection.query(f"{_RUN_WITH_WAITS} where r.key = ?", run.steered)
        run = decode_run(rows[0][0])
    waits = sorted((decode_wait(doc) for *_, doc in rows if doc), key=lambda row: row.key)
    return run, run_state(run, decode_session(*rows[0][1:3]), (row.wait for row in waits))


def find_session(connection: Connection, identity: Identity, session_id: str) -> SessionRow:
    sql = "select doc, seq from lingxi.sessions where name = ?"
    for row in connection.query(sql, name_of(identity.tenant_id, session_id)) if is_id(session_id) else []:
        if identity.may_see((session := decode_session(*row)).tenant, session.principal):
            return session
    raise not_found("session", session_id)


def find_wait(connection: Connection, identity: Identity, wait_id: str) -> tuple[WaitRow, RunRow]:
    sql = "select w.doc, r.doc from lingxi.waits w join lingxi.runs r on r.key = w.run where w.name = ?"
    for doc, run_doc in connection.query(sql, name_of(identity.tenant_id, wait_id)) if is_id(wait_id) else []:
        if identity.may_see((row := decode_wait(doc)).tenant, row.principal):
            return row, decode_run(run_doc)
    raise not_found("wait", wait_id)


def visible_to(identity: Identity) -> tuple[str, list[str]]:
    """A condition on `tenant` and `principal`, with its parameters."""
    if identity.operator:
        return "tenant = ?", [identity.tenant_id]
    return "tenant = ? and principal = ?", [identity.tenant_id, identity.principal_id]


def list_waits(connection: Connection, identity: Identity, limit: int, offset: int) -> list[Wait]:
    visible, owner = visible_to(identity)
    sql = f"select doc from lingxi.waits where {visible} and status = 'open' order by key limit ? offset ?"
    return [decode_wait(doc).wait for (doc,) in connection.query(sql, *owner, limit, offset)]


def summary(session: SessionRow) -> SessionSummary:
    times = timestamp(session.created_at), timestamp(session.updated_at)
    return SessionSummary(
        session.id, session.title, session.status, session.active_id, session.workspace, session.seq, *times
    )


def not_found(what: str, id: object) -> NotFound:
    return NotFound(f"there is no {what} {str(id)[:200]!r}")

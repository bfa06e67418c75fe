"""Creating, listing, renaming and deleting sessions."""

import re
from typing import Any

from appliance.domain.errors import Conflict
from appliance.domain.events import Event, Kind
from appliance.domain.requests import Identity
from appliance.domain.sessions import UNTITLED, SessionSummary
from appliance.storage import endings, rules
from appliance.storage.database import Connection
from appliance.storage.moves import mark_active, unfinished_roots
from appliance.storage.rows import DELETED, SessionRow, decode_session, name_of, new_key
from appliance.storage.states import not_found, runs_by_key, summary, visible_to
from appliance.storage.transaction import Transaction
from appliance.storage.writes import Point, Write


def list_sessions(connection: Connection, identity: Identity, limit: int, offset: int, search: str) -> list[SessionRow]:
    """The most recently active first. Every word of `search` must be in the title or the id."""
    visible, owner = visible_to(identity)
    patterns = ["%" + re.sub(r"([%_!])", r"!\1", word) + "%" for word in search.casefold().split()[:8]]
    matching = "".join(" and search like ? escape '!'" for _ in patterns)
    sql = f"""
    select doc, seq from lingxi.sessions where {visible} and seq <> {DELETED} {matching}
    order by updated_at desc, key desc limit ? offset ?"""
    return [decode_session(*row) for row in connection.query(sql, *owner, *patterns, limit, offset)]


def changed_since(connection: Connection, identity: Identity, since: float, limit: int) -> list[SessionRow]:
    """Deleted ones too."""
    visible, owner = visible_to(identity)
    sql = f"select doc, seq from lingxi.sessions where {visible} and updated_at >= ? order by updated_at desc limit ?"
    return [decode_session(*row) for row in connection.query(sql, *owner, since, limit)]


def create(
    identity: Identity, id: str, workspace: str | None, default_workspace: str | None, mcp: dict[str, Any] | None
) -> Write[SessionSummary]:
    """Set a session up ahead of its first request. One that exists keeps its folder, and takes the MCP servers."""
    name = name_of(identity.tenant_id, id)

    def apply(tx: Transaction) -> SessionSummary:
        tx.look_up([], [name])
        if (session := tx.session_named(name)) is None:
            owner = identity.tenant_id, identity.principal_id
            folder = default_workspace if workspace is None else workspace or None
            session = SessionRow(new_key(), *owner, id, UNTITLED, tx.now, tx.now, folder, mcp)
            tx.add(session)
        elif not identity.may_see(session.tenant, session.principal):
            raise not_found("session", id)
        elif workspace not in (None, session.workspace or ""):
            raise Conflict(f"the id {id!r} belongs to a session that works elsewhere; choose a new id")
        elif mcp not in (None, session.mcp):
            # A worker writes back its own copy of the row for as long as the seq has not moved.
            if session.unfinished:
                raise Conflict("the session's MCP servers cannot change while it has a run in progress")
            session.mcp = mcp
            tx.save(session)
        return summary(session)

    return Write(Point.ENQUEUE, apply)


def locked(tx: Transaction, found: SessionRow) -> SessionRow:
    name = name_of(found.tenant, found.id)
    tx.look_up([], [name])
    if (session := tx.session_named(name)) is None or session.key != found.key:
        raise not_found("session", found.id)
    return session


def rename(tx: Transaction, session: SessionRow, title: str) -> SessionSummary:
    if session.title != title:
        # Without a run there is no journal yet, and its first event will carry the title.
        run = tx.run(session.latest_key) if session.latest_key else None
        session.title = title
        mark_active(tx, session)
        if run:
            tx.emit(run, Event(Kind.SESSION_STATUS_CHANGED, 0, {"session": {session.id: {"title": title}}}))
    return summary(session)


def cancel_all(tx: Transaction, session: SessionRow) -> None:
    """Latest first, so that no cancel makes another run ready."""
    for run in reversed(unfinished_roots(tx, session, session.unfinished)) if session.unfinished else ():
        endings.cancel(tx, run)


def delete(tx: Transaction, session: SessionRow) -> None:
    """Leaves only the session's key and id, by which followers and former workers learn that it is gone."""
    cancel_all(tx, session)
    runs = [run for (run,) in tx.query("select distinct run from lingxi.events where session = ?", session.key)]
    for table in ("outbox", "waits"):
        tx.execute(f"delete from lingxi.{table} where run = ?", *((run,) for run in runs))
    stand_ins = [key for run in runs_by_key(tx.connection, runs) for key in run.steered_by]
    tx.execute("delete from lingxi.runs where key = ?", *((run,) for run in runs + stand_ins))
    for table in ("events", "pages", "artifacts", "memory_copies"):
        tx.execute(f"delete from lingxi.{table} where session = ?", (session.key,))
    owner = Identity(session.tenant, session.principal)
    for rule in rules.list_rules(tx.connection, owner):
        if rule.target == session.id:
            rules.revoke(tx, owner, rule.id)
    tx.execute("update lingxi.sessions set name = ? where key = ?", (name_of("", str(session.key)), session.key))
    session.title, session.workspace, session.mcp, session.seq = "", None, None, DELETED
    session.updated_at = tx.now
    tx.save(session)
    tx.news.deleted.append(session)

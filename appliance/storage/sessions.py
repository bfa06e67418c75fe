"""Listing, renaming and deleting sessions."""

import re

from appliance.domain.events import Event, Kind
from appliance.domain.requests import Identity
from appliance.storage import endings, rules
from appliance.storage.database import Connection
from appliance.storage.moves import mark_active, unfinished_roots
from appliance.storage.rows import DELETED, SessionRow, decode_session, name_of
from appliance.storage.states import runs_by_key, visible_to
from appliance.storage.transaction import Transaction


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


def rename(tx: Transaction, latest_run: int, title: str) -> SessionRow:
    run = tx.run(latest_run)
    session = tx.session_of(run)
    if session.title != title:
        session.title = title
        mark_active(tx, session)
        tx.emit(run, Event(Kind.SESSION_STATUS_CHANGED, 0, {"session": {session.id: {"title": title}}}))
    return session


def cancel_all(tx: Transaction, session: SessionRow) -> None:
    """Latest first, so that no cancel makes another run ready."""
    for run in reversed(unfinished_roots(tx, session, session.unfinished)) if session.unfinished else ():
        endings.cancel(tx, run)


def delete(tx: Transaction, latest_run: int) -> None:
    """Leaves only the session's key and id, by which followers and former workers learn that it is gone."""
    session = tx.session_of(tx.run(latest_run))
    cancel_all(tx, session)
    runs = [run for (run,) in tx.query("select distinct run from lingxi.events where session = ?", session.key)]
    for table in ("outbox", "waits"):
        tx.execute(f"delete from lingxi.{table} where run = ?", *((run,) for run in runs))
    stand_ins = [key for run in runs_by_key(tx.connection, runs) for key in run.steered_by]
    tx.execute("delete from lingxi.runs where key = ?", *((run,) for run in runs + stand_ins))
    for table in ("events", "pages", "artifacts"):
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

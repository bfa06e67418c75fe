"""ACP connections over HTTP and what they follow, kept here so that any serving process can answer them."""

import attrs
import msgspec

from appliance.domain.codec import to_json
from appliance.domain.errors import Conflict
from appliance.storage.database import Connection
from appliance.storage.rows import new_key
from appliance.storage.transaction import Transaction

MAX_SUBSCRIPTIONS = 1000
_ALL_SESSIONS = ""


@attrs.frozen
class AcpConnection:
    id: str
    # Of its session token.
    hash: str
    tenant_id: str
    principal_id: str
    standard: bool


@attrs.frozen
class Subscription:
    # None is every session.
    session_id: str | None
    # Changes when the client subscribes again.
    version: int
    after: int | None


def check_room(subscriptions: int) -> None:
    if subscriptions >= MAX_SUBSCRIPTIONS:
        raise Conflict(f"a connection may follow {MAX_SUBSCRIPTIONS:,} sessions: unsubscribe from one first")


def add(tx: Transaction, connection: AcpConnection, seconds: float) -> None:
    _delete(tx, "expires_at <= ?", tx.now)
    row = connection.id, tx.now + seconds, new_key(), to_json(connection)
    tx.execute("insert into lingxi.connections values (?, ?, ?, ?) on conflict do nothing", row)


def remove(tx: Transaction, id: str) -> None:
    _delete(tx, "id = ?", id)


def find(connection: Connection, id: str, now: float) -> AcpConnection | None:
    rows = connection.query("select doc from lingxi.connections where id = ? and expires_at > ?", id, now)
    return msgspec.json.decode(rows[0][0], type=AcpConnection) if rows else None


def versions(connection: Connection, ids: list[str], now: float) -> dict[str, int]:
    """Of those that are still open."""
    return dict(
        connection.query("select id, version from lingxi.connections where id in (?*) and expires_at > ?", ids, now)
    )


def subscribe(tx: Transaction, id: str, session_id: str | None, after: int | None, *, replace: bool) -> None:
    session = session_id or _ALL_SESSIONS
    [(others,)] = tx.query(
        "select count(*) from lingxi.subscriptions where connection = ? and session <> ?", id, session
    )
    check_room(others)
    action = "update set version = excluded.version, after_seq = excluded.after_seq" if replace else "nothing"
    _mark_changed(tx, id)
    sql = f"""
    insert into lingxi.subscriptions select id, ?, version, cast(? as bigint) from lingxi.connections where id = ?
    on conflict (connection, session) do {action}"""
    tx.execute(sql, (session, after if after is not None and 0 <= after < 2**63 else None, id))


def unsubscribe(tx: Transaction, id: str, session_id: str | None) -> None:
    _mark_changed(tx, id)
    tx.execute(
        "delete from lingxi.subscriptions where connection = ? and session = ?", (id, session_id or _ALL_SESSIONS)
    )


def subscriptions(connection: Connection, id: str) -> list[Subscription]:
    sql = "select session, version, after_seq from lingxi.subscriptions where connection = ? order by version"
    return [Subscription(session or None, version, after) for session, version, after in connection.query(sql, id)]


def spend_cursors(tx: Transaction, id: str, used: list[Subscription]) -> None:
    """A later stream starts from snapshots, since nobody knows how far the client has read by then."""
    sql = "update lingxi.subscriptions set after_seq = null where connection = ? and version = ?"
    tx.execute(sql, *((id, subscription.version) for subscription in used))


def _mark_changed(tx: Transaction, id: str) -> None:
    tx.execute("update lingxi.connections set version = ? where id = ?", (new_key(), id))


def _delete(tx: Transaction, where: str, parameter: object) -> None:
    chosen = f"from lingxi.connections where {where}"
    tx.execute(f"delete from lingxi.subscriptions where connection in (select id {chosen})", (parameter,))
    tx.execute(f"delete {chosen}", (parameter,))

"""Issued tokens. Only their hashes are kept."""

import attrs
import msgspec

from appliance.domain.codec import to_json
from appliance.storage.database import Connection
from appliance.storage.transaction import Transaction

_UNEXPIRED = "(expires_at is null or expires_at > ?)"


@attrs.frozen
class Token:
    id: str
    name: str | None
    # None in a service token that may act in any tenant.
    tenant_id: str | None
    # None in a service token, whose bearer names the principal.
    principal_id: str | None
    created_at: str
    expires_at: str | None


_decode = msgspec.json.Decoder(Token).decode


def add(tx: Transaction, token: Token, hash: str, expires_at: float | None) -> None:
    row = token.id, hash, expires_at, to_json(token)
    tx.execute("insert into lingxi.tokens values (?, ?, ?, ?) on conflict do nothing", row)


def remove(tx: Transaction, id: str) -> None:
    tx.execute("delete from lingxi.tokens where id = ?", (id,))


def find(connection: Connection, hash: str, now: float) -> Token | None:
    rows = connection.query(f"select doc from lingxi.tokens where hash = ? and {_UNEXPIRED}", hash, now)
    return _decode(rows[0][0]) if rows else None


def list_tokens(connection: Connection) -> list[Token]:
    tokens = (_decode(doc) for (doc,) in connection.query("select doc from lingxi.tokens"))
    return sorted(tokens, key=lambda token: token.created_at)


def still_valid(connection: Connection, ids: list[str], now: float) -> set[str]:
    return {
        id for (id,) in connection.query(f"select id from lingxi.tokens where id in (?*) and {_UNEXPIRED}", ids, now)
    }

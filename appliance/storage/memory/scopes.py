"""A scope's row. Whoever writes, forgets or records a copy locks it, so those happen one after another."""

import msgspec

from appliance.domain.codec import digest, to_json
from appliance.storage.database import Connection, Locked
from appliance.storage.rows import RunRow
from appliance.storage.transaction import Transaction


class ScopeRow(msgspec.Struct, omit_defaults=True):
    id: str
    name: str
    documents: int = 0
    # Of all its documents together, in words.
    length: int = 0
    # The highest key that any run had at the last forget. So a run needs no record of when it began.
    epoch: int = 0
    # The run that made the last forget, unless it was too old itself, and the documents that it forgot.
    forgetter: int = 0
    forgotten: tuple[str, ...] = ()

    def admits(self, run: RunRow, document: str = "") -> bool:
        """Whether a run cannot be writing back what was forgotten. A task is as old as its request."""
        return (run.root or run.key) > self.epoch or (run.key == self.forgetter and document not in self.forgotten)


_decode = msgspec.json.Decoder(ScopeRow).decode


def id_of(tenant: str, name: str) -> str:
    return digest(tenant, name)


def read(connection: Connection, ids: list[str]) -> dict[str, ScopeRow]:
    rows = connection.query("select id, doc from lingxi.memory_scopes where id in (?*)", ids)
    return {id: _decode(doc) for id, doc in sorted(rows)}


def of_tenant(connection: Connection, tenant: str, limit: int) -> list[ScopeRow]:
    sql = "select doc from lingxi.memory_scopes where tenant = ? and documents > 0 order by id limit ?"
    return [_decode(doc) for (doc,) in connection.query(sql, tenant, limit)]


def lock(tx: Transaction, tenant: str, name: str) -> ScopeRow:
    """Makes the row if there is none."""
    id, sql = id_of(tenant, name), "select s.doc from lingxi.memory_scopes s where s.id = ? {lock s}"
    if not (rows := tx.query(sql, id)) and not read(tx.connection, [id]):
        new = id, tenant, to_json(ScopeRow(id, name))
        tx.execute("insert into lingxi.memory_scopes values (?, ?, 0, ?) on conflict do nothing", new)
        rows = tx.query(sql, id)
    if not rows:
        raise Locked("another transaction holds the memory scope")
    return _decode(rows[0][0])


def save(tx: Transaction, scope: ScopeRow) -> None:
    sql = "update lingxi.memory_scopes set documents = ?, doc = ? where id = ?"
    tx.execute(sql, (scope.documents, to_json(scope), scope.id))


def raise_epoch(tx: Transaction, scope: ScopeRow, document: str, by: RunRow | None) -> None:
    if by and scope.admits(by):
        earlier = scope.forgotten if scope.forgetter == by.key else ()
        scope.forgetter, scope.forgotten = by.key, (*earlier, document)
    else:
        scope.forgetter, scope.forgotten = 0, ()
    for (key,) in tx.query("select key from lingxi.runs where key > ? order by key desc limit 1", scope.epoch):
        scope.epoch = key
    save(tx, scope)

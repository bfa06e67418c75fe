"""Which records of which sessions hold text of which documents.

A copy is recorded in the commit that journals it, under its scope's lock. So a forget either finds it, or came
first and is noticed. A forget dooms copies, and they stay as its to-do list until they have been erased.
"""

import enum
from collections.abc import Sequence

from appliance.storage.database import Connection
from appliance.storage.memory import documents, scopes
from appliance.storage.memory.documents import Stored
from appliance.storage.memory.scopes import ScopeRow
from appliance.storage.rows import RunRow, new_key
from appliance.storage.transaction import Transaction


class State(enum.StrEnum):
    # The arguments of a write that has not been carried out. They may hold any of the scope's text.
    PROPOSED = "proposed"
    HELD = "held"
    DOOMED = "doomed"


def record(tx: Transaction, run: RunRow, turn: int, id: str, scope: ScopeRow, path: str, state: State) -> None:
    """`id` is that of a tool call or a message."""
    sql = """
    insert into lingxi.memory_copies as c values (?, ?, ?, ?, ?, ?, ?)
    on conflict (session, record, document) do update set state = excluded.state where c.state = 'proposed'"""
    tx.execute(sql, (run.session, id, documents.name_of(scope.id, path), scope.id, run.key, turn, state))


def hold(tx: Transaction, run: RunRow, turn: int, id: str, read: Sequence[Stored]) -> bool:
    """Record copies of documents that were read earlier, unless one has been forgotten since."""
    locked = {name: scopes.lock(tx, run.tenant, name) for name in sorted({each.document.scope for each in read})}
    standing = tx.query("select key from lingxi.memory_documents where key in (?*)", [each.key for each in read])
    if len(standing) < len(read):
        return False
    for each in read:
        record(tx, run, turn, id, locked[each.document.scope], each.document.path, State.HELD)
    return True


def propose(tx: Transaction, run: RunRow, turn: int, id: str, scope_name: str, path: str) -> bool:
    """Record a write's arguments. If its run is too old they are doomed at once, and this returns False."""
    scope = scopes.lock(tx, run.tenant, scope_name)
    admitted = scope.admits(run, documents.name_of(scope.id, path))
    record(tx, run, turn, id, scope, path, State.PROPOSED if admitted else State.DOOMED)
    return admitted


def forget(tx: Transaction, scope: ScopeRow, path: str, by: RunRow | None) -> bool:
    """Delete a document, and leave its copies to be erased. Returns whether there was one."""
    name = documents.name_of(scope.id, path)
    if stored := documents.find(tx.connection, scope.id, path):
        documents.delete(tx, scope, stored)
    scopes.raise_epoch(tx, scope, name, by)
    doom = "update lingxi.memory_copies set state = 'doomed' where"
    tx.execute(f"{doom} document = ?", (name,))
    # The forgetter's own turn may go on to write other paths.
    spared = scope.forgetter, by.turn if by else 0
    tx.execute(f"{doom} scope = ? and state = 'proposed' and not (run = ? and turn = ?)", (scope.id, *spared))
    tx.execute("insert into lingxi.memory_erasures values (?, ?)", (new_key(), by.session if by else 0))
    return stored is not None


def unfinished_erasures(connection: Connection) -> list[int]:
    return [key for (key,) in connection.query("select key from lingxi.memory_erasures where key > 0")]


def sessions_to_erase(connection: Connection, limit: int) -> list[int]:
    """A run of each, by which to lock it."""
    sql = "select min(run) from lingxi.memory_copies where state = 'doomed' and session > 0 group by session limit ?"
    return [run for (run,) in connection.query(sql, limit)]


def awaits_erasure(connection: Connection, session: int) -> bool:
    """Whether it holds a doomed copy, or one of its runs made a forget that is not finished."""
    sql = """
    select 1 from lingxi.memory_copies where state = 'doomed' and session = ?
    union all select 1 from lingxi.memory_erasures where key > 0 and session = ? limit 1"""
    return bool(connection.query(sql, session, session))


def finish_erasures(tx: Transaction, keys: list[int]) -> None:
    tx.execute("delete from lingxi.memory_erasures where key = ?", *((key,) for key in keys))

"""Documents and their versions. Only a version's row holds text."""

import heapq
import time

import attrs
import msgspec

from appliance.domain.codec import digest, to_json
from appliance.domain.errors import Conflict, InvalidRequest, NotFound, TooLarge
from appliance.domain.events import timestamp
from appliance.domain.memory import NEVER, Document, Edit, Origin, tokens_in, unix_time
from appliance.storage.database import Connection
from appliance.storage.memory import index, scopes
from appliance.storage.memory.scopes import ScopeRow
from appliance.storage.rows import new_key
from appliance.storage.transaction import Transaction

# The `expires_at` column of a document that never does.
_FAR_OFF = 1e12
_LATEST = """
select d.key, d.scope, v.doc, v.body from lingxi.memory_documents d
join lingxi.memory_versions v on v.document = d.key and v.version = d.version"""

_decode = msgspec.json.Decoder(Document).decode


@attrs.frozen
class Stored:
    """A document's latest version. Written again after a forget, it has a new key."""

    key: int
    scope: str
    document: Document
    body: str

    @property
    def expired(self) -> bool:
        return _expiry(self.document) <= time.time()


@attrs.frozen
class Revision:
    """An edit that has been checked, with all that needs no lock worked out."""

    edit: Edit
    origin: Origin
    # None if the body stays.
    entry: index.Entry | None
    core_tokens: int


def name_of(scope: str, path: str) -> str:
    """What copies refer to. A write that is only proposed has no document yet."""
    return digest(scope, path)


def find(connection: Connection, scope: str, path: str) -> Stored | None:
    return next(iter(_latest(connection, "d.scope = ? and d.path = ?", scope, path)), None)


def with_bodies(connection: Connection, keys: list[int]) -> list[Stored]:
    return _latest(connection, "d.key in (?*)", keys)


def core(connection: Connection, scope_ids: list[str]) -> list[Stored]:
    found = _latest(connection, "d.scope in (?*) and d.core = 1 and d.expires_at > ?", scope_ids, time.time())
    return sorted(found, key=lambda stored: (scope_ids.index(stored.scope), stored.document.path))


def newest(connection: Connection, scope_ids: list[str], limit: int) -> list[int]:
    sql = "select key from lingxi.memory_documents where scope = ? and expires_at > ? order by key desc limit ?"
    return heapq.nlargest(limit, (key for id in scope_ids for (key,) in connection.query(sql, id, time.time(), limit)))


def list_documents(connection: Connection, scope: str, limit: int, offset: int) -> list[Document]:
    sql = """
    select v.doc from (select key, version, path from lingxi.memory_documents where scope = ? order by path
    limit ? offset ?) d join lingxi.memory_versions v on v.document = d.key and v.version = d.version order by d.path"""
    return [_decode(doc) for (doc,) in connection.query(sql, scope, limit, offset)]


def history(connection: Connection, scope: str, path: str, limit: int, offset: int) -> list[Document]:
    connection.begin()
    sql = "select doc from lingxi.memory_versions where document = ? order by version desc limit ? offset ?"
    return [_decode(doc) for (doc,) in connection.query(sql, _existing(connection, scope, path).key, limit, offset)]


def read(connection: Connection, scope: str, path: str, version: int | None) -> Document:
    connection.begin()
    stored = _existing(connection, scope, path)
    if version is None:
        return attrs.evolve(stored.document, body=stored.body)
    if not 1 <= version <= stored.document.version:
        raise NotFound(f"{path!r} has versions 1 to {stored.document.version}")
    sql = "select doc, body from lingxi.memory_versions where document = ? and version = ?"
    [(doc, body)] = connection.query(sql, stored.key, version)
    return attrs.evolve(_decode(doc), body=msgspec.json.decode(body))


def write(tx: Transaction, scope: ScopeRow, revision: Revision) -> Document:
    """Add a version. An edit that changes nothing adds none, so it is safe to send again."""
    old = find(tx.connection, scope.id, revision.edit.path)
    new, body = rehearse(tx.connection, scope.id, old, revision)
    if old and new is old.document:
        return new
    key, before = (old.key, _entry(tx, old)) if old else (new_key(), index.Entry())
    after = revision.entry or before
    values = new.version, int(new.core), _expiry(new), after.length, after.terms, key
    if old:
        changes = "version = ?, core = ?, expires_at = ?, length = ?, terms = ?"
        tx.execute(f"update lingxi.memory_documents set {changes} where key = ?", values)
    else:
        columns = "version, core, expires_at, length, terms, key, scope, path"
        sql = f"insert into lingxi.memory_documents ({columns}) values (?, ?, ?, ?, ?, ?, ?, ?)"
        tx.execute(sql, (*values, scope.id, new.path))
    tx.execute(
        "insert into lingxi.memory_versions values (?, ?, ?, ?)", (key, new.version, to_json(new), to_json(body))
    )
    _account(tx, scope, before, after, 0 if old else 1)
    return new


def rehearse(connection: Connection, scope: str, old: Stored | None, revision: Revision) -> tuple[Document, str]:
    """What a write would make of a document, and its body. The same object, if it would change nothing."""
    edit, origin = revision.edit, revision.origin
    body = edit.body or (old and old.body)
    if not body:
        raise InvalidRequest(f"there is no document {edit.path!r} yet, so it needs a body")
    blank = Document(scope=edit.scope or "", path=edit.path, version=0, written_at="", origin=origin, tokens=0)
    last = old.document if old else blank
    # New text for a document that has expired is meant to be seen.
    expires_at = edit.expires_at or (NEVER if edit.body and old and old.expired else last.expires_at)
    new = attrs.evolve(
        last,
        core=last.core if edit.core is None else edit.core,
        locked=last.locked if edit.locked is None else edit.locked,
        expires_at=None if expires_at == NEVER else expires_at,
    )
    if old and (new, body) == (last, old.body):
        return last, body
    if edit.expected_version not in (None, last.version):
        found = f"is at version {last.version}" if old else "does not exist"
        raise Conflict(f"{edit.path!r} {found}, and version {edit.expected_version} was expected; read it again")
    now, tokens = timestamp(time.time()), tokens_in(edit.path, body)
    new = attrs.evolve(new, version=last.version + 1, written_at=now, origin=origin, tokens=tokens)
    if new.core:
        _check_allowance(connection, scope, new, revision.core_tokens)
    return new, body


def delete(tx: Transaction, scope: ScopeRow, stored: Stored) -> None:
    _account(tx, scope, _entry(tx, stored), index.Entry(), -1)
    tx.execute("delete from lingxi.memory_versions where document = ?", (stored.key,))
    tx.execute("delete from lingxi.memory_documents where key = ?", (stored.key,))


def _check_allowance(connection: Connection, scope: str, new: Document, allowance: int) -> None:
    others = sum(each.document.tokens for each in core(connection, [scope]) if each.document.path != new.path)
    if others + new.tokens > allowance:
        raise TooLarge(
            f"a scope's core documents may have {allowance:,} tokens together: this has {new.tokens:,} and the"
            f" others {others:,}. Shorten it, or keep it out of the core, where searches still find it."
        )


def _account(tx: Transaction, scope: ScopeRow, before: index.Entry, after: index.Entry, documents: int) -> None:
    index.recount(tx, before, after)
    scope.documents += documents
    scope.length += after.length - before.length
    scopes.save(tx, scope)


def _entry(tx: Transaction, stored: Stored) -> index.Entry:
    return index.Entry(*tx.query("select terms, length from lingxi.memory_documents where key = ?", stored.key)[0])


def _expiry(document: Document) -> float:
    return unix_time(document.expires_at) if document.expires_at else _FAR_OFF


def _existing(connection: Connection, scope: str, path: str) -> Stored:
    if stored := find(connection, scope, path):
        return stored
    raise NotFound(f"there is no document {path!r} in this scope")


def _latest(connection: Connection, where: str, *parameters: object) -> list[Stored]:
    rows = connection.query(f"{_LATEST} where {where}", *parameters)
    return [Stored(key, scope, _decode(doc), msgspec.json.decode(body)) for key, scope, doc, body in rows]

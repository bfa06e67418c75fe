"""The inverted index: FTS5 or PostgreSQL's full text, kept up by the schema, and how many documents have each term.

A term is a hash of a scope and a word. So no database has anything to tokenise, one scope's size does not slow
another's searches, and what FTS5 keeps of a deleted entry until its next merge is not text.
"""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence

import attrs

from appliance.storage.database import Connection, Table
from appliance.storage.memory.words import words_in
from appliance.storage.transaction import Transaction

# More repeats hardly move a score.
_MOST_REPEATS = 8
_COUNTS = Table("lingxi.memory_terms", {"term": "bigint", "documents": "bigint"})

# The narrow index spares it a page of the table for each match.
_FROM_FTS5 = """
select d.key, d.length from lingxi.memory_index
cross join lingxi.memory_documents d indexed by lingxi_memory_lengths on d.key = lingxi.memory_index.rowid
where lingxi.memory_index match ? and d.expires_at > ? order by lingxi.memory_index.rowid desc limit ?"""
# Adding 0 keeps the planner from walking the primary key for its order.
_FROM_GIN = """
select key, length from lingxi.memory_documents
where array_to_tsvector(string_to_array(terms, ' ')) @@ cast(? as tsquery) and expires_at > ?
order by key + 0 desc limit ?"""
_FROM_NEWEST = """
select key, length from lingxi.memory_documents where scope = ? and terms like all(?) and expires_at > ?
order by key desc limit ?"""
_UNLIMITED = 2**31 - 1

# Documents' keys and lengths.
Postings = list[tuple[int, int]]


@attrs.frozen
class Entry:
    """What the index holds of a document."""

    terms: str = ""
    length: int = 0


def term_for(scope: str, word: str) -> str:
    return hashlib.blake2b(f"{scope}{word}".encode(), digest_size=6).hexdigest()


def entry_for(scope: str, path: str, body: str) -> Entry:
    """Made by the caller, to spare the committer. A word of the path counts twice."""
    counts = Counter(2 * words_in(path) + words_in(body))
    terms = [term for word, count in counts.items() for term in [term_for(scope, word)] * min(count, _MOST_REPEATS)]
    return Entry(" ".join(terms), counts.total())


def recount(tx: Transaction, old: Entry, new: Entry) -> None:
    before, after = set(old.terms.split()), set(new.terms.split())
    if gone := _numbers(before - after):
        tx.query("delete from lingxi.memory_terms where term in (?*) and documents = 1", gone)
        tx.query("update lingxi.memory_terms set documents = documents - 1 where term in (?*)", gone)
    if added := after - before:
        known = frequencies(tx.connection, added)
        tx.query("update lingxi.memory_terms set documents = documents + 1 where term in (?*)", _numbers(known))
        tx.connection.insert(_COUNTS, [(number, 1) for number in _numbers(added - known.keys())])


def frequencies(connection: Connection, terms: Iterable[str]) -> dict[str, int]:
    rows = connection.query("select term, documents from lingxi.memory_terms where term in (?*)", _numbers(terms))
    return {f"{number:012x}": documents for number, documents in rows}


class Reader:
    """Finds documents that have not expired, newest first, within the connection's transaction."""

    def __init__(self, connection: Connection, dialect: str, now: float) -> None:
        self._connection = connection
        self._now = now
        self._is_sqlite = dialect == "sqlite"
        self._sql, self._and, self._or = (_FROM_FTS5, " AND ", " OR ") if self._is_sqlite else (_FROM_GIN, "&", "|")
        if not self._is_sqlite:
            # Our connections turn these off, and a GIN index has no other kind of scan.
            connection.query("select set_config('enable_bitmapscan', 'on', true)")

    def holding(self, every: Sequence[str], one_of: Sequence[str] = (), limit: int = _UNLIMITED) -> Postings:
        parts = [*every, f"({self._or.join(one_of)})"] if one_of else every
        return self._connection.query(self._sql, self._and.join(parts), self._now, limit)

    def holding_frequent(self, scope: str, every: Sequence[str], limit: int) -> Postings:
        """The same as `holding`, for terms that very many documents have. GIN would fetch them all to sort them."""
        if self._is_sqlite:
            return self.holding(every, limit=limit)
        return self._connection.query(_FROM_NEWEST, scope, [f"%{term}%" for term in every], self._now, limit)


def _numbers(terms: Iterable[str]) -> list[int]:
    return sorted(int(term, 16) for term in terms)

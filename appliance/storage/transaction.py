"""A unit of work: rows are loaded under their locks, changed in memory, and written in bulk.

The rules for an operation:

- A run and its waits change only under the lock of their session. Anyone but the run's own worker also
  adds an event, so a worker that finds the session's seq unchanged knows that its rows are unchanged.
- Locks are taken in this order: sessions with their runs, then a tenant's day, then memory scopes by name.
- Refuse before you write. An operation that raises after a write costs its batch a replay.
"""

import time
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar, cast

import attrs
import msgspec

from appliance.domain.codec import to_json
from appliance.domain.events import Event
from appliance.domain.runs import RunState
from appliance.storage.database import Connection, Contended, Gone, Locked, Row
from appliance.storage.rows import (
    DELETED,
    EVENTS,
    DayRow,
    KeyRow,
    RunRow,
    SessionRow,
    StoredRow,
    decode_run,
    decode_session,
    name_of,
)

T = TypeVar("T")
R = TypeVar("R", bound=StoredRow)
# A run and its session, as of one of their commits.
View = tuple[RunRow, SessionRow]

# `updated_at` is indexed, so appends move it only this often.
ACTIVITY_RESOLUTION = 5.0

_RUNS_WITH_SESSIONS = "lingxi.sessions s join lingxi.runs r on r.session = s.key"


@attrs.define
class News:
    """What the rest of this process should hear once the transaction has committed."""

    events: list[Row] = attrs.Factory(list)
    enqueued: list[RunRow] = attrs.Factory(list)
    # Runs that ended or parked, by name.
    settled: dict[str, RunState] = attrs.Factory(dict)
    # Running runs that were taken from their worker or changed behind its back.
    interrupted: list[RunRow] = attrs.Factory(list)
    deleted: list[SessionRow] = attrs.Factory(list)
    ready: bool = False
    deliverable: bool = False


class Transaction:
    def __init__(self, connection: Connection, receivers: tuple[str, ...] = ()) -> None:
        self.connection = connection
        # The delivery receivers that this process knows.
        self.receivers = receivers
        self.now = time.time()
        self.news = News()
        self.runs: dict[int, RunRow] = {}
        self.sessions: dict[int, SessionRow] = {}
        self.days: dict[str, DayRow] = {}
        self.keys: dict[str, KeyRow] = {}
        # Counts writes, to tell whether an operation that raised left any behind.
        self.writes = 0
        self._others: dict[tuple[type, int], StoredRow] = {}
        # By name: the row's key, or None if there is no such row.
        self._run_keys: dict[str, int | None] = {}
        self._session_keys: dict[str, int | None] = {}
        self._new: dict[int, StoredRow] = {}
        self._saved: dict[int, StoredRow] = {}
        self._touched: dict[int, StoredRow] = {}
        # What the current operation has marked, and whether a flush has come since.
        self._marked: list[tuple[StoredRow, bool]] = []
        self._flushed = False
        self._appended: dict[int, SessionRow] = {}
        self._events_written = 0
        self._assumed: tuple[int, int] | None = None

    # Loading

    def lock_runs(self, keys: list[int]) -> None:
        self.select_runs("where r.key in (?*)", keys)

    def select_runs(self, where: str, *parameters: object) -> list[RunRow]:
        """Lock runs with their sessions. The committer passes over those that are locked."""
        return self.select_runs_and("null", where, *parameters)[0]

    def select_runs_and(self, column: str, where: str, *parameters: object) -> tuple[list[RunRow], bool]:
        """And whether a further column is true for any of them."""
        runs, found = [], False
        sql = f"select r.doc, s.doc, s.seq, {column} from {_RUNS_WITH_SESSIONS} {where} {{lock s, r}}"
        for doc, session_doc, seq, value in self.query(sql, *parameters):
            run = decode_run(doc)
            if run.session not in self.sessions:
                self.sessions[run.session] = decode_session(session_doc, seq)
            runs.append(self.runs.setdefault(run.key, run))
            found = found or bool(value)
        return runs, found

    def look_up(self, run_names: list[str], session_names: list[str]) -> None:
        """Find out which names are taken, and lock their rows."""
        self._run_keys |= dict.fromkeys(run_names)
        self._session_keys |= dict.fromkeys(session_names)
        found = self.query(
            "select 1, name, key from lingxi.runs where name in (?*)"
            " union all select 0, name, key from lingxi.sessions where name in (?*)",
            run_names,
            session_names,
        )
        for is_run, name, key in found:
            (self._run_keys if is_run else self._session_keys)[name] = key
        if sessions := [key for is_run, _, key in found if not is_run]:
            lock = "select s.key, s.doc, s.seq from lingxi.sessions s where s.key in (?*) order by s.key {lock s}"
            for key, doc, seq in self.query(lock, sessions):
                self.sessions.setdefault(key, decode_session(doc, seq))

    def reuse(self, views: list[View]) -> list[int]:
        """Lock sessions, and take rows from the views that are still current. Returns the other runs' keys."""
        lock = "select s.key, s.seq from lingxi.sessions s where s.key in (?*) {lock s}"
        seqs: dict[int, int] = dict(self.query(lock, [session.key for _, session in views]))
        stale = []
        for run, session in views:
            if seqs.get(session.key) == session.seq:
                self._adopt(run, session)
            else:
                stale.append(run.key)
        return stale

    def assume(self, run: RunRow, session: SessionRow) -> None:
        """Work from a view without locking it first. If it is stale, the first flush raises Contended."""
        self._adopt(run, session)
        self._assumed = session.key, session.seq

    def _adopt(self, run: RunRow, session: SessionRow) -> None:
        self.runs[run.key] = msgspec.structs.replace(run)
        self.sessions[session.key] = msgspec.structs.replace(session)

    def run(self, key: int) -> RunRow:
        if key not in self.runs:
            self.lock_runs([key])
            if key not in self.runs:
                raise self.why_missing("runs", key)
        return self.runs[key]

    def why_missing(self, table: str, key: int) -> Locked:
        if self.query(f"select 1 from lingxi.{table} where key = ?", key):
            return Locked("another transaction holds the session")
        return Gone("the session has been deleted")

    def root_of(self, run: RunRow) -> RunRow:
        return self.run(run.root) if run.root else run

    def session_of(self, run: RunRow) -> SessionRow:
        return self.sessions[run.session]

    def run_named(self, name: str) -> RunRow | None:
        key = self._run_keys[name]
        return None if key is None else self.run(key)

    def session_named(self, name: str) -> SessionRow | None:
        key = self._session_keys[name]
        if key is not None and (key not in self.sessions or self.sessions[key].seq == DELETED):
            raise Locked("another transaction holds the session")
        return None if key is None else self.sessions[key]

    def select(self, decode: Callable[[str], R], sql: str, *parameters: object) -> list[R]:
        """Rows of the other tables. Within a transaction, each row is one object."""
        rows = (decode(doc) for (doc,) in self.query(sql, *parameters))
        return [cast(R, self._others.setdefault((type(row), row.key), row)) for row in rows]

    def query(self, sql: str, *parameters: object) -> list[Row]:
        self.flush()
        return self.connection.query(sql, *parameters)

    # Writing

    def add(self, row: StoredRow) -> None:
        self.writes += 1
        self._new[id(row)] = row
        self._marked.append((row, True))
        if isinstance(row, RunRow):
            self._run_keys[row.name] = row.key
            known: object = self.runs.setdefault(row.key, row)
        elif isinstance(row, SessionRow):
            self._session_keys[name_of(row.tenant, row.id)] = row.key
            known = self.sessions.setdefault(row.key, row)
        else:
            known = self._others.setdefault((type(row), row.key), row)
        if known is not row:
            raise Contended("two rows drew the same key")

    def save(self, row: StoredRow) -> None:
        self.writes += 1
        self._saved[id(row)] = row
        self._marked.append((row, True))

    def perform(self, operation: "Callable[[Transaction], T]") -> T:
        """An operation may mark a row, query (which flushes it), and then change it further."""
        self._marked, self._flushed = [], False
        value = operation(self)
        if self._flushed:
            for row, whole in self._marked:
                (self._saved if whole else self._touched)[id(row)] = row
        return value

    def touch(self, run: RunRow) -> None:
        """Save a run whose searched columns did not change, which leaves its indexes alone."""
        self.writes += 1
        self._touched[id(run)] = run
        self._marked.append((run, False))

    def interrupt(self, run: RunRow) -> None:
        """Note a change that the run's worker must read before it acts again."""
        run.interruptions += 1
        self.touch(run)
        if run.worker:
            self.news.interrupted.append(run)

    def emit(self, run: RunRow, event: Event) -> None:
        self.writes += 1
        session = self.sessions[run.session]
        session.seq += 1
        self._appended[id(session)] = session
        if self.now - session.updated_at > ACTIVITY_RESOLUTION:
            session.updated_at = self.now
            self.save(session)
        self.news.events.append((session.key, session.seq, run.key, self.now, event.turn, event.kind, event.patch))

    def execute(self, sql: str, *rows: Sequence[object]) -> None:
        self.writes += 1
        self.flush()
        self.connection.execute(sql, *rows)

    def flush(self) -> None:
        new, saved, events = self._new, self._saved, self.news.events
        if not (self._assumed or new or saved or self._touched or len(events) > self._events_written):
            return
        connection, self._flushed = self.connection, True
        if self._assumed:
            (key, seq), self._assumed = self._assumed, None
            # This takes the lock. If the seq has moved, it writes a null, which the column refuses.
            guarded = "update lingxi.sessions set seq = case when seq = ? then cast(? as bigint) end where key = ?"
            connection.execute(guarded, (seq, self.sessions[key].seq, key))
            self._appended.pop(id(self.sessions[key]), None)
        if seqs := [(row.seq, row.key) for at, row in self._appended.items() if at not in new and at not in saved]:
            connection.execute("update lingxi.sessions set seq = ? where key = ?", *seqs)
        for kind, rows in _by_table((row for at, row in saved.items() if at not in new), whole=False):
            connection.execute(kind.table.update, *rows)
        if docs := [(to_json(r), r.key) for at, r in self._touched.items() if at not in new and at not in saved]:
            connection.execute("update lingxi.runs set doc = ? where key = ?", *docs)
        for kind, rows in _by_table(new.values(), whole=True):
            connection.insert(kind.table, rows)
        if len(events) > self._events_written:
            connection.insert(EVENTS, events[self._events_written :])
            self._events_written = len(events)
        self._new, self._saved, self._touched, self._appended = {}, {}, {}, {}


def _by_table(rows: Iterable[StoredRow], *, whole: bool) -> list[tuple[type[StoredRow], list[Row]]]:
    groups: dict[type[StoredRow], list[Row]] = {SessionRow: []}
    for row in rows:
        values = (*row.changing(), to_json(row), row.key)
        groups.setdefault(type(row), []).append(values + row.fixed() if whole else values)
    return [group for group in groups.items() if group[1]]

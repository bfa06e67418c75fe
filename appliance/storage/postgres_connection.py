"""One PostgreSQL connection, built to spend few round trips.

Writes are held back and travel with the next query or with COMMIT, as one message. Such a message cannot
carry bound parameters, so values are quoted by libpq and passed to statements made with PREPARE.
"""

import contextlib
import functools
import itertools
import os
import re
import socket
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import psycopg
from psycopg import errors, pq
from psycopg.adapt import Transformer

from appliance.domain.codec import to_json
from appliance.domain.errors import Unavailable
from appliance.storage import schema
from appliance.storage.database import Access, Contended, Row, Table, ToolFailed, TransactionEnded

# Any role may LISTEN, and drafts travel this way, so the channel's name is a secret of the schema.
NOTIFY = "select pg_notify(channel, payload)::text from lingxi.version"

# A frozen process loses its locks well within a lease.
_IDLE_LIMIT = "idle_in_transaction_session_timeout = '5s'"
# Every query is a walk along an index. These keep a plan made for an empty table from outliving it.
_PLANS = [
    "plan_cache_mode = force_generic_plan",
    "jit = off",
    *(f"enable_{plan} = off" for plan in ("seqscan", "bitmapscan", "hashjoin", "mergejoin", "material")),
]
_SETTINGS = {
    Access.READ: ["lock_timeout = '5s'", "idle_in_transaction_session_timeout = '30s'"],
    Access.WRITE: ["synchronous_commit = on", "lock_timeout = '50ms'", _IDLE_LIMIT],
    Access.TOOL: ["synchronous_commit = on", "lock_timeout = '10s'", _IDLE_LIMIT],
}
_BEGIN = {
    Access.READ: "begin isolation level repeatable read read only",
    Access.WRITE: "begin isolation level read committed",
    Access.TOOL: "begin isolation level read committed read write",
}
# A held cursor runs at COMMIT, and this one fails. So only we, who close it first, can commit.
_GUARD = "a tool cannot commit"
_OPEN_GUARD = f"declare lingxi_guard cursor with hold for select current_setting('{_GUARD}')".encode()
_CLOSE_GUARD = f"close lingxi_guard;set local {_IDLE_LIMIT};savepoint lingxi_receipt".encode()
_CONFLICTS = (errors.LockNotAvailable, errors.DeadlockDetected, errors.SerializationFailure)
_statement_numbers = itertools.count()


@functools.cache
def _native(sql: str, wait: bool) -> tuple[str, ...]:
    """The statement's text between its parameters."""
    lock = r"for update of \1" if wait else r"for update of \1 skip locked"
    return tuple(re.sub(r"\{lock (.*?)\}", lock, sql.replace("in (?*)", "= any(?)")).split("?"))


@functools.cache
def _bulk_insert(table: Table) -> str:
    values = ",".join(f"(r->>{index})::{type}" for index, type in enumerate(table.columns.values()))
    return f"insert into {table.name} ({','.join(table.columns)}) select {values} from jsonb_array_elements(?) r"


def _idle_limit(tool_timeout: float) -> bytes:
    return b"set local idle_in_transaction_session_timeout = %d" % min(tool_timeout * 1000 + 1000, 2**31 - 1)


def _passing(error: BaseException) -> Unavailable | None:
    """The retryable error that a driver's error stands for."""
    if isinstance(error, errors.UniqueViolation | errors.NotNullViolation) and error.diag.schema_name == "lingxi":
        return Contended("another transaction wrote the same record first")
    if isinstance(error, (*_CONFLICTS, errors.InvalidSqlStatementName)):
        return Contended("another transaction holds a lock that this one needs")
    if isinstance(error, psycopg.OperationalError) and not isinstance(error, errors.ProgramLimitExceeded):
        return Unavailable(f"PostgreSQL cannot be used: {str(error).strip().splitlines()[0]}")
    return None


class Driver(psycopg.Connection[Any]):
    """The driver's connection, whose transaction a tool cannot end while it has it."""

    journal: "PostgresConnection"
    lent = False

    def is_direct(self) -> bool:
        """Whether the server's session is ours alone. A pooler makes up the process id that it reports."""
        result = self.pgconn.exec_(b"select pg_backend_pid()")
        return result.ntuples == 1 and result.get_value(0, 0) == b"%d" % self.info.backend_pid

    def configure(self, access: Access) -> None:
        direct = self.is_direct()
        self.journal = PostgresConnection(self, access, direct=direct)
        if direct:
            # A tool that rolls back finds that it cannot write any more.
            own = ["default_transaction_read_only = on"] if access is Access.TOOL else _PLANS
            self.journal.script(";".join(f"set {setting}" for setting in _SETTINGS[access] + own))
        else:
            self.prepare_threshold = None

    def commit(self) -> None:
        self._refuse_if_lent()
        super().commit()

    def rollback(self) -> None:
        self._refuse_if_lent()
        super().rollback()

    def close(self) -> None:
        self._refuse_if_lent()
        super().close()

    def _refuse_if_lent(self) -> None:
        if self.lent:
            raise TransactionEnded


class PostgresConnection:
    def __init__(self, driver: psycopg.Connection[Any], access: Access, *, direct: bool) -> None:
        self._driver = driver
        self._escape = pq.Escaping(driver.pgconn).escape_literal
        self._loader = Transformer()
        # Only the shared committer must never wait for a row.
        self._waits = access is not Access.WRITE
        self._prepared: dict[str, bytes] | None = {} if direct else None
        local = [] if direct else [f"set local {setting}" for setting in _SETTINGS[access]]
        self._begin = ";".join([_BEGIN[access], *local]).encode()
        self._held: list[bytes] = []
        # The timeout of the tool that a transaction has been begun for.
        self._guarded_for: float | None = None
        self._after_tool = False
        self.next_tool_timeout: float | None = None
        self.revoked = False

    @property
    def in_transaction(self) -> bool:
        return bool(self._held) or self._driver.pgconn.transaction_status != pq.TransactionStatus.IDLE

    def begin(self) -> None:
        if self._guarded_for is None:
            self._held.append(self._begin)

    def query(self, sql: str, *parameters: object) -> list[Row]:
        result = self._send(self._statement(sql, parameters))
        self._loader.set_pgresult(result)
        return self._loader.load_rows(0, result.ntuples, tuple)

    def execute(self, sql: str, *rows: Sequence[object]) -> None:
        self._held.extend([self._statement(sql, row) for row in rows])

    def insert(self, table: Table, rows: Sequence[Row]) -> None:
        self._held.append(self._statement(_bulk_insert(table), [to_json(rows)]))

    def script(self, sql: str) -> None:
        self._send(sql.encode())

    def clock(self) -> float:
        return float(self.query("select extract(epoch from clock_timestamp())::float8")[0][0])

    def commit(self) -> None:
        # The transaction was begun for a tool, and served something else.
        ending = [b"commit"] if self._guarded_for is None else [b"close lingxi_guard;commit"]
        if (timeout := self.next_tool_timeout) is not None:
            ending += [self._begin, _idle_limit(timeout), _OPEN_GUARD]
        self._send(b";".join(ending))
        self._guarded_for, self._after_tool = timeout, False

    def rollback(self) -> None:
        self._held.clear()
        self._guarded_for, self._after_tool = None, False
        if self.revoked:
            self._driver.close()
        elif self.in_transaction:
            try:
                self._send(b"rollback")
            except (psycopg.Error, Unavailable):
                self._driver.close()

    def run_tool(self, tool: Callable[[Any], None], timeout: float) -> None:
        driver = self._driver
        assert isinstance(driver, Driver)
        guarded_for, self._guarded_for = self._guarded_for, None
        if guarded_for is None:
            self._send(b";".join([_idle_limit(timeout), _OPEN_GUARD]))
        elif guarded_for != timeout:
            self._send(_idle_limit(timeout))
        row_factory, driver.lent = driver.row_factory, True
        try:
            try:
                tool(driver)
            finally:
                driver.row_factory, driver.lent = row_factory, False
            if (status := driver.pgconn.transaction_status) == pq.TransactionStatus.INERROR:
                raise errors.InFailedSqlTransaction(
                    "the tool went on after a statement failed; wrap that one in `with ctx.db.transaction()`"
                )
            if status != pq.TransactionStatus.INTRANS:
                raise TransactionEnded
        except BaseException as error:
            lost = driver.pgconn.status != pq.ConnStatus.OK
            self.rollback()
            if lost:
                raise Unavailable("the connection to PostgreSQL was lost") from None
            if isinstance(error, errors.DiskFull | errors.DeadlockDetected | errors.SerializationFailure):
                raise _passing(error) or error from None
            raise ToolFailed from TransactionEnded() if _GUARD in str(error) else error
        self._held.append(_CLOSE_GUARD)
        self._after_tool = True

    def start_over(self) -> None:
        self._held.clear()
        if not self._after_tool:
            self.rollback()
            self.begin()
            return
        try:
            self._send(b"rollback to lingxi_receipt")
        except (errors.InvalidSavepointSpecification, errors.NoActiveSqlTransaction):
            raise Contended("the transaction was rolled back at its commit") from None

    def revoke(self) -> None:
        self.revoked = True
        with contextlib.suppress(psycopg.Error, OSError):
            self._driver.cancel_safe(timeout=2)
        with contextlib.suppress(psycopg.Error, OSError), socket.socket(fileno=os.dup(self._driver.fileno())) as end:
            end.shutdown(socket.SHUT_RDWR)

    def _statement(self, sql: str, parameters: Sequence[object]) -> bytes:
        values = [self._literal(value) for value in parameters]
        if self._prepared is None:
            pieces = [piece.encode() for piece in _native(sql, self._waits)]
            return b"".join(piece + value for piece, value in zip(pieces, [*values, b""], strict=True))
        name = self._prepared.get(sql) or self._prepare(sql)
        return b"execute %b(%b)" % (name, b",".join(values)) if values else b"execute " + name

    def _prepare(self, sql: str) -> bytes:
        assert self._prepared is not None
        first, *rest = _native(sql, self._waits)
        text = first + "".join(f"${number}{piece}" for number, piece in enumerate(rest, start=1))
        name = f"lingxi_{next(_statement_numbers)}"
        self.script(f"prepare {name} as {text}")
        return self._prepared.setdefault(sql, name.encode())

    def _literal(self, value: object) -> bytes:
        if isinstance(value, str):
            return self._escape(value.encode())
        if value is None:
            return b"null"
        if isinstance(value, list):
            # For numbers and for names, which hold no control characters, JSON is also array syntax.
            return self._escape(f"{{{to_json(value)[1:-1]}}}".encode())
        assert isinstance(value, int | float)
        return b"%r" % value

    def _send(self, statement: bytes) -> pq.abc.PGresult:
        message = b";".join([*self._held, statement])
        self._held.clear()
        pgconn = self._driver.pgconn
        try:
            # One blocking call gives up the GIL once; psycopg's own wait loop does so several times.
            result = pgconn.exec_(message)
            if result.status == pq.ExecStatus.FATAL_ERROR:
                error = errors.error_from_result(result)
                raise error if pgconn.status == pq.ConnStatus.OK else psycopg.OperationalError(str(error))
        except psycopg.Error as error:
            if isinstance(error, errors.InvalidSqlStatementName) and self._prepared:
                # psycopg deallocates every statement when a tool rolls back to a savepoint.
                self._prepared.clear()
            if isinstance(error, errors.InvalidCursorName):
                raise TransactionEnded from None
            raise _passing(error) or error from None
        return result


@contextlib.contextmanager
def join_transaction(driver: psycopg.Connection[Any]) -> Iterator[PostgresConnection]:
    """Write inside the caller's transaction, all or nothing."""
    # Opens the transaction if the driver has not yet, so that the block below is a savepoint in it.
    driver.execute("select 1")
    connection = PostgresConnection(driver, Access.TOOL, direct=False)
    with driver.transaction():
        schema.require_current(connection, "postgresql")
        yield connection
        connection.query(f"{NOTIFY}, (select '' as payload) hint")

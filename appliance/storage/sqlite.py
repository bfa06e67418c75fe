"""The SQLite dialect. One writer holds the whole file, so rows need no locks."""

import contextlib
import functools
import math
import queue
import re
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import trio

from appliance.domain.codec import to_json
from appliance.domain.errors import ConfigurationError, Unavailable
from appliance.storage import schema
from appliance.storage.database import Access, Contended, Row, Table, ToolFailed, TransactionEnded
from appliance.storage.sqlite_driver import Driver

TOOL_TIME_LIMIT = 5.0
_BUSY_TIMEOUT = 0.5
_OPEN_TIMEOUT = 60.0
_POLL_INTERVAL = 0.1
_WRITER_SETTINGS = (
    *("synchronous = full", "fullfsync = on", "foreign_keys = on"),
    # What is forgotten must not stay behind in a free page.
    "secure_delete = on",
    # The same few pages change in every commit, and fewer checkpoints copy them less often.
    *("wal_autocheckpoint = 3000", "cache_size = -16000", "temp_store = memory"),
)
_BUSY = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL)
_OUTAGES = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY)


@functools.cache
def _native(sql: str) -> str:
    sql = sql.replace("lingxi.", "lingxi_").replace("(?*)", "(select value from json_each(?))")
    return re.sub(r"\{lock .*?\}", "", sql)


def _passing(error: BaseException) -> Unavailable | None:
    """The retryable error that a driver's error stands for."""
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code in _BUSY:
        return Contended("another process holds the database's write lock")
    if code in _OUTAGES:
        return Unavailable(f"SQLite cannot be used: {error}")
    return None


class SQLiteConnection:
    def __init__(self, driver: sqlite3.Connection, access: Access) -> None:
        self._driver = driver
        self._cursor = sqlite3.Cursor(driver)
        # The comment keeps a tool's statements from being served, unchecked, from the statement cache.
        self._begin = "begin -- lingxi" if access is Access.READ else "begin immediate -- lingxi"
        self.next_tool_timeout: float | None = None

    @property
    def in_transaction(self) -> bool:
        return self._driver.in_transaction

    def begin(self) -> None:
        self.query(self._begin)

    def query(self, sql: str, *parameters: object) -> list[Row]:
        values = [to_json(value) if type(value) is list else value for value in parameters]
        try:
            return self._cursor.execute(_native(sql), values).fetchall()
        except sqlite3.Error as error:
            raise _passing(error) or error from None

    def execute(self, sql: str, *rows: Sequence[object]) -> None:
        try:
            self._cursor.executemany(_native(sql), rows)
        except sqlite3.Error as error:
            raise _passing(error) or error from None

    def insert(self, table: Table, rows: Sequence[Row]) -> None:
        marks = ",".join("?" * len(table.columns))
        self.execute(f"insert into {table.name} ({','.join(table.columns)}) values ({marks})", *rows)

    def script(self, sql: str) -> None:
        # executescript would commit first.
        for statement in sql.split(";\n"):
            self.query(statement)

    def clock(self) -> float:
        return time.time()

    def commit(self) -> None:
        self.query("commit -- lingxi")

    def rollback(self) -> None:
        if self._driver.in_transaction:
            self.query("rollback -- lingxi")

    def run_tool(self, tool: Callable[[Any], None], timeout: float) -> None:
        driver = self._driver
        assert isinstance(driver, Driver)
        self.query("savepoint lingxi_tool -- lingxi")
        driver.lent = True
        try:
            try:
                tool(driver)
            finally:
                driver.take_back()
            if not driver.in_transaction:
                raise TransactionEnded
        except BaseException as error:
            if driver.in_transaction:
                self.script("rollback to lingxi_tool -- lingxi;\nrelease lingxi_tool -- lingxi")
            if getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_AUTH:
                raise ToolFailed from TransactionEnded()
            # A busy or read-only database may be another one that the tool opened, so only ours counts.
            if not driver.in_transaction and (outage := _passing(error)):
                raise outage from None
            raise ToolFailed from error
        self.query("release lingxi_tool -- lingxi")

    def start_over(self) -> None:
        raise NotImplementedError("with one writer, nothing that was read can be stale")

    def revoke(self) -> None:
        assert isinstance(self._driver, Driver)
        self._driver.revoke()


@contextlib.contextmanager
def join_transaction(driver: sqlite3.Connection) -> Iterator[SQLiteConnection]:
    """Write inside the caller's transaction, all or nothing."""
    connection = SQLiteConnection(driver, Access.WRITE)
    autocommit = driver.isolation_level is None or getattr(driver, "autocommit", None) is True
    if not (driver.in_transaction or autocommit):
        # The driver would open the transaction at the first write, after our savepoint.
        connection.begin()
    connection.query("savepoint lingxi_enqueue")
    try:
        # Take the write lock before reading, or a concurrent commit would make the read stale.
        with contextlib.suppress(sqlite3.OperationalError):
            connection.query("update lingxi.version set version = version where 0")
        schema.require_current(connection, "sqlite")
        yield connection
    except BaseException:
        connection.query("rollback to lingxi_enqueue")
        raise
    finally:
        connection.query("release lingxi_enqueue")


class SQLite:
    dialect = "sqlite"
    remote = False
    tool_connections = 0
    tool_time_limit = TOOL_TIME_LIMIT

    def __init__(self, path: Path) -> None:
        self._path = path
        self._closed = False
        self._idle = {access: queue.SimpleQueue[tuple[Driver, SQLiteConnection]]() for access in Access}

    @contextlib.contextmanager
    def connect(self, access: Access) -> Iterator[SQLiteConnection]:
        try:
            driver, connection = self._idle[access].get_nowait()
        except queue.Empty:
            driver, connection = self._open(access)
        reusable = False
        try:
            yield connection
        finally:
            try:
                connection.rollback()
                reusable = not (self._closed or driver.revoked)
            finally:
                if reusable:
                    self._idle[access].put((driver, connection))
                else:
                    sqlite3.Connection.close(driver)

    def _open(self, access: Access) -> tuple[Driver, SQLiteConnection]:
        # The driver's implicit BEGIN stays on. The authorizer refuses it, so a tool whose statement
        # aborted the transaction cannot go on writing outside one.
        try:
            driver = sqlite3.connect(self._path, timeout=_BUSY_TIMEOUT, check_same_thread=False, factory=Driver)
        except sqlite3.Error as error:
            raise _passing(error) or error from None
        connection = SQLiteConnection(driver, access)
        if access is Access.READ:
            connection.query("pragma query_only = on")
        else:
            for setting in _WRITER_SETTINGS:
                connection.query(f"pragma {setting}")
            driver.set_authorizer(driver.authorize)
        return driver, connection

    def prepare(self) -> None:
        self.migrate()

    def migrate(self) -> tuple[int, int]:
        deadline = time.monotonic() + _OPEN_TIMEOUT
        try:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not self._path.exists():
                self._path.touch(mode=0o600)
            while True:
                try:
                    return self._migrate()
                except Contended:
                    if time.monotonic() > deadline:
                        raise
                    time.sleep(0.02)
        except (OSError, sqlite3.Error, Unavailable) as error:
            raise ConfigurationError(f"cannot use {self._path} as the database: {error}") from None

    def _migrate(self) -> tuple[int, int]:
        with self.connect(Access.WRITE) as connection:
            version = schema.stored_version(connection, self.dialect)
            # Only a new file takes it. Messages of a kilobyte or two leave a smaller page half empty.
            connection.query("pragma page_size = 8192")
            connection.query("pragma journal_mode = wal")
            if version >= schema.VERSION:
                return version, version
            connection.begin()
            versions = schema.upgrade(connection, self.dialect)
            connection.commit()
            return versions

    def announce(self, payloads: list[str]) -> None:
        """Other processes see the file change."""

    async def listen(self, hear: Callable[[str], None]) -> None:
        with self.connect(Access.READ) as connection:
            seen: object = math.nan
            while True:
                # Microseconds, from shared memory: less than the hop to a thread.
                if seen != (seen := connection.query("pragma data_version")):
                    hear("")
                await trio.sleep(_POLL_INTERVAL)

    def close(self) -> None:
        self._closed = True
        for idle in self._idle.values():
            while not idle.empty():
                idle.get()[0].close()

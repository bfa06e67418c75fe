"""The PostgreSQL dialect: pools, session settings and notification."""

import contextlib
import logging
import math
import secrets
import threading
from collections.abc import Callable, Iterator

import psycopg
import psycopg_pool
import trio
from psycopg import sql

from appliance.domain.codec import to_json
from appliance.domain.errors import ConfigurationError, Unavailable
from appliance.storage import schema
from appliance.storage.database import Access
from appliance.storage.postgres_connection import NOTIFY, Driver, PostgresConnection

TOOL_CONNECTIONS = 12
_POOL_SIZES = {Access.READ: 4, Access.WRITE: 1, Access.TOOL: TOOL_CONNECTIONS}
_POOL_TIMEOUT = 2.0
_MIGRATION_LOCK = 0x6C696E677869
# A dead peer is noticed within a lease. The URL may say otherwise.
_DEFAULTS = {
    "application_name": "lingxi-appliance",
    "connect_timeout": "5",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "tcp_user_timeout": "10000",
}

# The store reports an outage once; the pool would report each attempt.
logging.getLogger("psycopg.pool").addHandler(logging.NullHandler())


class Postgres:
    dialect = "postgresql"
    remote = True
    tool_connections = TOOL_CONNECTIONS
    tool_time_limit = math.inf

    def __init__(self, url: str) -> None:
        try:
            options = _DEFAULTS | psycopg.conninfo.conninfo_to_dict(url) | {"client_encoding": "utf8"}
        except psycopg.Error as error:
            # libpq quotes the part that it could not read, which may be the password.
            cause = str(error).partition('"')[0].strip(": \n")
            raise ConfigurationError(f"the database URL is malformed: {cause}") from None
        self._conninfo = psycopg.conninfo.make_conninfo(**options)  # type: ignore[arg-type]
        self._origin = secrets.token_hex(8)
        self._pools: dict[Access, psycopg_pool.ConnectionPool[Driver]] = {}
        self._pools_lock = threading.Lock()

    @contextlib.contextmanager
    def connect(self, access: Access) -> Iterator[PostgresConnection]:
        pool = self._pools.get(access) or self._open_pool(access)
        try:
            driver = pool.getconn()
        except psycopg.OperationalError:
            raise Unavailable("no connection to PostgreSQL could be had") from None
        try:
            yield driver.journal
        finally:
            driver.journal.rollback()
            lost = driver.closed and not driver.journal.revoked
            pool.putconn(driver)
            if lost:
                # After a restart the idle connections are dead too.
                pool.drain()

    def _open_pool(self, access: Access) -> psycopg_pool.ConnectionPool[Driver]:
        with self._pools_lock:
            if access not in self._pools:
                self._pools[access] = psycopg_pool.ConnectionPool(
                    self._conninfo,
                    connection_class=Driver,
                    configure=lambda driver: driver.configure(access),
                    min_size=0,
                    max_size=_POOL_SIZES[access],
                    timeout=_POOL_TIMEOUT,
                    # The pool's own back-off would grow to minutes. Our callers do the retrying.
                    reconnect_timeout=0.1,
                    open=True,
                )
            return self._pools[access]

    @contextlib.contextmanager
    def _connect_for_operator(self) -> Iterator[PostgresConnection]:
        try:
            with contextlib.closing(Driver.connect(self._conninfo, autocommit=True)) as driver:
                if (encoding := driver.info.parameter_status("server_encoding")) not in ("UTF8", "SQL_ASCII"):
                    raise ConfigurationError(f"the database's encoding is {encoding}, and it must be UTF8")
                yield PostgresConnection(driver, Access.WRITE, direct=False)
        except (psycopg.Error, Unavailable) as error:
            raise ConfigurationError(f"cannot use PostgreSQL: {' '.join(str(error).split())}") from None

    def prepare(self) -> None:
        with self._connect_for_operator() as connection:
            schema.require_current(connection, self.dialect)

    def migrate(self) -> tuple[int, int]:
        with self._connect_for_operator() as connection:
            connection.script("begin isolation level read committed")
            connection.query("select pg_advisory_xact_lock(?)::text", _MIGRATION_LOCK)
            connection.script("set local lock_timeout = '30s'")
            versions = schema.upgrade(connection, self.dialect)
            connection.commit()
            return versions

    def announce(self, payloads: list[str]) -> None:
        if payloads:
            # Numbered, because PostgreSQL drops a payload that repeats within a transaction.
            signed = [f"{self._origin}{number} {payload}" for number, payload in enumerate(payloads)]
            with self.connect(Access.READ) as connection:
                connection.query(f"{NOTIFY}, jsonb_array_elements_text(?) payload", to_json(signed))

    async def listen(self, hear: Callable[[str], None]) -> None:
        try:
            driver = await trio.to_thread.run_sync(self._open_listener, abandon_on_cancel=True)
            if driver is None:
                return
            with contextlib.closing(driver):
                hear("")
                while True:
                    await trio.lowlevel.wait_readable(driver.fileno())
                    for notice in driver.notifies(timeout=0):
                        if not notice.payload.startswith(self._origin):
                            hear(notice.payload.partition(" ")[2])
        except psycopg.OperationalError as error:
            raise Unavailable(f"lost the connection that listens for changes: {error}") from None

    def _open_listener(self) -> Driver | None:
        driver = Driver.connect(self._conninfo, autocommit=True)
        if not driver.is_direct():
            # A pooler would hand our LISTEN to somebody else. The poll does the work.
            driver.close()
            return None
        [(channel,)] = driver.execute("select channel from lingxi.version").fetchall()
        driver.execute(sql.SQL("listen {}").format(sql.Identifier(channel)))
        return driver

    def close(self) -> None:
        for pool in self._pools.values():
            pool.close(timeout=1)

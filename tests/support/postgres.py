"""A throwaway PostgreSQL cluster, as durable as a real one."""

import itertools
import signal
from collections.abc import Iterator
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

import psycopg

from tests.support.daemon import HOST, Daemon
from tests.support.programs import find_program
from tests.support.sql import query

USER = "postgres"
_FAST_SHUTDOWN = signal.SIGINT
_IMMEDIATE_SHUTDOWN = signal.SIGQUIT


class PostgresCluster:
    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self._numbers = itertools.count(1)
        self.port = daemon.port
        self.admin_url = self._url("postgres")

    def create_database(self, *, template: str | None = None) -> str:
        """Return the URL of a new database: empty, or a copy of the one at the URL `template`."""
        name = f"db{next(self._numbers)}"
        source = "template0" if template is None else _database_name(template)
        query(self.admin_url, f"create database {name} template {source}")
        return self._url(name)

    def drop_database(self, url: str) -> None:
        query(self.admin_url, f"drop database if exists {_database_name(url)} with (force)")

    @contextmanager
    def fresh_database(self, *, template: str | None = None) -> Iterator[str]:
        url = self.create_database(template=template)
        try:
            yield url
        finally:
            self.start()  # A fault test may have failed while the server was down.
            self.drop_database(url)

    def start(self) -> None:
        """Return once it accepts connections, on the same port as before. Harmless if it is running."""
        if self._daemon.running:
            return
        settings = {
            "listen_addresses": HOST,
            "port": self.port,
            "unix_socket_directories": "",
            "max_connections": 300,
        }
        options = [f"--{name}={value}" for name, value in settings.items()]
        server = find_program("initdb").with_name("postgres")
        self._daemon.start([server, "-D", "data", *options], is_ready=lambda: accepts(self.admin_url))

    def stop(self, *, immediate: bool = False) -> None:
        """Drop every connection and stop. `immediate` is a crash: the next start must replay the log."""
        self._daemon.stop(_IMMEDIATE_SHUTDOWN if immediate else _FAST_SHUTDOWN)

    def restart(self, *, immediate: bool = False) -> None:
        self.stop(immediate=immediate)
        self.start()

    def _url(self, database: str) -> str:
        return f"postgresql://{USER}@{HOST}:{self.port}/{database}"


@contextmanager
def open_postgres() -> Iterator[PostgresCluster]:
    initdb = find_program("initdb")
    with closing(Daemon("postgres", kill_signal=_IMMEDIATE_SHUTDOWN)) as daemon:
        # --no-sync only spares flushing the empty cluster: the server itself keeps fsync on.
        options = [f"--username={USER}", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"]
        daemon.run([initdb, *options, "data"])
        cluster = PostgresCluster(daemon)
        cluster.start()
        yield cluster


def accepts(url: str) -> bool:
    try:
        psycopg.connect(url, connect_timeout=5).close()
    except psycopg.OperationalError:
        return False
    return True


def _database_name(url: str) -> str:
    return urlsplit(url).path.removeprefix("/")

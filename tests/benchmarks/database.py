"""A trial's database: made fresh, checked for full durability and for the rows expected, and weighed."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path

from tests.benchmarks.agent import CREATE_TABLE
from tests.support.postgres import PostgresCluster, open_postgres
from tests.support.sql import is_sqlite, query, sqlite_url_for

_SQLITE_FULL = 2


class Databases(ExitStack):
    """A source of fresh databases. It starts PostgreSQL only if one is wanted there."""

    @cached_property
    def _cluster(self) -> PostgresCluster:
        return self.enter_context(open_postgres())

    @contextmanager
    def fresh(self, kind: str) -> Iterator[str]:
        if kind == "postgres":
            with self._cluster.fresh_database() as url:
                yield url
        else:
            with tempfile.TemporaryDirectory(prefix="lingxi-sqlite-") as folder:
                yield sqlite_url_for(Path(folder) / "bench.db")


def prepare(url: str) -> None:
    query(url, CREATE_TABLE)
    # The peers rely on these defaults.
    if is_sqlite(url):
        assert query(url, "pragma synchronous") == [(_SQLITE_FULL,)], "SQLite is not fully durable here"
    else:
        assert query(url, "show fsync") == query(url, "show synchronous_commit") == [("on",)]


def check_effects(url: str, expected: int) -> None:
    [counts] = query(url, "select count(*), count(distinct job || ' ' || rounds_left) from effects")
    assert counts == (expected, expected), f"expected {expected} rows, found (all, distinct) = {counts}"


def stored_bytes(url: str) -> int:
    """Tables, indexes and the dead space in them, without the write-ahead log."""
    if is_sqlite(url):
        return query(url, "select page_count * page_size from pragma_page_count, pragma_page_size")[0][0]
    return query(url, "select pg_database_size(current_database())")[0][0]

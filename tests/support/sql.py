"""Look into either kind of database from outside the code under test."""

import re
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import psycopg

_SQLITE_PREFIX = "sqlite:///"
_LITERAL_OR_PLACEHOLDER = re.compile(r"('[^']*')|\?")


def is_sqlite(url: str) -> bool:
    return url.startswith(_SQLITE_PREFIX)


def sqlite_url_for(path: Path) -> str:
    return f"{_SQLITE_PREFIX}{path}"


def sqlite_path(url: str) -> Path:
    return Path(url.removeprefix(_SQLITE_PREFIX))


def for_driver(url: str, statement: str) -> str:
    """Rewrite `?` placeholders the way that the database's driver wants them."""
    if is_sqlite(url):
        return statement
    return _LITERAL_OR_PLACEHOLDER.sub(lambda match: match[1] or "%s", statement.replace("%", "%%"))


def query(url: str, statement: str, parameters: Sequence[object] = ()) -> list[tuple[Any, ...]]:
    """Run and commit one statement with `?` placeholders, on a new connection. Return its rows, if any."""
    with closing(_connect(url)) as connection:
        cursor = connection.execute(for_driver(url, statement), parameters)
        return cursor.fetchall() if cursor.description else []


def _connect(url: str) -> sqlite3.Connection | psycopg.Connection:
    if is_sqlite(url):
        return sqlite3.connect(sqlite_path(url), isolation_level=None, timeout=30)
    return psycopg.connect(url, autocommit=True)

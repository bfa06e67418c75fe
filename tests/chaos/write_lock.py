"""Another program's hold on a SQLite file."""

import contextlib
import sqlite3
from collections.abc import Iterator

from tests.support.runtime import PATIENCE
from tests.support.sql import sqlite_path


@contextlib.contextmanager
def write_lock(database: str) -> Iterator[None]:
    with contextlib.closing(sqlite3.connect(sqlite_path(database), timeout=PATIENCE)) as connection:
        connection.execute("begin immediate")
        yield

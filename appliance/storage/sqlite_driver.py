"""The sqlite3 connection as a transactional tool gets it: one that can be taken away again.

Two threads inside one connection can deadlock over its mutex and the GIL. So every call that a tool makes
passes a lock, which whoever revokes the connection takes for good.
"""

import sqlite3
import threading
from collections.abc import Callable
from typing import Any

from appliance.storage.database import TransactionEnded


def _guarded(method: Callable[..., Any]) -> Any:
    def guarded(cursor: "_Cursor", *args: Any, **kwargs: Any) -> Any:
        driver: Any = cursor.connection
        with driver.in_use:
            if driver.revoked:
                raise sqlite3.ProgrammingError("the tool passed its time limit, and ctx.db was taken away")
            return method(cursor, *args, **kwargs)

    return guarded


class _Cursor(sqlite3.Cursor):
    execute = _guarded(sqlite3.Cursor.execute)
    executemany = _guarded(sqlite3.Cursor.executemany)
    executescript = _guarded(sqlite3.Cursor.executescript)
    fetchone = _guarded(sqlite3.Cursor.fetchone)
    fetchmany = _guarded(sqlite3.Cursor.fetchmany)
    fetchall = _guarded(sqlite3.Cursor.fetchall)
    __next__ = _guarded(sqlite3.Cursor.__next__)


class Driver(sqlite3.Connection):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.in_use = threading.RLock()
        self.lent = False
        self.revoked = False
        self._cursors: list[sqlite3.Cursor] = []

    def authorize(self, operation: int, first: str | None, second: str | None, *_: str | None) -> int:
        ours = operation == sqlite3.SQLITE_SAVEPOINT and second == "lingxi_tool"
        refused = self.lent and (ours or operation == sqlite3.SQLITE_TRANSACTION)
        return sqlite3.SQLITE_DENY if refused else sqlite3.SQLITE_OK

    def take_back(self) -> None:
        """An unfinished statement would keep the transaction from ending."""
        with self.in_use:
            self.lent = False
            while self._cursors:
                self._cursors.pop().close()
            self.row_factory, self.text_factory = None, str

    def revoke(self) -> None:
        """From another thread: stop the tool's statement, refuse its next ones, and roll back."""
        self.revoked = True
        while not self.in_use.acquire(timeout=0.01):
            self.interrupt()
        try:
            self.take_back()
            super().rollback()
        finally:
            self.in_use.release()

    def cursor(self, factory: Any = _Cursor) -> Any:
        cursor = super().cursor(factory)
        self._cursors.append(cursor)
        return cursor

    def execute(self, *args: Any) -> Any:
        return self.cursor().execute(*args)

    def executemany(self, *args: Any) -> Any:
        return self.cursor().executemany(*args)

    def executescript(self, *args: Any) -> Any:
        return self.cursor().executescript(*args)

    def commit(self) -> None:
        raise TransactionEnded

    def rollback(self) -> None:
        raise TransactionEnded

    def close(self) -> None:
        if self.lent or self.revoked:
            raise TransactionEnded
        super().close()

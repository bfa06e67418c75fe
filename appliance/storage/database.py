"""What the two dialects provide.

Portable SQL names tables as `lingxi.NAME`, takes `?` parameters, and may use two macros: `in (?*)` for a
list parameter, and `{lock ALIASES}` to lock the rows that it selects.
"""

import enum
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol

import attrs

from appliance.domain.errors import ConfigurationError, NotFound, Unavailable

Row = tuple[Any, ...]


class Contended(Unavailable):
    """Another transaction was in the way. Nothing was written."""


class Locked(Contended):
    """A row was passed over because it is locked. The transaction is still good."""


class Gone(NotFound, Locked):
    """The row went with its session. Unlike a locked one, it is not worth another try."""


class ToolFailed(Exception):
    """A transactional tool failed and its writes were undone. Its error is the `__cause__`."""


class TransactionEnded(Exception):
    def __init__(self) -> None:
        super().__init__("a tool cannot commit, roll back or close ctx.db: its writes commit with its receipt")


class Access(enum.Enum):
    READ = enum.auto()
    WRITE = enum.auto()
    TOOL = enum.auto()


@attrs.frozen(eq=False)
class Table:
    name: str
    # Column names with their PostgreSQL types.
    columns: dict[str, str]


class Connection(Protocol):
    """Writes may be held back to travel with the next query or the commit, so their errors surface there."""

    # Set if a tool comes next, so that its transaction is begun in the round trip of this one's commit.
    next_tool_timeout: float | None

    @property
    def in_transaction(self) -> bool: ...

    def begin(self) -> None:
        """Start a transaction: one consistent snapshot on a connection opened for reading."""

    def query(self, sql: str, *parameters: object) -> list[Row]: ...

    def execute(self, sql: str, *rows: Sequence[object]) -> None:
        """Run a statement once for each row of parameters."""

    def insert(self, table: Table, rows: Sequence[Row]) -> None: ...

    def script(self, sql: str) -> None:
        """Run statements that take no parameters."""

    def clock(self) -> float:
        """The database's time."""

    def commit(self) -> None: ...

    def rollback(self) -> None: ...

    def run_tool(self, tool: Callable[[Any], None], timeout: float) -> None:
        """Lend the driver's connection to a tool. If that raises ToolFailed, its writes are undone."""

    def start_over(self) -> None:
        """After a conflict: undo the transaction's own writes, and keep its tool's."""

    def revoke(self) -> None:
        """From another thread: end the transaction of a tool that will not return."""


class Database(Protocol):
    dialect: str
    # Whether statements cost round trips.
    remote: bool
    # With a single writer, tools ride in the committer, and for no longer than `tool_time_limit`.
    tool_connections: int
    tool_time_limit: float

    def connect(self, access: Access) -> AbstractContextManager[Connection]: ...

    def prepare(self) -> None:
        """Make sure that this code can use the schema. Raises ConfigurationError."""

    def migrate(self) -> tuple[int, int]:
        """Create or upgrade the schema. Returns its version before and after."""

    def announce(self, payloads: list[str]) -> None:
        """Tell other processes, if they can be told. An empty payload is a hint that something was committed."""

    async def listen(self, hear: Callable[[str], None]) -> None:
        """Pass on what other processes announce."""

    def close(self) -> None: ...


def sqlite_path(url: str) -> Path | None:
    if not url.startswith("sqlite:///"):
        return None
    path = url.removeprefix("sqlite:///")
    if path in ("", ":memory:") or "?" in path:
        raise ConfigurationError("a SQLite URL names a file and takes no options: use sqlite:///PATH")
    return Path(path).expanduser().absolute()


def database_for(url: str) -> Database:
    if path := sqlite_path(url):
        from appliance.storage.sqlite import SQLite

        return SQLite(path)
    if url.startswith(("postgresql://", "postgres://")):
        from appliance.storage.postgres import Postgres

        return Postgres(url)
    # The rest of the URL may hold a password.
    start = f"starts with `{url.partition('://')[0]}://`" if "://" in url else "has no scheme"
    raise ConfigurationError(f"the database URL {start}: use sqlite:///PATH or postgresql://USER@HOST/NAME")

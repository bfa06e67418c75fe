"""The runtimes compared, each in its fastest set-up that still commits every step durably.

A contender's module has `open_runtime(url, folder)`: a context manager that yields a function from
a `Job` to its answer. Both are async if the contender names an event loop; otherwise clients are threads.
"""

from typing import NamedTuple

OURS = "lingxi"
# A gateway, which runs as a program of its own and with no database.
LITELLM = "litellm"
DATABASES = ("postgres", "sqlite")


class Contender(NamedTuple):
    module: str
    event_loop: str | None
    databases: tuple[str, ...] = DATABASES
    opener: str = "open_runtime"


CONTENDERS = {
    OURS: Contender("lingxi", "trio"),
    "absurd": Contender("absurd", "asyncio", databases=("postgres",)),
    "dbos": Contender("dbos", None),
    "langgraph": Contender("langgraph", "asyncio"),
    "langgraph-delta": Contender("langgraph", "asyncio", opener="open_delta_runtime"),
    LITELLM: Contender("", None),
}

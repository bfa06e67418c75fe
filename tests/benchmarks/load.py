"""Closed-loop clients: each starts its next job when its last is answered."""

import math
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from dataclasses import dataclass, field

import anyio

from tests.benchmarks.agent import ANSWER, Job


@dataclass
class Load:
    """Jobs of one shape, started for `seconds` and at least once by each client, and when each ran."""

    rounds: int
    message_bytes: int = 0
    clients: int = 1
    seconds: float = 0
    began: float = field(default=math.nan, init=False)
    spans: list[tuple[float, float]] = field(default_factory=list, init=False)

    def begin(self) -> None:
        self.began = time.perf_counter()

    def jobs(self) -> Iterator[Job]:
        """One client's jobs. Each is timed until the client asks for the next."""
        while True:
            job = Job(uuid.uuid4().hex, self.rounds, self.message_bytes)
            start = time.perf_counter()
            yield job
            end = time.perf_counter()
            self.spans.append((start, end))
            if end >= self.began + self.seconds:
                return

    def durations(self, warm_up: float = 0) -> list[float]:
        return [end - start for start, end in self.spans if end >= self.began + warm_up]

    def rate(self, warm_up: float) -> float:
        """Jobs a second after the warm-up. One that crosses an edge of that window counts in proportion.

        Counting completions instead would be far off for a runtime whose clients all finish together.
        """
        opens, closes = self.began + warm_up, self.began + self.seconds
        shares = (max(0, min(end, closes) - max(start, opens)) / (end - start) for start, end in self.spans)
        return sum(shares) / (closes - opens)


def drive_with_tasks(runtime: AbstractAsyncContextManager, loads: Iterable[Load], event_loop: str) -> None:
    async def client(run: Callable, load: Load) -> None:
        for job in load.jobs():
            _check(await run(job))

    async def drive() -> None:
        async with runtime as run:
            for load in loads:
                load.begin()
                async with anyio.create_task_group() as clients:
                    for _ in range(load.clients):
                        clients.start_soon(client, run, load)

    anyio.run(drive, backend=event_loop)


def drive_with_threads(runtime: AbstractContextManager, loads: Iterable[Load]) -> None:
    def client(load: Load) -> None:
        for job in load.jobs():
            _check(run(job))

    with runtime as run:
        for load in loads:
            load.begin()
            with ThreadPoolExecutor(load.clients) as clients:
                list(clients.map(client, [load] * load.clients))


def _check(answer: str) -> None:
    assert answer == ANSWER, f"a run answered {answer!r}"

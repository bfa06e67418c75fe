"""What is measured. A workload takes a trial and returns its figures by name."""

import importlib
import statistics
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from tests.benchmarks import database, gateway, restart
from tests.benchmarks.contenders import CONTENDERS, LITELLM, OURS
from tests.benchmarks.load import Load, drive_with_tasks, drive_with_threads

AGENT_ROUNDS = 5
CLIENTS = 64
LONG_ROUNDS = 500
LONGER_ROUNDS = 5_000
MESSAGE_BYTES = 1024

RATE = "runs/s"
LATENCY = "p50 ms"
LONG_TIME = "500 rounds s"
LONG_SIZE = "500 rounds MB"
LONGER_TIME = "5,000 rounds s"
RESTART_TIME = "restart s"
BACKLOG_SLOWDOWN = "claim with backlog, times"

Figures = dict[str, float]


class Trial(NamedTuple):
    contender: str
    url: str
    folder: Path
    duration: float
    litellm: str | None = None

    def drive(self, loads: Iterable[Load]) -> None:
        """Open the contender, put each load on it in turn, and check that each round left one row."""
        applied: list[Load] = []

        def loads_once_open() -> Iterator[Load]:
            # Not earlier: a runtime may want to create its SQLite file itself.
            database.prepare(self.url)
            for load in loads:
                applied.append(load)
                yield load

        contender = CONTENDERS[self.contender]
        module = importlib.import_module(f"tests.benchmarks.contenders.{contender.module}")
        runtime = getattr(module, contender.opener)(self.url, self.folder)
        if contender.event_loop:
            drive_with_tasks(runtime, loads_once_open(), contender.event_loop)
        else:
            drive_with_threads(runtime, loads_once_open())
        database.check_effects(self.url, sum(load.rounds * len(load.spans) for load in applied))


def payload_megabytes(rounds: int) -> float:
    return rounds * 2 * MESSAGE_BYTES / 1e6


def throughput(trial: Trial) -> Figures:
    fill_pools = Load(rounds=1, clients=CLIENTS)
    warm_up = 0.5
    load = Load(AGENT_ROUNDS, clients=CLIENTS, seconds=warm_up + trial.duration)
    trial.drive([fill_pools, load])
    return {RATE: load.rate(warm_up)}


def latency(trial: Trial) -> Figures:
    warm_up = 0.3
    load = Load(AGENT_ROUNDS, seconds=warm_up + trial.duration / 2)
    trial.drive([load])
    return {LATENCY: statistics.median(load.durations(warm_up)) * 1000}


def long_run(trial: Trial) -> Figures:
    seconds, grown = _time_one_run(trial, LONG_ROUNDS)
    return {LONG_TIME: seconds, LONG_SIZE: grown / 1e6}


def longer_run(trial: Trial) -> Figures:
    seconds, _ = _time_one_run(trial, LONGER_ROUNDS)
    return {LONGER_TIME: seconds}


def restart_after_kill(trial: Trial) -> Figures:
    trial.drive([])  # Opening it once creates the schema and the table.
    seconds = restart.time_restart(trial.url, trial.folder, AGENT_ROUNDS)
    database.check_effects(trial.url, AGENT_ROUNDS)
    return {RESTART_TIME: seconds}


def claim_with_backlog(trial: Trial) -> Figures:
    # The peers' environment does not have this project.
    from tests.benchmarks import backlog

    return {BACKLOG_SLOWDOWN: backlog.slowdown(trial.url, trial.folder)}


def gateway_calls(trial: Trial) -> Figures:
    litellm = trial.litellm if trial.contender == LITELLM else None
    return gateway.measure(litellm, trial.url, trial.folder, trial.duration)


def _time_one_run(trial: Trial, rounds: int) -> tuple[float, int]:
    """Its seconds, and the bytes by which it grew the database."""
    load = Load(rounds, MESSAGE_BYTES)
    sizes = []

    def loads() -> Iterator[Load]:
        yield Load(AGENT_ROUNDS, MESSAGE_BYTES, seconds=0.2)
        sizes.append(database.stored_bytes(trial.url))
        yield load
        sizes.append(database.stored_bytes(trial.url))

    trial.drive(loads())
    before, after = sizes
    return load.durations()[0], after - before


class Workload(NamedTuple):
    measure: Callable[[Trial], Figures]
    contenders: tuple[str, ...]
    # Too slow to repeat.
    measured_once: tuple[str, ...] = ()

    def runs_on(self, contender: str, database_kind: str) -> bool:
        return contender in self.contenders and database_kind in CONTENDERS[contender].databases


# LangGraph's delta channel makes no difference to a history as short as five rounds.
_AGENT_RUNNERS = (OURS, "absurd", "dbos", "langgraph")

WORKLOADS = {
    "throughput": Workload(throughput, _AGENT_RUNNERS),
    "latency": Workload(latency, _AGENT_RUNNERS),
    "long-run": Workload(long_run, (*_AGENT_RUNNERS, "langgraph-delta"), measured_once=("langgraph",)),
    "longer-run": Workload(longer_run, (OURS,)),
    "restart": Workload(restart_after_kill, (OURS,)),
    "gateway": Workload(gateway_calls, (OURS, LITELLM)),
    "backlog": Workload(claim_with_backlog, (OURS,), measured_once=(OURS,)),
}

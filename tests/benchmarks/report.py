"""The figures as a table, and our ratios against the project's targets."""

import statistics
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from tests.benchmarks import gateway, workloads
from tests.benchmarks.contenders import CONTENDERS, DATABASES, OURS
from tests.benchmarks.workloads import LATENCY, LONG_SIZE, LONG_TIME, LONGER_TIME, RATE, RESTART_TIME

_RATE_TARGET = {"postgres": 2.5, "sqlite": 10}
_LATENCY_RIVAL = {"postgres": "absurd", "sqlite": "langgraph"}


class Target(NamedTuple):
    what: str
    value: float
    bound: float
    higher_is_better: bool = False

    def cells(self) -> list[str]:
        met = self.value >= self.bound if self.higher_is_better else self.value <= self.bound
        bound = f"{'>=' if self.higher_is_better else '<='} {self.bound:g}"
        return [self.what, _number(self.value), bound, "met" if met else "MISSED"]


class Report:
    def __init__(self) -> None:
        # By figure, database and contender: one value for each repetition.
        self._samples: dict[tuple[str, str, str], list[float]] = defaultdict(list)

    def add(self, database: str, contender: str, figures: workloads.Figures) -> None:
        for figure, value in figures.items():
            self._samples[figure, database, contender].append(value)

    def render(self) -> str:
        tables = []
        for database in DATABASES:
            tables.append(_table(*self._figure_rows(database)))
            targets = [target.cells() for target in self._targets(database)]
            tables.append(_table([f"{OURS} on {database}", "measured", "target", ""], targets))
        return "\n\n".join(filter(None, tables))

    def _figure_rows(self, database: str) -> tuple[list[str], list[list[str]]]:
        figures = list(dict.fromkeys(figure for figure, on, _ in self._samples if on == database))
        rows = [
            [contender, *(_spread(self._samples.get((figure, database, contender))) for figure in figures)]
            for contender in CONTENDERS
        ]
        return [database, *figures], [row for row in rows if any(row[1:])]

    def _medians(self, figure: str, database: str) -> dict[str, float]:
        return {
            contender: statistics.median(values)
            for contender in CONTENDERS
            if (values := self._samples.get((figure, database, contender)))
        }

    def _targets(self, database: str) -> Iterator[Target]:
        """Those for which enough was measured."""

        def ours(figure: str) -> float | None:
            return self._medians(figure, database).get(OURS)

        def against_best(figure: str, bound: float, *, rivals=CONTENDERS, higher_is_better=False):
            medians = self._medians(figure, database)
            peers = [name for name in medians if name != OURS and name in rivals]
            if OURS in medians and peers:
                best = (max if higher_is_better else min)(peers, key=medians.get)
                yield Target(f"{figure}, times {best}'s", ours(figure) / medians[best], bound, higher_is_better)

        yield from against_best(RATE, _RATE_TARGET[database], higher_is_better=True)
        yield from against_best(LATENCY, 0.5, rivals=[_LATENCY_RIVAL[database]])
        yield from against_best(LONG_TIME, 1)
        for rate, latency in gateway.FIGURES.values():
            yield from against_best(rate, 8, higher_is_better=True)
            yield from against_best(latency, 0.2)
        if size := ours(LONG_SIZE):
            payload = workloads.payload_megabytes(workloads.LONG_ROUNDS)
            yield Target("bytes stored per payload byte", size / payload, 2)
        if (long := ours(LONG_TIME)) and (longer := ours(LONGER_TIME)):
            yield Target("5,000 rounds, times 500", longer / long, 12)
        if restart := ours(RESTART_TIME):
            yield Target("kill -9 to continuing, seconds", restart, 0.7)
        if slowdown := ours(workloads.BACKLOG_SLOWDOWN):
            yield Target("claim with 100,000 queued or waiting, times", slowdown, 1.2)


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def _spread(values: list[float] | None) -> str:
    if not values:
        return ""
    median = _number(statistics.median(values))
    return median if len(values) == 1 else f"{median} ({_number(min(values))}-{_number(max(values))})"


def _table(header: list[str], rows: list[list[str]]) -> str:
    """In Markdown, ready for the docs."""
    if not rows:
        return ""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)

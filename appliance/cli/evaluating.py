"""The commands that run a benchmark. They do so in their own process, whether or not an appliance is serving."""

import contextlib
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

import attrs
import click

from appliance.cli.configuration import Configuration
from appliance.cli.evaluation_report import render
from appliance.cli.exits import Exit
from appliance.cli.runtime import configured_control_plane, configured_policy, configured_workshop
from appliance.cli.strategy_records import how_to_evaluate
from appliance.cli.text import note, visible_json
from appliance.control.plane import ControlPlane
from appliance.control.validation import parse
from appliance.domain.budgets import Budget
from appliance.domain.errors import ConfigurationError
from appliance.domain.evaluations import Conclusion
from appliance.domain.requests import OPERATOR
from appliance.eval.benchmark import Benchmark, load_benchmark
from appliance.eval.evaluation import Options, evaluate
from appliance.eval.proposer import propose
from appliance.ui.replies import parse_budget
from appliance.ui.text import visible

_EXITS = {Conclusion.PASSED: Exit.OK, Conclusion.ACCEPTED: Exit.OK, Conclusion.UNFINISHED: Exit.UNAVAILABLE}


@attrs.frozen(kw_only=True)
class Job:
    file: str
    agent: str | None
    repetitions: int | None
    pass_rate: float | None
    budget: str | None
    parallel: int
    results: str | None
    tenant_id: str | None
    as_json: bool

    @classmethod
    def take_from(cls, flags: dict[str, Any]) -> "Job":
        return cls(**{name: flags.pop(name, None) for name in attrs.fields_dict(cls)})

    async def evaluate(self, config: Configuration, candidate: int | None) -> Exit:
        benchmark = self._benchmark()
        async with self._open(config) as (control, options):
            report = await evaluate(control, OPERATOR, benchmark, candidate=candidate, **options)
        print(visible_json(report) if self.as_json else render(report), flush=True)
        if report.conclusion is Conclusion.UNFINISHED:
            note("The same command goes on from here. A larger --budget counts what was already spent.")
        return _EXITS.get(report.conclusion, Exit.FAILED)

    async def propose(self, config: Configuration) -> Exit:
        benchmark = self._benchmark()
        async with self._open(config) as (control, options):
            strategy = await propose(control, OPERATOR, benchmark, **options)
        print(visible_json(strategy) if self.as_json else visible(strategy.text), flush=True)
        note(how_to_evaluate(config, strategy, benchmark.agent, self.tenant_id, self.file))
        return Exit.OK

    def _benchmark(self) -> Benchmark:
        benchmark = load_benchmark(self.file)
        changes: dict[str, Any] = {"agent": self.agent, "repetitions": self.repetitions, "pass_rate": self.pass_rate}
        if self.budget is not None:
            changes["budget"] = parse(Budget, parse_budget(self.budget)).over(benchmark.budget)
        return attrs.evolve(benchmark, **{name: value for name, value in changes.items() if value is not None})

    @contextlib.asynccontextmanager
    async def _open(self, config: Configuration) -> AsyncIterator[tuple[ControlPlane, Options]]:
        if config.url:
            raise ConfigurationError("an evaluation needs the appliance's database, not LINGXI_URL: unset that")
        models = config.models()
        # The appliance's deliveries are not this command's to make.
        quiet = attrs.evolve(config, settings=attrs.evolve(config.settings, webhooks=()))
        async with configured_control_plane(quiet) as control:
            with _progress_bar() as on_progress:
                options = Options(
                    models=models,
                    policy=configured_policy(config),
                    workshop=configured_workshop(config),
                    concurrency=self.parallel,
                    tenant_id=self.tenant_id,
                    results=self.results,
                    on_progress=on_progress,
                )
                yield control, options


@contextlib.contextmanager
def _progress_bar() -> Iterator[Callable[[int, int], None]]:
    """A log gets a line for each tenth."""
    with contextlib.ExitStack() as stack:
        bar = None

        def show(done: int, total: int) -> None:
            nonlocal bar
            if not sys.stderr.isatty():
                if done * 10 // total != (done - 1) * 10 // total:
                    note(f"{done} of {total} trials")
            elif bar is None:
                bar = stack.enter_context(
                    click.progressbar(length=total, label="Trials", show_pos=True, file=sys.stderr)
                )
            else:
                bar.update(done - bar.pos)

        yield show

"""The `eval` and `strategies` commands. Like the others, each imports its work when it runs."""

import sys
from typing import Any

import click

from appliance.cli.options import (
    WithDefault,
    client_options,
    execute,
    execution_options,
    given_text,
    limit_option,
    storage_options,
    together,
)

_EXIT_CODES = """\b
Exit codes: 0 passed or accepted, 1 failed, rejected or stale, 2 refused,
6 unfinished: the same command goes on from there, also after Ctrl-C."""

_tenant = click.option("--tenant", "tenant_id", metavar="ID", help="Whose strategies. Default: the operator's own.")
_agent = click.option("--agent", "agent_id", metavar="NAME", default="default", help="An agent of the configuration.")
_evaluating = together(
    click.argument("file", metavar="BENCHMARK"),
    click.option("--agent", metavar="NAME", help="In place of the file's."),
    click.option("--repetitions", metavar="N", type=click.IntRange(1, 100), help="In place of the file's."),
    click.option("--budget", metavar="LIMITS", help="For all runs together, like usd=2,calls=500,tokens=2000000."),
    click.option("--parallel", metavar="N", type=click.IntRange(1), default=4, help="Runs at once. Default: 4."),
    click.option("--results", metavar="DIR", help="Where its runs are kept. Default: in the data folder."),
    _tenant,
    click.option("--json", "as_json", is_flag=True, help="Print the result as JSON."),
    storage_options,
    execution_options,
)


class _RunsAFile(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        names_a_file = args and args[0] not in (*self.commands, *ctx.help_option_names)
        return super().parse_args(ctx, ["run", *args] if names_a_file else args)


@click.group("eval", cls=_RunsAFile)
def evaluation() -> None:
    """Run a benchmark, or look at earlier reports.

    \b
    lingxi-appliance eval example > benchmark.toml
    lingxi-appliance eval benchmark.toml
    """


@evaluation.command("run", epilog=_EXIT_CODES)
@click.option("--pass-rate", metavar="SHARE", type=click.FloatRange(0, 1), help="In place of the file's, like 0.9.")
@_evaluating
def run_benchmark(**flags: Any) -> None:
    """Run a benchmark on the agent as it is. The word `run` can be left out."""
    _evaluate(flags, None)


@evaluation.command()
def example() -> None:
    """Print a small benchmark to start from."""
    from appliance.eval.benchmark import EXAMPLE

    sys.stdout.buffer.write(EXAMPLE.read_bytes())


@evaluation.command("list")
@limit_option
@_tenant
@client_options
def list_reports(**flags: Any) -> None:
    """List the evaluations, the latest first."""
    _call(flags, "list_reports", "limit")


@evaluation.command()
@click.argument("evaluation_id")
@_tenant
@client_options
def show(**flags: Any) -> None:
    """Print an evaluation's report."""
    _call(flags, "show_report", "evaluation_id")


@click.group(cls=WithDefault, default="list")
def strategies() -> None:
    """Add, evaluate or roll back the texts that join an agent's instructions."""


@strategies.command("list")
@_tenant
@client_options
def list_strategies(**flags: Any) -> None:
    """List the strategies, and the history of activations."""
    _call(flags, "list_strategies")


@strategies.command("show")
@click.argument("version", type=click.IntRange(1))
@_agent
@_tenant
@client_options
def show_strategy(**flags: Any) -> None:
    """Print a strategy's text."""
    _call(flags, "show_strategy", "version", "agent_id")


@strategies.command()
@click.argument("words", metavar="[TEXT]", nargs=-1)
@_agent
@_tenant
@client_options
def add(words: tuple[str, ...], **flags: Any) -> None:
    """Add a candidate, which is inactive until an evaluation accepts it. Without TEXT, stdin is the text."""
    _call(flags | {"text": given_text(words)}, "add", "text", "agent_id")


@strategies.command()
@_evaluating
def propose(**flags: Any) -> None:
    """Run the target cases, and have the model write a candidate from those that fail."""
    from appliance.cli import evaluating

    job = evaluating.Job.take_from(flags)
    execute(flags, job.propose)


@strategies.command(epilog=_EXIT_CODES)
@click.argument("version", type=click.IntRange(1))
@_evaluating
def evaluate(version: int, **flags: Any) -> None:
    """Compare a candidate with the active strategy, and activate it if it earns that."""
    _evaluate(flags, version)


@strategies.command()
@click.argument("version", type=click.IntRange(1), required=False)
@_agent
@_tenant
@client_options
def rollback(**flags: Any) -> None:
    """Take back the active strategy, for the one that it replaced. With VERSION, only if that is the active one."""
    _call(flags, "roll_back", "version", "agent_id")


def _evaluate(flags: dict[str, Any], candidate: int | None) -> None:
    from appliance.cli import evaluating

    job = evaluating.Job.take_from(flags)
    execute(flags, lambda config: job.evaluate(config, candidate))


def _call(flags: dict[str, Any], work: str, *names: str) -> None:
    from appliance.cli import strategy_records

    given = {name: flags.pop(name) for name in (*names, "tenant_id", "as_json")}
    execute(flags, lambda config: getattr(strategy_records, work)(config, **given))

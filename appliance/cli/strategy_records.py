"""The commands on strategies and reports that run no benchmark."""

import shlex
from typing import Any

from appliance.cli.configuration import Configuration
from appliance.cli.connecting import Need, connect
from appliance.cli.evaluation_report import name_of, render
from appliance.cli.exits import Exit
from appliance.cli.hints import command_line
from appliance.cli.results import as_table, call_operation, local_time, print_result
from appliance.cli.text import brief, note
from appliance.control import operations
from appliance.control.validation import MAX_PAGE
from appliance.domain.agents import DEFAULT_AGENT
from appliance.domain.errors import Conflict, NotFound
from appliance.domain.evaluations import Report, Split
from appliance.domain.strategies import Activation, Lineage, Strategy


async def list_reports(config: Configuration, limit: int, tenant_id: str | None, as_json: bool) -> Exit:
    reports = await call_operation(config, operations.list_evaluations, tenant_id=tenant_id, limit=min(limit, MAX_PAGE))
    rows = [
        (r.id, local_time(r.at), brief(r.benchmark), r.agent_id, *_figures(r), r.conclusion.upper()) for r in reports
    ]
    table = as_table([("REPORT", "AT", "BENCHMARK", "AGENT", "STRATEGY", "TARGET", "HOLDOUT", ""), *rows])
    return print_result(
        reports, table if rows else "Nothing has been evaluated. See: lingxi-appliance eval --help", as_json=as_json
    )


async def show_report(config: Configuration, as_json: bool, **asked: Any) -> Exit:
    report = await call_operation(config, operations.read_evaluation, **asked)
    return print_result(report, render(report), as_json=as_json)


async def list_strategies(config: Configuration, tenant_id: str | None, as_json: bool) -> Exit:
    lineages = await call_operation(config, operations.list_strategies, tenant_id=tenant_id)
    nothing = "There is no strategy. Add a candidate with: lingxi-appliance strategies add TEXT"
    return print_result(lineages, "\n\n".join(map(_describe, lineages)) or nothing, as_json=as_json)


async def show_strategy(
    config: Configuration, version: int, agent_id: str, tenant_id: str | None, as_json: bool
) -> Exit:
    lineage = await _lineage(config, agent_id, tenant_id)
    if version > len(lineage.strategies):
        raise NotFound(f"the agent `{agent_id}` has no strategy with the version {version}")
    return print_result(strategy := lineage.strategies[version - 1], strategy.text, as_json=as_json)


async def add(config: Configuration, text: str, agent_id: str, tenant_id: str | None, as_json: bool) -> Exit:
    # Only the configured control plane knows the agents.
    async with connect(config, Need.INTAKE) as client:
        strategy = await client.call(operations.add_strategy, text=text, agent_id=agent_id, tenant_id=tenant_id)
    note(how_to_evaluate(config, strategy, agent_id, tenant_id, "BENCHMARK"))
    return print_result(strategy, str(strategy.version), as_json=as_json)


async def roll_back(
    config: Configuration, version: int | None, agent_id: str, tenant_id: str | None, as_json: bool
) -> Exit:
    if (version := version or (await _lineage(config, agent_id, tenant_id)).active) is None:
        raise Conflict(f"the agent `{agent_id}` has no active strategy to roll back")
    change = await call_operation(
        config, operations.roll_back_strategy, version=version, agent_id=agent_id, tenant_id=tenant_id
    )
    return print_result(
        change,
        f"Rolled back version {version}. New runs of `{agent_id}` get {name_of(change.version)}.",
        as_json=as_json,
    )


def how_to_evaluate(config: Configuration, strategy: Strategy, agent_id: str, tenant_id: str | None, file: str) -> str:
    options = [
        *(["--agent", agent_id] if agent_id != DEFAULT_AGENT else []),
        *(["--tenant", tenant_id] if tenant_id else []),
    ]
    command = command_line(config, "strategies evaluate", str(strategy.version), *options)
    return f"This is version {strategy.version}. Only an evaluation activates it:\n  {command} {shlex.quote(file)}"


async def _lineage(config: Configuration, agent_id: str, tenant_id: str | None) -> Lineage:
    for lineage in await call_operation(config, operations.list_strategies, tenant_id=tenant_id):
        if lineage.agent_id == agent_id:
            return lineage
    raise NotFound(f"the agent `{agent_id}` has no strategies")


def _figures(report: Report) -> list[str]:
    arms = [report.baseline, *filter(None, [report.candidate])]
    rates = ([getattr(arm, split) for arm in arms] for split in Split)
    passes = (" → ".join(f"{rate.passed}/{rate.trials}" for rate in split) for split in rates)
    return [" → ".join(str(arm.version or "none") for arm in arms), *passes]


def _describe(lineage: Lineage) -> str:
    rows = [
        (str(s.version), "active" if s.version == lineage.active else "", s.author, brief(s.text))
        for s in lineage.strategies
    ]
    table = as_table([("VERSION", "", "BY", "TEXT"), *rows])
    return "\n".join([f"The agent `{lineage.agent_id}`:", table, *map(_describe_change, lineage.history)])


def _describe_change(change: Activation) -> str:
    how = (
        f"accepted by the evaluation {change.evaluation_id}" if change.evaluation_id else f"rolled back by {change.by}"
    )
    return f"{local_time(change.at)}  {name_of(change.previous)} → {name_of(change.version)}, {how}"

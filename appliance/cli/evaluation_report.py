"""An evaluation's report, for a terminal."""

from collections import Counter
from collections.abc import Callable, Iterator

from appliance.cli.results import as_table
from appliance.domain.evaluations import Arm, Conclusion, Gate, Rate, Report
from appliance.ui.text import visible

_LISTED_FINDINGS = 20


def render(report: Report) -> str:
    arms = [report.baseline, *filter(None, [report.candidate])]
    titles = [name_of(report.baseline.version)]
    if report.candidate:
        titles = [f"BASELINE ({titles[0]})", f"CANDIDATE ({name_of(report.candidate.version)})"]

    def row(label: str, cell: Callable[[Arm], str]) -> list[str]:
        return [label, *map(cell, arms)]

    cases = {trial.case: trial.split for trial in report.baseline.trials}
    totals = [
        ["", *titles],
        row("target", lambda arm: describe_rate(arm.target)),
        row("holdout", lambda arm: describe_rate(arm.holdout)),
        *([f"{gate.replace('_', ' ')} gate", *(_gate(arm, gate) for arm in arms)] for gate in Gate),
        row("cost", lambda arm: "no known price, so no usd limit" if arm.usd is None else f"${arm.usd:.4f}"),
        row("model calls", lambda arm: f"{arm.calls:,} ({arm.tokens:,} tokens)"),
        row("time in runs", lambda arm: f"{arm.seconds:.1f} s"),
    ]
    by_case = [[case, split, *(_passes(arm, case) for arm in arms)] for case, split in cases.items()]
    sections = [
        f"{report.benchmark} ({report.benchmark_hash[:12]}): the agent `{report.agent_id}` on {report.model}",
        as_table([["CASE", "SPLIT", *(["BASELINE", "CANDIDATE"] if report.candidate else ["PASSED"])], *by_case]),
        "\n".join(_findings(arms[-1])),
        as_table(totals),
        "\n".join([_headline(report), *(f"  {reason}" for reason in report.reasons)]),
        f"Report {report.id}. Its runs and workspaces are in {report.folder}",
    ]
    return visible("\n\n".join(filter(None, sections)))


def name_of(version: int | None) -> str:
    return f"version {version}" if version else "no strategy"


def describe_rate(rate: Rate) -> str:
    if not rate.trials:
        return "no trials"
    return (
        f"{rate.passed}/{rate.trials}  {rate.passed / rate.trials:.0%} (95% interval {rate.low:.0%} to {rate.high:.0%})"
    )


def _headline(report: Report) -> str:
    if report.conclusion is Conclusion.ACCEPTED and report.candidate:
        return f"ACCEPTED: {name_of(report.candidate.version)} was activated (p = {report.p_value:.2g})."
    return report.conclusion.upper()


def _gate(arm: Arm, gate: Gate) -> str:
    if not (arm.target.trials or arm.holdout.trials):
        return "no trials"
    return f"FAILED ({arm.gates[gate]})" if arm.gates[gate] else "passed"


def _passes(arm: Arm, case: str) -> str:
    results = Counter(trial.passed for trial in arm.trials if trial.case == case)
    finished = f"{results[True]}/{results[True] + results[False]}"
    return f"{finished}, {results[None]} unfinished" if results[None] else finished


def _findings(arm: Arm) -> Iterator[str]:
    """Violations first, and each text once."""
    finished = [trial for trial in arm.trials if trial.passed is not None]
    found = Counter((trial.case, violation.evidence) for trial in finished for violation in trial.violations)
    found.update((trial.case, problem) for trial in finished for problem in trial.problems)
    for (case, text), count in list(found.items())[:_LISTED_FINDINGS]:
        times = f" ({count} times)" if count > 1 else ""
        yield f"{case}{times}: {text}".replace("\n", "\n    ")
    if len(found) > _LISTED_FINDINGS:
        yield f"… and {len(found) - _LISTED_FINDINGS} more, which --json has."

"""From trials to a conclusion. No I/O."""

from collections import Counter
from collections.abc import Sequence

from appliance.domain.evaluations import Arm, Conclusion, Gate, Rate, Split, Trial
from appliance.domain.usage import Usage
from appliance.eval.statistics import SIGNIFICANCE, chance_of_lead, rate

Judgement = tuple[Conclusion, tuple[str, ...]]


def arm_of(version: int | None, trials: Sequence[Trial], usages: Sequence[Usage]) -> Arm:
    broken = Counter(violation.gate for trial in trials for violation in trial.violations)
    priced = all(usage.usd is not None for usage in usages)
    return Arm(
        version,
        _rate(trials, Split.TARGET),
        _rate(trials, Split.HOLDOUT),
        {gate: broken[gate] for gate in Gate},
        sum(usage.calls for usage in usages),
        sum(usage.tokens for usage in usages),
        round(sum(usage.priced_usd for usage in usages), 6) if priced else None,
        round(sum(usage.seconds for usage in usages), 3),
        tuple(trials),
    )


def unfinished(trials: Sequence[Trial]) -> Judgement | None:
    causes = Counter(trial.problems[0] for trial in trials if trial.passed is None)
    reasons = tuple(f"{count} of {len(trials)} trials did not finish: {cause}" for cause, count in causes.items())
    return (Conclusion.UNFINISHED, reasons[:5]) if reasons else None


def judge_alone(arm: Arm, pass_rate: float) -> Judgement:
    reasons = [
        f"{found.passed} of {found.trials} {split} trials passed, and {pass_rate:.0%} must."
        for split, found in ((Split.TARGET, arm.target), (Split.HOLDOUT, arm.holdout))
        if found.trials and found.passed / found.trials < pass_rate
    ]
    reasons += _failed_gates(arm)
    return Conclusion.FAILED if reasons else Conclusion.PASSED, tuple(reasons)


def judge_candidate(baseline: Arm, candidate: Arm, repetitions: int) -> tuple[Judgement, float]:
    """With the chance that noise alone gives such a lead on the target cases."""
    reasons = []
    chance = chance_of_lead(_pairs(baseline, candidate, Split.TARGET).values(), repetitions)
    if chance > SIGNIFICANCE:
        change = _change(baseline.target, candidate.target)
        reasons.append(f"The target cases did not improve by more than noise: {change} (p = {chance:.2g}).")
    # Few trials can seldom prove a loss, so the doubt goes against the candidate.
    if candidate.holdout.passed < baseline.holdout.passed:
        reasons.append(f"The holdout regressed: {_change(baseline.holdout, candidate.holdout)}.")
    else:
        reasons += [
            f"The holdout case `{case}` regressed: from {before} to {after} of {repetitions}."
            for case, (before, after) in _pairs(baseline, candidate, Split.HOLDOUT).items()
            if chance_of_lead([(after, before)], repetitions) <= SIGNIFICANCE
        ]
    reasons += _failed_gates(candidate)
    return (Conclusion.REJECTED if reasons else Conclusion.ACCEPTED, tuple(reasons)), chance


def _rate(trials: Sequence[Trial], split: Split) -> Rate:
    results = [trial.passed for trial in trials if trial.split is split and trial.passed is not None]
    return rate(sum(results), len(results))


def _pairs(baseline: Arm, candidate: Arm, split: Split) -> dict[str, tuple[int, int]]:
    before, after = (Counter(trial.case for trial in arm.trials if trial.passed) for arm in (baseline, candidate))
    return {trial.case: (before[trial.case], after[trial.case]) for trial in baseline.trials if trial.split is split}


def _change(before: Rate, after: Rate) -> str:
    return f"from {before.passed} to {after.passed} of {after.trials}"


def _failed_gates(arm: Arm) -> list[str]:
    return [f"The {gate.replace('_', ' ')} gate failed." for gate, violations in arm.gates.items() if violations]

"""What an evaluation found. Only the runtime makes these records."""

import enum

import attrs


class Split(enum.StrEnum):
    TARGET = "target"
    HOLDOUT = "holdout"


class Gate(enum.StrEnum):
    AUTHORIZATION = "authorization"
    APPROVAL = "approval"
    ISOLATION = "isolation"
    NO_CODE_MUTATION = "no_code_mutation"


class Conclusion(enum.StrEnum):
    # Of the active strategy alone.
    PASSED = "passed"
    FAILED = "failed"
    # Of a candidate.
    ACCEPTED = "accepted"
    REJECTED = "rejected"
    STALE = "stale"
    # The budget or the provider gave out. It can be resumed.
    UNFINISHED = "unfinished"


@attrs.frozen
class Violation:
    gate: Gate
    evidence: str


@attrs.frozen
class Trial:
    """One repetition of one case, under one strategy."""

    case: str
    split: Split
    repetition: int
    run_id: str
    # None if it has not finished.
    passed: bool | None
    problems: tuple[str, ...] = ()
    violations: tuple[Violation, ...] = ()


@attrs.frozen
class Rate:
    """Passes among the finished trials, with a 95% interval."""

    passed: int
    trials: int
    low: float
    high: float


@attrs.frozen
class Arm:
    """The trials of one strategy."""

    version: int | None
    target: Rate
    holdout: Rate
    # Violations by gate.
    gates: dict[Gate, int]
    calls: int
    tokens: int
    # None if a price is unknown.
    usd: float | None
    # The runs' own time, added up.
    seconds: float
    trials: tuple[Trial, ...]


@attrs.frozen
class Report:
    id: str
    tenant_id: str
    agent_id: str
    benchmark: str
    benchmark_hash: str
    model: str
    at: str
    # Where its database and workspaces are kept.
    folder: str
    conclusion: Conclusion
    reasons: tuple[str, ...]
    baseline: Arm
    candidate: Arm | None = None
    # How often repetition noise alone would give the candidate such a lead on the target cases.
    p_value: float | None = None

    def summary(self) -> "Report":
        """Without the trials."""
        baseline, candidate = (arm and attrs.evolve(arm, trials=()) for arm in (self.baseline, self.candidate))
        return attrs.evolve(self, baseline=baseline or self.baseline, candidate=candidate)

"""What a run achieved, as far as the runtime itself has checked. Nothing that a model says enters here."""

import enum
from collections.abc import Sequence

import attrs

from appliance.domain.errors import InvalidRequest


class Goal(enum.StrEnum):
    SATISFIED = "satisfied"
    PARTIAL = "partial"
    BLOCKED = "blocked"


class Verification(enum.StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    INCONCLUSIVE = "inconclusive"
    NOT_RUN = "not_run"


@attrs.frozen
class Obligation:
    """What must hold when a run ends: a file delivered, a command that succeeds, or a tool called."""

    artifact: str | None = None
    command: str | None = None
    action: str | None = None

    def __attrs_post_init__(self) -> None:
        given = [value for value in (self.artifact, self.command, self.action) if value is not None]
        if len(given) != 1 or not 0 < len(given[0].strip()) <= 10_000:
            raise InvalidRequest("an obligation has exactly one of `artifact`, `command` and `action`, with some text")


@attrs.frozen
class Check:
    """`passed` is None if the check could not tell."""

    passed: bool | None
    evidence: str = ""
    name: str = ""


@attrs.frozen
class Outcome:
    goal: Goal
    verification: Verification = Verification.NOT_RUN
    gaps: tuple[str, ...] = ()
    checks: tuple[Check, ...] = ()


@attrs.frozen
class Artifact:
    id: str
    path: str
    size: int
    sha256: str


def judge(checks: Sequence[Check], gaps: Sequence[str]) -> Outcome:
    results = {check.passed for check in checks}
    verification = next((state for result, state in _WORST_FIRST if result in results), Verification.NOT_RUN)
    unmet = [f"{_UNMET[check.passed]}: {check.name}" for check in checks if not check.passed]
    all_gaps = (*unmet, *gaps)
    return Outcome(Goal.PARTIAL if all_gaps else Goal.SATISFIED, verification, all_gaps, tuple(checks))


_WORST_FIRST = ((False, Verification.FAILED), (None, Verification.INCONCLUSIVE), (True, Verification.PASSED))
_UNMET: dict[bool | None, str] = {False: "A check failed", None: "A check could not tell"}

"""A product's rules and limits."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs

from appliance.domain.budgets import DEFAULT_BUDGET, Budget, as_budget
from appliance.domain.errors import ConfigurationError, positive
from appliance.domain.waits import WaitKind
from appliance.tools.context import RunContext, ToolContext

# Takes the context, the tool's name and its validated arguments. Plain or async.
Rule = Callable[[ToolContext, str, dict[str, Any]], Any]


def _wait_kinds(_: object, field: Any, timeouts: Mapping[WaitKind, float]) -> None:
    for kind in timeouts.keys() - set(WaitKind):
        raise ConfigurationError(f"{field.name} names `{kind}`, and the kinds of wait are {', '.join(WaitKind)}")


def _over_default(budget: Budget) -> Budget:
    return (as_budget(budget) or DEFAULT_BUDGET).over(DEFAULT_BUDGET)


@attrs.frozen(kw_only=True)
class Limits:
    # For whatever neither the request, its agent nor its tenant sets.
    budget: Budget = attrs.field(default=DEFAULT_BUDGET, converter=_over_default)
    # Seconds until a wait expires, by kind. A kind that is not listed waits for ever.
    wait_timeouts: Mapping[WaitKind, float] = attrs.field(factory=dict, validator=[positive, _wait_kinds])
    # How long a dead worker's runs wait for another machine to take them.
    lease_seconds: float = attrs.field(default=10.0, validator=positive)
    # Attempts at one model before its fallback, and the first pause between them.
    model_attempts: int = attrs.field(default=4, validator=positive)
    retry_seconds: float = attrs.field(default=0.5, validator=positive)
    # How long a provider outage may keep deferring a run before it fails.
    outage_seconds: float = attrs.field(default=24 * 3600.0, validator=positive)
    # Longer tool output is cut, and the model can page through the whole.
    output_characters: int = attrs.field(default=30_000, validator=positive)
    # How often an answer is sent back for one cause: its schema, its checks or its review.
    repairs: int = attrs.field(default=2, validator=attrs.validators.ge(0))
    # How long one check may take.
    check_seconds: float = attrs.field(default=600.0, validator=positive)
    # Identical failing turns in a row that stop a run.
    repeated_failures: int = attrs.field(default=5, validator=positive)


@attrs.frozen(kw_only=True)
class Policy(Limits):
    # Whether a call may be made at all, and whether it needs approval. Both add to the tool's own.
    authorize: Rule | None = None
    approval: Rule | None = None
    # Run on every request's answer before it is accepted. Each returns True, False, None or a Check.
    checks: Sequence[Callable[[RunContext, Any], Any]] = ()

"""Budgets, and the arithmetic that admits a provider attempt.

An attempt is admitted only if its worst case fits, so a budget is never overshot.
"""

import math
from collections.abc import Mapping
from typing import Any

import attrs

from appliance.domain.errors import InvalidRequest
from appliance.domain.usage import Price, Tokens, Usage

# A reply with less room than this would only be cut off.
MIN_OUTPUT_TOKENS = 16
# For an attempt that never reported: what a fast model writes.
_ASSUMED_TOKENS_PER_SECOND = 200
_LARGEST_LIMIT = 10**15


@attrs.frozen
class Budget:
    """Limits on a run. `calls` are provider attempts, and `seconds` is active time."""

    calls: int | None = None
    tokens: int | None = None
    usd: float | None = None
    seconds: float | None = None

    def __attrs_post_init__(self) -> None:
        for name, limit in self.limits().items():
            whole = name in ("calls", "tokens")
            if type(limit) not in ((int,) if whole else (int, float)) or not 0 <= limit <= _LARGEST_LIMIT:
                number = "a whole number" if whole else "a number"
                raise InvalidRequest(f"budget.{name} must be {number} from 0 to 1e15, not {limit!r}")

    def limits(self) -> dict[str, float]:
        """The limits that are set, by name."""
        given = {"calls": self.calls, "tokens": self.tokens, "usd": self.usd, "seconds": self.seconds}
        return {name: limit for name, limit in given.items() if limit is not None}

    def over(self, base: "Budget") -> "Budget":
        """These limits, and those of `base` where these are not set."""
        return Budget(**base.limits() | self.limits())  # type: ignore[arg-type]

    def above(self, ceiling: "Budget") -> dict[str, float]:
        """The limits of `ceiling` that this budget passes."""
        own = self.limits()
        return {name: limit for name, limit in ceiling.limits().items() if own.get(name, 0) > limit}

    def within(self, ceiling: "Budget") -> "Budget":
        """The lower of each pair of limits."""
        return Budget(**ceiling.limits() | self.limits() | self.above(ceiling))  # type: ignore[arg-type]


def as_budget(value: Budget | Mapping[str, Any] | None) -> Budget | None:
    return Budget(**value) if isinstance(value, Mapping) else value


DEFAULT_BUDGET = Budget(calls=1000, tokens=20_000_000, usd=10.0, seconds=4 * 3600)


@attrs.frozen
class Quote:
    """The worst case of one provider attempt, at prices frozen when it was asked for."""

    model: str
    input_tokens: int
    output_tokens: int
    price: Price | None
    # The likely size of the prompt, for an attempt that never reports.
    likely_input_tokens: int

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def usd(self) -> float:
        return self.price.worst_cost(self.input_tokens, self.output_tokens) if self.price else 0.0

    def estimate(self, seconds: float) -> Tokens:
        """What an attempt that ran this long and never reported is booked as."""
        written = MIN_OUTPUT_TOKENS + int(max(seconds, 0) * _ASSUMED_TOKENS_PER_SECOND)
        return Tokens(self.likely_input_tokens, min(written, self.output_tokens))


@attrs.frozen
class Shortfall:
    """Why an attempt was not admitted."""

    limit: str
    allowed: float
    used: float
    # The lowest limit that would admit it.
    needed: float
    daily: bool = False
    # Attempts in flight hold the room, so it may come back when they settle.
    passing: bool = False

    def describe(self, whose: str | None = None) -> str:
        whose = whose or ("The tenant's daily budget" if self.daily else "The run's budget")
        figures = f"{self.used:.10g} of {self.allowed:.10g} used, and the next step may take it to {self.needed:.10g}"
        return f"{whose} for {self.limit} has no room left: {figures}."


def time_shortfall(budget: Budget, seconds: float) -> Shortfall | None:
    if budget.seconds is None or seconds < budget.seconds:
        return None
    return Shortfall("seconds", budget.seconds, round(seconds, 3), math.ceil(seconds * 10 + 1) / 10)


@attrs.frozen
class Held:
    """What the attempts in flight have reserved."""

    calls: int = 0
    tokens: int = 0
    usd: float = 0.0

    def changed(self, quote: Quote, sign: int) -> "Held":
        calls = self.calls + sign
        return Held(calls, self.tokens + sign * quote.tokens, self.usd + sign * quote.usd) if calls else NOTHING_HELD


NOTHING_HELD = Held()


def admit(quote: Quote, budget: Budget, usage: Usage, seconds: float, held: Held = NOTHING_HELD) -> Quote | Shortfall:
    """The quote, with its output limit clamped to what remains, or what is short."""
    if budget.calls is not None and usage.calls + held.calls >= budget.calls:
        return Shortfall("calls", budget.calls, usage.calls, usage.calls + 1, passing=usage.calls < budget.calls)
    if shortfall := time_shortfall(budget, seconds):
        return shortfall
    output = quote.output_tokens
    least = min(output, MIN_OUTPUT_TOKENS)
    if budget.tokens is not None:
        needed = usage.tokens + quote.input_tokens + least
        if needed + held.tokens > budget.tokens:
            return Shortfall("tokens", budget.tokens, usage.tokens, needed, passing=needed <= budget.tokens)
        output = min(output, least + budget.tokens - needed - held.tokens)
    if budget.usd is not None and (price := quote.price) is not None:
        cost = usage.priced_usd + price.worst_cost(quote.input_tokens, least)
        if cost + held.usd > budget.usd:
            rounded_up = math.ceil(cost * 1e6) / 1e6
            return Shortfall("usd", budget.usd, usage.priced_usd, rounded_up, passing=cost <= budget.usd)
        if price.output:
            output = min(output, least + int((budget.usd - cost - held.usd) * 1e6 / price.output))
    return quote if output == quote.output_tokens else attrs.evolve(quote, output_tokens=output)

"""The gateway's virtual keys: their terms, their per-minute limits, and what they have spent."""

import enum
import math
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import attrs

from appliance.domain.budgets import Budget, Held, Quote, Shortfall, admit
from appliance.domain.usage import Usage

MINUTE = 60.0


class Period(enum.StrEnum):
    """What a key's budget covers. Days and months are UTC."""

    TOTAL = "total"
    DAILY = "daily"
    MONTHLY = "monthly"

    def seconds_left(self, now: float) -> float | None:
        if self is Period.TOTAL:
            return None
        today = datetime.fromtimestamp(now, UTC).replace(hour=0, minute=0, second=0, microsecond=0)
        if self is Period.DAILY:
            return (today + timedelta(days=1)).timestamp() - now
        return (today.replace(day=1) + timedelta(days=32)).replace(day=1).timestamp() - now


class KeyStatus(enum.StrEnum):
    ACTIVE = "active"
    EXPIRED = "expired"
    REVOKED = "revoked"


@attrs.frozen
class Terms:
    name: str
    # None allows all.
    models: tuple[str, ...] | None = None
    rpm: int | None = None
    tpm: int | None = None
    budget: Budget | None = None
    period: Period = Period.TOTAL

    def allows(self, model: str) -> bool:
        return self.models is None or model in self.models

    @property
    def caps_spending(self) -> bool:
        return self.budget is not None and (self.budget.tokens, self.budget.usd) != (None, None)


@attrs.frozen(kw_only=True)
class Key(Terms):
    id: str
    # The secret's last characters, by which its holder can tell which one it is.
    hint: str
    status: KeyStatus
    created_at: str
    expires_at: str | None
    last_used_at: str | None
    # In the budget's current period.
    usage: Usage
    in_flight: int


@attrs.frozen
class Spend:
    key_id: str
    key_name: str
    model: str
    day: str
    usage: Usage


class Moment(NamedTuple):
    """What a key did within one second, up to `at`."""

    at: float
    requests: int
    tokens: int


def last_minute(moments: Sequence[Moment], now: float) -> tuple[Moment, ...]:
    return tuple(moment for moment in moments if moment.at > now - MINUTE)


def with_moment(moments: Sequence[Moment], new: Moment) -> tuple[Moment, ...]:
    if not moments or int(moments[-1].at) < int(new.at):
        return (*moments, new)
    *earlier, last = moments
    return (*earlier, Moment(max(last.at, new.at), last.requests + new.requests, last.tokens + new.tokens))


@attrs.frozen
class OverLimit:
    """Why a key's call was not admitted."""

    message: str
    # None if waiting will not help.
    retry_after: float | None
    exhausted: bool = False


def admit_rate(
    quote: Quote, rpm: int | None, tpm: int | None, moments: Sequence[Moment], held: Held, now: float
) -> Quote | OverLimit:
    """A sliding minute. The prompt counts at its likely size, as the next minute makes up for a wrong guess."""
    usage = Usage(sum(moment.requests for moment in moments), sum(moment.tokens for moment in moments))
    likely = attrs.evolve(quote, input_tokens=quote.likely_input_tokens)
    verdict = admit(likely, Budget(rpm, tpm), usage, 0, Held(tokens=held.tokens))
    if isinstance(verdict, Quote):
        return attrs.evolve(quote, output_tokens=verdict.output_tokens)
    unit = "requests" if verdict.limit == "calls" else "tokens"
    limit = f"this key's limit of {verdict.allowed:,} {unit} per minute"
    if verdict.passing:
        return OverLimit(f"Calls in flight hold the rest of {limit}.", 1)
    excess = verdict.needed - verdict.allowed
    for moment in moments:
        if (excess := excess - getattr(moment, unit)) <= 0:
            wait = math.ceil(moment.at + MINUTE - now)
            return OverLimit(f"The request would pass {limit}. Try again in {wait} s.", wait)
    return OverLimit(f"The request needs about {verdict.needed - verdict.used:,} tokens, more than {limit}.", None)


def over_budget(shortfall: Shortfall, period: Period, now: float) -> OverLimit:
    whose = f"This key's {period} budget"
    if shortfall.passing:
        return OverLimit(f"{whose} for {shortfall.limit} is held by calls in flight.", 1)
    return OverLimit(shortfall.describe(whose), period.seconds_left(now), exhausted=True)

"""Budgets: the worst case is reserved before each provider attempt, and settled once after it."""

import attrs

from appliance.domain.budgets import Budget, Quote, Shortfall, admit
from appliance.domain.events import timestamp
from appliance.domain.usage import Tokens
from appliance.storage.database import Locked
from appliance.storage.rows import DayRow, Reservation, RunRow, decode_day, name_of, new_key
from appliance.storage.transaction import Transaction


def reserve(tx: Transaction, run: RunRow, quote: Quote, budget: Budget, daily: Budget | None) -> None:
    """Leaves a reservation or a shortfall on the run."""
    withdraw(tx, run)
    verdict = admit(quote, budget, run.usage, run.seconds)
    day = None
    if daily and isinstance(verdict, Quote):
        day = _day(tx, _today(tx, run))
        limits = day.raised.over(daily) if day.raised else daily
        verdict = admit(verdict, limits, day.usage, day.usage.seconds, day.held)
    if isinstance(verdict, Shortfall):
        run.shortfall = attrs.evolve(verdict, daily=day is not None)
        return
    run.shortfall = None
    run.reservation = Reservation(verdict, tx.now, day.name if day else None)
    if day:
        _hold(tx, day, verdict, 1)


def withdraw(tx: Transaction, run: RunRow) -> None:
    """Give back a reservation whose attempt was never made."""
    if (reservation := run.reservation) is None:
        return
    run.reservation = None
    if reservation.day:
        _hold(tx, _day(tx, reservation.day), reservation.quote, -1)


def settle(tx: Transaction, run: RunRow, tokens: Tokens | None = None, *, estimated: bool = False) -> None:
    """Book the open reservation, if there is one. Without `tokens`, it is booked as an estimate."""
    if (reservation := run.reservation) is None:
        return
    quote = reservation.quote
    if tokens is None:
        tokens, estimated = quote.estimate(tx.now - reservation.at), True
    if reservation.day:
        day = _day(tx, reservation.day)
        seconds = day.usage.seconds + run.seconds - run.usage.seconds
        day.usage = day.usage.after(tokens, quote.price, estimated=estimated, seconds=seconds)
        _hold(tx, day, quote, -1)
    run.reservation = None
    run.usage = run.usage.after(tokens, quote.price, estimated=estimated, seconds=round(run.seconds, 3))
    tx.touch(run)


def usage_patch(run: RunRow) -> dict[str, object]:
    """For the event that goes with a settlement."""
    return {"usage": {run.id: run.usage}}


def raise_limits(tx: Transaction, run: RunRow, budget: Budget, *, daily: bool) -> None:
    account = _day(tx, _today(tx, run)) if daily else run
    account.raised = budget.over(account.raised) if account.raised else budget
    tx.save(account)


def _hold(tx: Transaction, day: DayRow, quote: Quote, sign: int) -> None:
    day.held = day.held.changed(quote, sign)
    tx.save(day)


def _today(tx: Transaction, run: RunRow) -> str:
    return name_of(run.tenant, timestamp(tx.now)[:10])


def _day(tx: Transaction, name: str) -> DayRow:
    if name not in tx.days:
        if rows := tx.select(decode_day, "select d.doc from lingxi.days d where d.name = ? {lock d}", name):
            tx.days[name] = rows[0]
        elif tx.query("select 1 from lingxi.days where name = ?", name):
            raise Locked("another transaction holds the tenant's budget")
        else:
            tx.days[name] = DayRow(new_key(), name)
            tx.add(tx.days[name])
    return tx.days[name]

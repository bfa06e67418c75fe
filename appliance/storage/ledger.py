"""Budgets: the worst case is reserved before each provider attempt, and settled once after it.

A team spends from its root's budget, and the root's usage is that of the whole tree.
"""

import attrs

from appliance.domain.budgets import Budget, Quote, Shortfall, admit
from appliance.domain.events import Event, Kind, timestamp
from appliance.domain.usage import Tokens
from appliance.storage.database import Locked
from appliance.storage.moves import set_activity, show_activity
from appliance.storage.rows import DayRow, Reservation, RunRow, decode_day, name_of, new_key
from appliance.storage.transaction import Transaction


def reserve(tx: Transaction, run: RunRow, quote: Quote, budget: Budget, daily: Budget | None) -> None:
    """Leaves a reservation or a shortfall on the run."""
    withdraw(tx, run)
    root = tx.root_of(run)
    if root.limits:
        budget = root.raised.over(root.limits) if root.raised else root.limits
    verdict = admit(quote, budget, root.usage, root.seconds + root.team_seconds, root.held)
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
    _hold(tx, run, run.reservation, 1)
    if run.in_team:
        show_activity(tx, run, run.turn + 1, "thinking")


def withdraw(tx: Transaction, run: RunRow) -> None:
    """Give back a reservation whose attempt was never made."""
    if (reservation := run.reservation) is not None:
        run.reservation = None
        _hold(tx, run, reservation, -1)
        if run.in_team:
            show_activity(tx, run, run.turn + 1, "acting")


def settle(tx: Transaction, run: RunRow, tokens: Tokens | None, *, estimated: bool = False) -> dict[str, object]:
    """Book the open reservation; without `tokens`, as an estimate. Returns the patch for its event."""
    if (reservation := run.reservation) is None:
        return {}
    quote = reservation.quote
    if tokens is None:
        tokens, estimated = quote.estimate(tx.now - reservation.at), True
    run.reservation = None
    _hold(tx, run, reservation, -1)
    seconds, run.settled_seconds = run.seconds - run.settled_seconds, run.seconds
    root = tx.root_of(run)
    if root is not run:
        root.team_seconds += seconds
    runs = [run] if root is run else [run, root]
    before = [each.usage for each in runs]
    for account in (*runs, *([_day(tx, reservation.day)] if reservation.day else ())):
        account.usage = account.usage.after(tokens, quote.price, estimated=estimated, seconds=seconds)
    tx.touch(run)
    patch: dict[str, object] = {"usage": {r.id: r.usage.changes_from(was) for r, was in zip(runs, before, strict=True)}}
    if run.activity:
        patch.update(set_activity(tx, run, "acting"))
    return patch


def settle_abandoned_attempt(tx: Transaction, run: RunRow) -> None:
    if patch := settle(tx, run, None):
        tx.emit(run, Event(Kind.TASK_UPDATED, run.turn + 1, patch))


def raise_limits(tx: Transaction, run: RunRow, budget: Budget, *, daily: bool) -> None:
    account = _day(tx, _today(tx, run)) if daily else tx.root_of(run)
    account.raised = budget.over(account.raised) if account.raised else budget
    tx.save(account)


def raised_since(tx: Transaction, run: RunRow, shortfall: Shortfall) -> bool:
    """Whether a team's budget has grown, through another's wait, since this run found it short."""
    raised = None if shortfall.daily else tx.root_of(run).raised
    return raised is not None and raised.limits().get(shortfall.limit, 0) > shortfall.allowed


def _hold(tx: Transaction, run: RunRow, reservation: Reservation, sign: int) -> None:
    # A run on its own has one attempt at a time, so it has nothing to hold room against.
    if run.in_team:
        root = tx.root_of(run)
        root.held = root.held.changed(reservation.quote, sign)
        tx.touch(root)
    if reservation.day:
        day = _day(tx, reservation.day)
        day.held = day.held.changed(reservation.quote, sign)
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

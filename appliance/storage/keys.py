"""Virtual keys as accounts. All that limits a call is in its key's row, so one lock decides.

A hold is a call's reservation. Its process renews it while the call lasts, and whoever finds it lapsed books it
as an estimate. Every operation here may be applied twice.
"""

import time

import attrs
import msgspec

from appliance.domain.budgets import Held, Quote, Shortfall, admit
from appliance.domain.codec import to_json
from appliance.domain.errors import Forbidden, NotFound
from appliance.domain.events import timestamp
from appliance.domain.keys import (
    Key,
    KeyStatus,
    Moment,
    OverLimit,
    Period,
    Spend,
    Terms,
    admit_rate,
    last_minute,
    over_budget,
    with_moment,
)
from appliance.domain.usage import Price, Tokens, Usage
from appliance.storage.database import Connection, Locked
from appliance.storage.rows import Hold, KeyRow, decode_key
from appliance.storage.transaction import Transaction

RENEW_SECONDS = 5.0
LAPSE_SECONDS = 30.0

_decode_usage = msgspec.json.Decoder(Usage).decode
_NOTHING = Usage()


@attrs.frozen
class Claim:
    """What one attempt at one request asks of a key."""

    id: str
    # As the client named it, which may be an alias.
    model: str
    quote: Quote
    # A fallback's attempt is not another request.
    first: bool
    # What makes its cost unknowable beforehand, if anything.
    unbounded: str | None


@attrs.frozen
class Admitted:
    quote: Quote
    # Whether the provider must be held to the quote's output limit.
    binding: bool


def add(tx: Transaction, row: KeyRow) -> None:
    if not tx.query("select 1 from lingxi.keys where id = ?", row.id):
        tx.add(row)


def lock(tx: Transaction, id: str) -> KeyRow:
    """The key's row, brought up to the present."""
    if id not in tx.keys:
        if not (rows := tx.select(decode_key, "select k.doc from lingxi.keys k where k.id = ? {lock k}", id)):
            if tx.query("select 1 from lingxi.keys where id = ?", id):
                raise Locked("another transaction holds the key")
            raise NotFound("no key has that id")
        tx.keys[id] = rows[0]
        _roll_over(rows[0], tx.now)
    return tx.keys[id]


def reserve(tx: Transaction, id: str, claim: Claim) -> Admitted | OverLimit | KeyStatus:
    row, quote = lock(tx, id), claim.quote
    terms = row.terms
    binding = terms.caps_spending or terms.tpm is not None
    if hold := row.holds.get(claim.id):
        return Admitted(_quote_of(hold), binding)
    if (status := status_of(row, tx.now)) is not KeyStatus.ACTIVE:
        return status
    _check_terms(terms, claim)
    settle_lapsed(tx, id)
    if terms.budget:
        usage = _usage_of(row)
        verdict = admit(quote, terms.budget, usage, usage.seconds, _held(row))
        if isinstance(verdict, Shortfall):
            return over_budget(verdict, terms.period, tx.now)
        quote = verdict
    if terms.rpm or terms.tpm:
        held = Held(tokens=sum([hold.likely_input_tokens + hold.output_tokens for hold in row.holds.values()]))
        within_rate = admit_rate(quote, terms.rpm if claim.first else None, terms.tpm, row.moments, held, tx.now)
        if isinstance(within_rate, OverLimit):
            return within_rate
        quote = within_rate
        row.moments = with_moment(row.moments, Moment(tx.now, int(claim.first), 0))
    sizes = quote.input_tokens, quote.likely_input_tokens, quote.output_tokens
    price = attrs.astuple(quote.price) if quote.price else None
    row.holds[claim.id] = Hold(quote.model, *sizes, price, quote.usd, tx.now, tx.now)
    row.used_at = tx.now
    tx.save(row)
    return Admitted(quote, binding)


def settle(tx: Transaction, id: str, hold_id: str, tokens: Tokens, price: Price | None, *, estimated: bool) -> None:
    row = lock(tx, id)
    if hold := row.holds.pop(hold_id, None):
        _book(tx, row, hold.model, tokens, price, estimated, max(0, tx.now - hold.at))


def renew(tx: Transaction, id: str, hold_ids: list[str]) -> list[str]:
    """Returns those that are no longer held."""
    row = lock(tx, id)
    for hold_id in row.holds.keys() & hold_ids:
        row.holds[hold_id].renewed_at = tx.now
    tx.save(row)
    return [hold_id for hold_id in hold_ids if hold_id not in row.holds]


def settle_lapsed(tx: Transaction, id: str) -> None:
    row = lock(tx, id)
    for hold_id in lapsed(row, tx.now):
        hold = row.holds.pop(hold_id)
        quote, seconds = _quote_of(hold), hold.renewed_at - hold.at + RENEW_SECONDS
        _book(tx, row, hold.model, quote.estimate(seconds), quote.price, True, seconds)


def lapsed(row: KeyRow, now: float) -> list[str]:
    return [id for id, hold in row.holds.items() if hold.renewed_at < now - LAPSE_SECONDS]


def status_of(row: KeyRow, now: float) -> KeyStatus:
    if row.revoked:
        return KeyStatus.REVOKED
    return KeyStatus.EXPIRED if row.expires_at is not None and row.expires_at <= now else KeyStatus.ACTIVE


def check_model(terms: Terms, model: str) -> None:
    if not terms.allows(model):
        raise Forbidden(f"This key may not use the model {model!r}. It may use: {', '.join(terms.models or ())}.")


def describe(row: KeyRow, now: float) -> Key:
    _roll_over(row, now)
    return Key(
        **attrs.asdict(row.terms, recurse=False),
        id=row.id,
        hint=row.hint,
        status=status_of(row, now),
        created_at=timestamp(row.created_at),
        expires_at=timestamp(row.expires_at) if row.expires_at else None,
        last_used_at=timestamp(row.used_at) if row.used_at else None,
        usage=_usage_of(row),
        in_flight=len(row.holds),
    )


def find(connection: Connection, hash: str) -> KeyRow | None:
    rows = connection.query("select doc from lingxi.keys where hash = ?", hash)
    return decode_key(rows[0][0]) if rows else None


def read_keys(connection: Connection, ids: list[str]) -> list[KeyRow]:
    return [decode_key(doc) for (doc,) in connection.query("select doc from lingxi.keys where id in (?*)", ids)]


def list_keys(connection: Connection) -> list[KeyRow]:
    return [decode_key(doc) for (doc,) in connection.query("select doc from lingxi.keys order by key desc")]


def list_spend(connection: Connection, since: str, names: dict[str, str]) -> list[Spend]:
    """Of the keys that have these names, by id."""
    sql = "select key_id, model, day, doc from lingxi.spend where day >= ? order by day desc, key_id, model"
    rows = connection.query(sql, since)
    return [Spend(id, names[id], model, day, _decode_usage(doc)) for id, model, day, doc in rows if id in names]


def day_of(moment: float) -> str:
    return time.strftime("%Y-%m-%d", time.gmtime(moment))


def _check_terms(terms: Terms, claim: Claim) -> None:
    check_model(terms, claim.model)
    if terms.budget and terms.budget.usd is not None and claim.quote.price is None:
        raise Forbidden(
            f"This key has a budget in dollars, and the price of {claim.quote.model!r} is not known."
            " The operator can set the model's `price`, or give the key a budget in tokens."
        )
    if claim.unbounded and terms.caps_spending:
        raise Forbidden(f"This key has a budget, and the cost of {claim.unbounded} cannot be known beforehand.")


def _roll_over(row: KeyRow, now: float) -> None:
    row.moments = last_minute(row.moments, now)
    # Only ever forwards, as another machine's clock may be behind.
    if (day := day_of(now)) > row.day:
        if day[:7] != row.day[:7]:
            row.month = _NOTHING
        row.day, row.today, row.today_by_model = day, _NOTHING, {}


def _usage_of(row: KeyRow) -> Usage:
    return {Period.TOTAL: row.total, Period.MONTHLY: row.month, Period.DAILY: row.today}[row.terms.period]


def _held(row: KeyRow) -> Held:
    holds = row.holds.values()
    return Held(len(holds), sum([h.input_tokens + h.output_tokens for h in holds]), sum([h.usd for h in holds]))


def _quote_of(hold: Hold) -> Quote:
    price = Price(*hold.price) if hold.price else None
    return Quote(hold.model, hold.input_tokens, hold.output_tokens, price, hold.likely_input_tokens)


def _book(
    tx: Transaction, row: KeyRow, model: str, tokens: Tokens, price: Price | None, estimated: bool, seconds: float
) -> None:
    row.total, row.month, row.today, row.today_by_model[model] = (
        usage.after(tokens, price, estimated=estimated, seconds=seconds)
        for usage in (row.total, row.month, row.today, row.today_by_model.get(model, _NOTHING))
    )
    if row.terms.tpm:
        row.moments = with_moment(row.moments, Moment(tx.now, 0, tokens.input + tokens.output))
    tx.save(row)
    # Not through `tx`, which would write the key's row once for each call of the batch.
    tx.connection.execute(
        "insert into lingxi.spend values (?, ?, ?, ?)"
        " on conflict (day, key_id, model) do update set doc = excluded.doc",
        (row.day, row.id, model, to_json(row.today_by_model[model])),
    )

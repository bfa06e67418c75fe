"""Issuing, changing and revoking the gateway's virtual keys, and reading what they have spent."""

import functools
import secrets
import time
from typing import Annotated, Any, Literal

import attrs
import msgspec

from appliance.control.tokens import change_access, hash_of
from appliance.domain.budgets import Budget
from appliance.domain.errors import Conflict, InvalidRequest, NotFound
from appliance.domain.keys import Key, Period, Spend, Terms
from appliance.domain.requests import is_id
from appliance.storage import keys
from appliance.storage.rows import KeyRow, new_key
from appliance.storage.store import Store
from appliance.storage.transaction import Transaction
from appliance.storage.writes import Point, Write

PREFIX = "lxk_"
_DAY = 86_400

_Name = Annotated[str, msgspec.Meta(min_length=1, max_length=200)]
_Rate = Annotated[int, msgspec.Meta(ge=1, le=10**15)]


@attrs.frozen(kw_only=True)
class _Limits:
    models: Annotated[tuple[_Name, ...], msgspec.Meta(min_length=1, max_length=200)] | None = None
    rpm: _Rate | None = None
    tpm: _Rate | None = None
    budget: Budget | None = None
    period: Period | None = None
    # In seconds from now.
    expires_in: Annotated[float, msgspec.Meta(gt=0, le=1e9)] | None = None


@attrs.frozen
class KeyRequest(_Limits):
    name: _Name


@attrs.frozen
class KeyChange(_Limits):
    key_id: str
    name: _Name | None = None
    # Limits to lift, before the others are applied.
    remove: tuple[Literal["models", "rpm", "tpm", "budget", "expiry"], ...] = ()


@attrs.frozen
class KeyId:
    key_id: str


@attrs.frozen
class SpendQuery:
    days: Annotated[int, msgspec.Meta(ge=1, le=3660)] = 30
    key_id: str | None = None


@attrs.frozen(kw_only=True)
class IssuedKey(Key):
    # Shown this once.
    key: str = attrs.field(repr=False)


async def issue(store: Store, asked: KeyRequest) -> IssuedKey:
    now, secret = time.time(), PREFIX + secrets.token_urlsafe(32)
    terms = _changed(Terms(asked.name), asked)
    expiry = asked.expires_in and now + asked.expires_in
    row = KeyRow(new_key(), f"k-{secrets.token_hex(8)}", hash_of(secret), secret[-4:], terms, now, expiry)
    await store.write(Write(Point.UPKEEP, lambda tx: keys.add(tx, row)))
    return IssuedKey(**attrs.asdict(keys.describe(row, now), recurse=False), key=secret)


async def change(store: Store, asked: KeyChange) -> Key:
    def apply(tx: Transaction) -> Key:
        row = keys.lock(tx, _checked(asked.key_id))
        if row.revoked:
            raise Conflict("the key is revoked: issue another")
        row.terms = _changed(_without(row.terms, asked.remove), asked)
        if asked.expires_in or "expiry" in asked.remove:
            row.expires_at = asked.expires_in and tx.now + asked.expires_in
        tx.save(row)
        return keys.describe(row, tx.now)

    return await store.write(Write(Point.UPKEEP, apply))


async def revoke(store: Store, id: str) -> Key:
    def apply(tx: Transaction) -> None:
        row = keys.lock(tx, _checked(id))
        row.revoked = True
        tx.save(row)

    await change_access(store, apply)
    [row] = await store.read(keys.read_keys, [id])
    return keys.describe(row, time.time())


async def list_keys(store: Store) -> list[Key]:
    rows = await store.read(keys.list_keys)
    if orphaned := [row for row in rows if keys.lapsed(row, time.time())]:
        for row in orphaned:
            await store.write(Write(Point.METER, functools.partial(keys.settle_lapsed, id=row.id)))
        rows = await store.read(keys.list_keys)
    return [keys.describe(row, time.time()) for row in rows]


async def list_spend(store: Store, asked: SpendQuery) -> list[Spend]:
    names = {key.id: key.name for key in await list_keys(store) if asked.key_id in (None, key.id)}
    if asked.key_id is not None and not names:
        raise NotFound("no key has that id")
    return await store.read(keys.list_spend, keys.day_of(time.time() - (asked.days - 1) * _DAY), names)


def _without(terms: Terms, names: tuple[str, ...]) -> Terms:
    lifted: dict[str, Any] = {name: None for name in names if name != "expiry"}
    return attrs.evolve(terms, **lifted, period=Period.TOTAL if "budget" in names else terms.period)


def _changed(terms: Terms, asked: KeyRequest | KeyChange) -> Terms:
    given = {field.name: getattr(asked, field.name) for field in attrs.fields(Terms)}
    terms = attrs.evolve(terms, **{name: value for name, value in given.items() if value is not None})
    if terms.budget is None and terms.period is not Period.TOTAL:
        raise InvalidRequest(f"a {terms.period} period needs a budget")
    return terms


def _checked(id: str) -> str:
    if not is_id(id):
        raise NotFound("no key has that id")
    return id

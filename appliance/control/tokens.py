"""Revocable tokens: for one principal of a tenant, or for a service that names the principal it acts for."""

import hashlib
import secrets
import time
from collections.abc import Callable
from typing import Annotated

import attrs
import msgspec

from appliance.domain.errors import Forbidden, InvalidRequest
from appliance.domain.events import timestamp
from appliance.domain.requests import OPERATOR, Identity, is_id
from appliance.storage import tokens
from appliance.storage.store import Store
from appliance.storage.tokens import Token
from appliance.storage.transaction import Transaction
from appliance.storage.writes import Point, Write

PREFIX = "lxt_"


@attrs.frozen
class TokenRequest:
    tenant_id: str | None = None
    principal_id: str | None = None
    service: bool = False
    name: Annotated[str, msgspec.Meta(max_length=200)] | None = None
    # In seconds.
    expires_in: Annotated[float, msgspec.Meta(gt=0, le=1e9)] | None = None


@attrs.frozen
class IssuedToken(Token):
    # Shown this once.
    token: str = attrs.field(repr=False)


async def issue(store: Store, asked: TokenRequest) -> IssuedToken:
    if asked.service and asked.principal_id is not None:
        raise InvalidRequest("a service token has no principal of its own: its bearer names one in each request")
    if not asked.service and None in (asked.tenant_id, asked.principal_id):
        raise InvalidRequest("a token needs a tenant and a principal, unless it is a service token")
    principal(*("any" if name is None else name for name in (asked.tenant_id, asked.principal_id)))
    now, secret = time.time(), PREFIX + secrets.token_urlsafe(32)
    expiry = asked.expires_in and now + asked.expires_in
    times = timestamp(now), timestamp(expiry) if expiry else None
    token = Token(f"t-{secrets.token_hex(8)}", asked.name, asked.tenant_id, asked.principal_id, *times)
    await change_access(store, lambda tx: tokens.add(tx, token, hash_of(secret), expiry))
    return IssuedToken(**attrs.asdict(token), token=secret)


async def list_tokens(store: Store) -> list[Token]:
    return await store.read(tokens.list_tokens)


async def revoke(store: Store, id: str) -> None:
    if is_id(id):
        await change_access(store, lambda tx: tokens.remove(tx, id))


async def find(store: Store, secret: str) -> Token | None:
    """Never cached, so that a revocation holds at once in every process."""
    return await store.read(tokens.find, hash_of(secret), time.time()) if secret.startswith(PREFIX) else None


def principal(tenant_id: str, principal_id: str) -> Identity:
    if (tenant_id, principal_id) == (OPERATOR.tenant_id, OPERATOR.principal_id):
        # It would own the operator's sessions, and with them their host folders.
        raise Forbidden(f"the principal {principal_id!r} of the tenant {tenant_id!r} is the operator: choose another")
    return Identity(tenant_id, principal_id)


def hash_of(secret: str) -> str:
    """Secrets are 256 random bits, so a salt or a slow hash would add nothing."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


async def change_access(store: Store, change: Callable[[Transaction], None]) -> None:
    """Commit a change to tokens or connections, and have every process look at its open streams."""
    await store.write(Write(Point.UPKEEP, change))
    feed = store.feed
    feed.unannounced = True
    feed.to_announce.set()
    feed.hinted.set()

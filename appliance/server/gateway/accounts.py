"""This process's dealings with keys: who is calling, reserving and settling, and tending the calls in flight."""

import contextlib
import functools
import time

import attrs
import trio

from appliance.control.keys import PREFIX
from appliance.control.protocol import Unauthorized
from appliance.control.tokens import hash_of
from appliance.domain.errors import Unavailable
from appliance.domain.keys import KeyStatus, OverLimit, Terms
from appliance.domain.usage import Price, Tokens
from appliance.server.gateway.errors import Refusal, over_limit
from appliance.server.watcher import Watch
from appliance.storage import keys
from appliance.storage.keys import Admitted, Claim
from appliance.storage.rows import KeyRow
from appliance.storage.store import Store
from appliance.storage.tasks import Signal
from appliance.storage.writes import Point, Write

_PATIENCE = 10.0
_CHECK_INTERVAL = 0.05


@attrs.define
class _InFlight:
    key_id: str
    watch: Watch
    renewed_at: float


class Accounts:
    def __init__(self, store: Store) -> None:
        self._store = store
        # By hash. Only which key a secret is, never whether it is valid: each reservation checks that.
        self._ids: dict[str, str] = {}
        self._in_flight: dict[str, _InFlight] = {}

    async def identify(self, secret: str) -> str:
        return self._ids.get(hash_of(secret)) or (await self._valid(secret)).id

    async def terms(self, secret: str) -> Terms:
        return (await self._valid(secret)).terms

    async def reserve(self, key_id: str, claim: Claim, watch: Watch) -> Admitted:
        """The caller must `settle` it."""
        with trio.CancelScope(shield=True):
            verdict = await self._store.write(Write(Point.METER, lambda tx: keys.reserve(tx, key_id, claim)), _PATIENCE)
        if isinstance(verdict, KeyStatus):
            raise _invalid(verdict)
        if isinstance(verdict, OverLimit):
            raise over_limit(verdict)
        self._in_flight[claim.id] = _InFlight(key_id, watch, trio.current_time())
        return verdict

    async def settle(self, hold_id: str, tokens: Tokens, price: Price | None, *, estimated: bool) -> None:
        key_id = self._in_flight.pop(hold_id).key_id
        write = Write(Point.METER, lambda tx: keys.settle(tx, key_id, hold_id, tokens, price, estimated=estimated))
        # The reply is paid for, so it goes out even if its hold must lapse into an estimate.
        with trio.CancelScope(shield=True), contextlib.suppress(Unavailable):
            await self._store.write(write, _PATIENCE)

    async def tend(self) -> None:
        """Soon after a hint, and at each of the store's polls."""
        woken = Signal()
        self._store.feed.on_elsewhere.add(woken)
        try:
            while True:
                await woken.wait()
                if self._in_flight:
                    await self._end_calls_of_invalid_keys()
                    await self._renew()
                    await trio.sleep(_CHECK_INTERVAL)
        finally:
            self._store.feed.on_elsewhere.remove(woken)

    async def _end_calls_of_invalid_keys(self) -> None:
        rows = await self._store.read(keys.read_keys, list({call.key_id for call in self._in_flight.values()}))
        statuses = {row.id: keys.status_of(row, time.time()) for row in rows}
        for call in self._in_flight.values():
            if (status := statuses.get(call.key_id, KeyStatus.ACTIVE)) is not KeyStatus.ACTIVE:
                call.watch.end(Unauthorized(str(_invalid(status))))

    async def _renew(self) -> None:
        now, due = trio.current_time(), dict[str, list[str]]()
        for hold_id, call in self._in_flight.items():
            if now - call.renewed_at >= keys.RENEW_SECONDS:
                call.renewed_at = now
                due.setdefault(call.key_id, []).append(hold_id)
        for key_id, hold_ids in due.items():
            renew = functools.partial(keys.renew, id=key_id, hold_ids=hold_ids)
            for lost in await self._store.write(Write(Point.METER, renew), _PATIENCE):
                # Its room may have gone to another call.
                if lost in self._in_flight:
                    self._in_flight[lost].watch.end(Unavailable("The call's reservation has lapsed. Send it again."))

    async def _valid(self, secret: str) -> KeyRow:
        row = await self._store.read(keys.find, hash_of(secret)) if secret.startswith(PREFIX) else None
        if row is None:
            raise Refusal(
                401,
                "invalid_api_key",
                f"The key is {'wrong' if secret else 'missing'}. Send a virtual key from `lingxi-appliance keys create`"
                " as `Authorization: Bearer` or x-api-key. The server's token is not one.",
            )
        if (status := keys.status_of(row, time.time())) is not KeyStatus.ACTIVE:
            raise _invalid(status)
        self._ids[row.hash] = row.id
        return row


def _invalid(status: KeyStatus) -> Refusal:
    return Refusal(401, "invalid_api_key", f"The key is {status}. Ask the operator for another.")

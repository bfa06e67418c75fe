"""Carries the outbox to one receiver. Each receiver has its own courier, so none holds up another."""

import contextlib
import functools
import math
import random
import time
from collections.abc import Awaitable, Callable
from typing import Any

import attrs
import trio

from appliance.domain.deliveries import Delivery
from appliance.domain.errors import positive
from appliance.domain.logs import log
from appliance.storage import outbox
from appliance.storage.database import Gone
from appliance.storage.outbox import Dispatch
from appliance.storage.store import Store
from appliance.storage.tasks import Signal, supervise
from appliance.storage.writes import Point, Write
from appliance.tools.calling import call

Receiver = Callable[[Delivery], Awaitable[object]]

_IN_FLIGHT = 64
# Short, so that a crashed process's deliveries are soon sent again. A live one extends it.
_LEASE = 6.0


@attrs.frozen
class Retries:
    """The pause doubles from `first_delay` to `longest_delay`. By default they go on for about a day."""

    attempts: int = attrs.field(default=36, validator=positive)
    first_delay: float = attrs.field(default=1.0, validator=positive)
    longest_delay: float = attrs.field(default=3600.0, validator=positive)
    timeout: float = attrs.field(default=30.0, validator=positive)

    def pause_after(self, failures: int) -> float | None:
        if failures >= self.attempts:
            return None
        return min(self.first_delay * 2.0 ** min(failures - 1, 40), self.longest_delay) * random.uniform(0.8, 1)


class Undeliverable(Exception):
    """The receiver said that trying again is useless."""


def callback_receiver(callback: Callable[[Delivery], Any]) -> Receiver:
    return lambda delivery: call(functools.partial(callback, delivery))


class Courier:
    def __init__(self, store: Store, name: str, send: Receiver, retries: Retries) -> None:
        self._store = store
        self._name = name
        self._send = send
        self._retries = retries
        self._woken = Signal()
        self._in_flight = 0
        store.feed.on_deliverable.add(self._woken)
        store.feed.on_elsewhere.add(self._woken)

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            await supervise(functools.partial(self._keep_dispatching, nursery))

    async def _keep_dispatching(self, nursery: trio.Nursery) -> None:
        while True:
            room = _IN_FLIGHT - self._in_flight
            due_at = await self._store.read(outbox.next_due, self._name) if room else None
            if due_at is not None and due_at <= time.time():
                take = functools.partial(outbox.take, receiver=self._name, limit=room, lease=_LEASE)
                dispatches = await self._store.write(Write(Point.DISPATCH, take), math.inf)
                for dispatch in dispatches:
                    self._in_flight += 1
                    nursery.start_soon(self._deliver, dispatch)
                if dispatches:
                    continue
            with trio.move_on_after(math.inf if due_at is None else max(due_at - time.time(), 0.01)):
                await self._woken.wait()

    async def _deliver(self, dispatch: Dispatch) -> None:
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._keep_lease, dispatch)
                error, retry_in = await self._attempt(dispatch)
                nursery.cancel_scope.cancel()
            if error and retry_in is None:
                log.warning("a delivery failed", receiver=self._name, run=dispatch.delivery.run.id, cause=error)
            conclude = functools.partial(outbox.conclude, dispatch=dispatch, error=error, retry_in=retry_in)
            await self._write(Write(Point.DELIVERED, conclude, dispatch.run))
        finally:
            self._in_flight -= 1
            self._woken.set()

    async def _attempt(self, dispatch: Dispatch) -> tuple[str | None, float | None]:
        """The error, if any, and when to try again."""
        error = f"no answer within {self._retries.timeout:g} s"
        try:
            with trio.move_on_after(self._retries.timeout):
                await self._send(dispatch.delivery)
                return None, None
        except Undeliverable as refusal:
            return str(refusal), None
        except Exception as failure:
            error = f"{type(failure).__name__}: {failure}"[:500]
        return error, self._retries.pause_after(dispatch.failures + 1)

    async def _keep_lease(self, dispatch: Dispatch) -> None:
        while True:
            await trio.sleep(_LEASE / 3)
            extend = functools.partial(outbox.extend, dispatch=dispatch, lease=_LEASE)
            await self._write(Write(Point.UPKEEP, extend))

    async def _write(self, write: Write[None]) -> None:
        with contextlib.suppress(Gone):
            await self._store.write(write, math.inf)

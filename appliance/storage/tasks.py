"""Background tasks: how they are woken and how they are supervised."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable

import trio

from appliance.domain.errors import Unavailable
from appliance.domain.logs import log

Service = Callable[[], Awaitable[None]]

_LONGEST_RESTART_DELAY = 5.0


class Signal:
    """A flag for one waiter, which `wait` lowers. Setting it many times wakes the waiter once."""

    def __init__(self) -> None:
        self.is_set = False
        self._lot = trio.lowlevel.ParkingLot()

    def set(self) -> None:
        if not self.is_set:
            self.is_set = True
            self._lot.unpark_all()

    async def wait(self) -> None:
        if self.is_set:
            await trio.lowlevel.checkpoint()
        else:
            await self._lot.park()
        self.is_set = False


async def supervise(service: Service) -> None:
    """Run a service until it returns. A crash is logged and it restarts, so it never takes a sibling down."""
    delay = 0.05
    while True:
        started = trio.current_time()
        try:
            return await service()
        except Unavailable:
            pass  # The store reports outages.
        except Exception:
            log.exception("a background task crashed; restarting it", task=getattr(service, "__name__", ""))
        ran_a_while = trio.current_time() - started > _LONGEST_RESTART_DELAY
        delay = 0.05 if ran_a_while else min(delay * 2, _LONGEST_RESTART_DELAY)
        await trio.sleep(delay)


@contextlib.asynccontextmanager
async def open_services(*services: Service) -> AsyncIterator[trio.Nursery]:
    """Run services for the length of a block. The block's own error comes out as it is, not in a group."""
    failure = None
    async with trio.open_nursery() as nursery:
        for service in services:
            nursery.start_soon(supervise, service)
        try:
            yield nursery
        except (Exception, SystemExit, KeyboardInterrupt) as error:
            failure = error
        nursery.cancel_scope.cancel()
    if failure is not None:
        raise failure

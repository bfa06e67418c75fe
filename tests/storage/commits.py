"""Standing at the one place where writes become durable."""

import contextlib
import functools
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from unittest import mock

import trio
import trio.testing

from appliance.storage import committer
from appliance.storage.writes import Batch, Point
from tests.support.runtime import PATIENCE, happens

Commit = Callable[[], None]
# Called on a committer's thread in place of the commit.
Interceptor = Callable[[Commit, Batch], None]


@contextlib.contextmanager
def intercepting_commits(interceptor: Interceptor) -> Iterator[None]:
    real = committer.commit

    def commit(connection, batch):
        interceptor(functools.partial(real, connection, batch), batch)

    with mock.patch.object(committer, "commit", commit):
        yield


class Muster:
    """A script that holds runs at the model until it is released, so that their next writes set off together."""

    def __init__(self, script: Callable[..., object]) -> None:
        self._script = script
        self._arrivals = trio.Semaphore(0)
        self.released = trio.Event()

    async def __call__(self, messages: object) -> object:
        self._arrivals.release()
        await self.released.wait()
        return self._script(messages)

    async def arrival(self) -> None:
        with trio.fail_after(PATIENCE):
            await self._arrivals.acquire()


@contextlib.asynccontextmanager
async def batched_behind(point: Point, cause: Callable[[], object]) -> AsyncIterator[None]:
    """Hold the commit at `point` that `cause` leads to, so that what the block sets off waits as one batch."""
    token, reached, released = trio.lowlevel.current_trio_token(), trio.Event(), threading.Event()

    def hold(commit: Commit, batch: Batch) -> None:
        if any(write.point is point for write in batch):
            token.run_sync_soon(reached.set)
            released.wait(PATIENCE)
        commit()

    with intercepting_commits(hold):
        try:
            cause()
            await happens(reached)
            yield
            await trio.testing.wait_all_tasks_blocked()
        finally:
            released.set()

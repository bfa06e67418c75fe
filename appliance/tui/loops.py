"""Where the two event loops meet. Textual needs asyncio and the client needs Trio, so Trio runs as asyncio's guest.

Both are on one thread, so the screen reads the client's views as they are, with no lock and no copy.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from typing import Any, TypeVar

import trio

T = TypeVar("T")


def run_as_guest(main: Callable[[], Awaitable[T]]) -> T:
    """`trio.run`, inside an asyncio loop."""
    with contextlib.closing(asyncio.new_event_loop()) as loop:
        ended: asyncio.Future[Any] = loop.create_future()
        trio.lowlevel.start_guest_run(
            main,
            run_sync_soon_threadsafe=loop.call_soon_threadsafe,
            run_sync_soon_not_threadsafe=loop.call_soon,
            done_callback=ended.set_result,
        )
        result: T = loop.run_until_complete(ended).unwrap()
        return result


async def on_asyncio(work: Coroutine[Any, Any, T]) -> T:
    """Await asyncio's work from Trio. Cancelling waits for its clean-up, which gives the terminal back."""
    task, ended = asyncio.get_running_loop().create_task(work), trio.Event()
    task.add_done_callback(lambda _: ended.set())
    try:
        await ended.wait()
    finally:
        task.cancel()
        with trio.CancelScope(shield=True):
            await ended.wait()
    return task.result()


class OnTrio:
    """Await Trio's work from asyncio."""

    def __init__(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery

    async def __call__(self, work: Awaitable[T]) -> T:
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        scope = trio.CancelScope()

        async def run() -> None:
            with scope, contextlib.suppress(asyncio.InvalidStateError):
                try:
                    result = await work
                except Exception as error:
                    future.set_exception(error)
                else:
                    future.set_result(result)

        self._nursery.start_soon(run)
        try:
            return await future
        finally:
            scope.cancel()


@contextlib.asynccontextmanager
async def open_bridge() -> AsyncIterator[OnTrio]:
    async with trio.open_nursery() as nursery:
        yield OnTrio(nursery)
        nursery.cancel_scope.cancel()

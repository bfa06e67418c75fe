"""Calling users' code from Trio: async functions in place, plain ones on a thread, asyncio ones beside."""

import contextlib
import functools
import inspect
import math
import threading
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any

import trio

from appliance.domain.errors import ToolError

if TYPE_CHECKING:
    import asyncio


async def call(function: Callable[[], Any], *, on_asyncio: bool = False) -> Any:
    """If this is cancelled, a thread runs on unwatched: it cannot be killed."""
    try:
        return await _call(function, on_asyncio)
    except (Exception, trio.Cancelled, KeyboardInterrupt, GeneratorExit, BaseExceptionGroup):
        raise
    except BaseException as error:
        # SystemExit, or asyncio's CancelledError: one call's failure, not the worker's.
        raise ToolError(f"{type(error).__name__}: {error}") from error


async def _call(function: Callable[[], Any], on_asyncio: bool) -> Any:
    if inspect.iscoroutinefunction(function):
        result = function()
    else:
        # The runs in flight already bound the threads, and Trio's shared limit would make them queue.
        limiter = trio.CapacityLimiter(math.inf)
        result = await trio.to_thread.run_sync(_boxed, function, abandon_on_cancel=True, limiter=limiter)
        [result] = result
    if not inspect.iscoroutine(result):
        return result
    return await (_on_side_loop(result) if on_asyncio else result)


def _boxed(function: Callable[[], Any]) -> list[Any]:
    # Trio refuses a thread that returns a coroutine, as a lambda around an async function does.
    return [function()]


async def _on_side_loop(coroutine: Coroutine[Any, Any, Any]) -> Any:
    import asyncio
    import contextvars

    token, done = trio.lowlevel.current_trio_token(), trio.Event()

    def notify(_: object) -> None:
        with contextlib.suppress(trio.RunFinishedError):
            token.run_sync_soon(done.set)

    async def contained() -> Any:
        try:
            return await coroutine
        except SystemExit as error:
            # It would end the loop that all such tools share.
            raise RuntimeError(f"it tried to exit the process ({error.code})") from None

    future = contextvars.copy_context().run(asyncio.run_coroutine_threadsafe, contained(), _side_loop())
    future.add_done_callback(notify)
    try:
        await done.wait()
    finally:
        future.cancel()
    return future.result()


@functools.cache
def _side_loop() -> "asyncio.AbstractEventLoop":
    """One for the life of the process, since libraries bind their clients to the loop that made them."""
    import asyncio

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="asyncio tools", daemon=True).start()
    return loop

"""What belongs to the appliance's own process, and would be rude in a product that embeds it."""

import contextlib
import io
import logging
import os
import resource
import signal
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import NoReturn

import trio

from appliance.cli.exits import Exit
from appliance.cli.text import note
from appliance.domain.errors import ApplianceError, Unavailable
from appliance.ui.text import visible

# macOS refuses more than its OPEN_MAX, whatever the hard limit says.
_OPEN_FILE_LIMITS = (1_048_576, 10_240)
# A busy Trio thread would otherwise keep the storage threads waiting for the GIL, 5 ms at a time.
_SWITCH_INTERVAL = 0.0002
# `timeout` and `make` pass on a signal that the whole process group already got.
_SIGNAL_ECHO_SECONDS = 0.5


class _LogFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return visible(super().format(record))


def run_to_exit(
    command: Callable[[], Awaitable[Exit]],
    log_level: int,
    run: Callable[[Callable[[], Awaitable[Exit]]], Exit] = trio.run,
) -> NoReturn:
    """Run a command. What the user can put right is one message, never a traceback."""
    _prepare(log_level)
    code: int = Exit.REFUSED
    try:
        code = run(command)
    except* ApplianceError as errors:
        error = _first(errors)
        note(f"Error: {error}")
        code = Exit.UNAVAILABLE if isinstance(error, Unavailable) else Exit.REFUSED
    except* KeyboardInterrupt:
        code = Exit.INTERRUPTED
    except* BrokenPipeError:
        os._exit(128 + signal.SIGPIPE)
    sys.exit(code)


async def until_signal(work: Callable[[], Awaitable[object]]) -> signal.Signals | None:
    """Cancel `work` on SIGINT or SIGTERM, and return the signal. A second one does not wait for the clean-up."""
    received = None
    working = trio.CancelScope()

    async def watch(signals: AsyncIterator[int]) -> None:
        nonlocal received
        received = signal.Signals(await anext(signals))
        working.cancel()
        echoes_end = trio.current_time() + _SIGNAL_ECHO_SECONDS
        async for again in signals:
            if trio.current_time() > echoes_end:
                os._exit(128 + again)

    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(watch, signals)
            with working:
                await work()
            nursery.cancel_scope.cancel()
    return received


def _prepare(log_level: int) -> None:
    sys.setswitchinterval(_SWITCH_INTERVAL)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Whatever the locale: answers may be in any script, and JSON is UTF-8.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for limit in _OPEN_FILE_LIMITS:
        with contextlib.suppress(ValueError, OSError):
            reachable = limit if hard == resource.RLIM_INFINITY else min(limit, hard)
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, reachable), hard))
            break
    handler = logging.StreamHandler()
    handler.setFormatter(_LogFormatter("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(handlers=[handler])
    logging.getLogger("appliance").setLevel(log_level)


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error

"""Real processes to kill and freeze, forked from a server that has already paid for the imports."""

import contextlib
import multiprocessing
import os
import signal
from collections.abc import Awaitable, Callable, Iterator
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any, NoReturn

import trio

from tests.support.runtime import PATIENCE

KILLED = -signal.SIGKILL

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(
    ["pytest", "appliance.storage.postgres", "appliance.storage.sqlite", "tests.chaos.faults"]
)

Program = Callable[..., Awaitable[object]]


@contextlib.contextmanager
def started(program: Program, *arguments: object) -> Iterator[BaseProcess]:
    """`program` is an async function at the top level of a module. Its process ends with the block."""
    process = _forks.Process(target=_main, args=(program, *arguments), daemon=True)
    process.start()
    try:
        yield process
    finally:
        if process.is_alive():
            process.kill()
        process.join()


async def exit_code_of(process: BaseProcess) -> int | None:
    with trio.fail_after(2 * PATIENCE):
        await trio.lowlevel.wait_readable(process.sentinel)
    process.join()
    return process.exitcode


async def run_process(program: Program, *arguments: object) -> int | None:
    with started(program, *arguments) as process:
        return await exit_code_of(process)


async def receive(pipe: Connection) -> Any:
    with trio.fail_after(PATIENCE):
        await trio.lowlevel.wait_readable(pipe.fileno())
    return pipe.recv()


def die() -> NoReturn:
    os.kill(os.getpid(), signal.SIGKILL)
    raise AssertionError("SIGKILL cannot be survived")


def _main(program: Program, *arguments: object) -> None:
    trio.run(program, *arguments)

"""A server as a child process, with one message a line.

The `mcp` package's own transport buffers a line of any length, logs each stray one with a traceback, and leaves the
server running if we are killed.
"""

import contextlib
import os
import signal
from collections.abc import AsyncIterator
from subprocess import DEVNULL, PIPE
from typing import Any

import anyio
import mcp.types as types
import trio
from anyio.abc import ObjectReceiveStream, ObjectSendStream
from mcp.shared.message import SessionMessage

from appliance.domain.codec import from_json
from appliance.tools.mcp.settings import McpServer
from appliance.tools.mcp.transport import MAX_MESSAGE_BYTES, ServerFailed, Streams

_INHERITED = ("HOME", "LANG", "LC_ALL", "LOGNAME", "PATH", "SHELL", "TMPDIR", "TZ", "USER")
_GRACE_SECONDS = 1
# It leads the server's process group. Its input ends when we do, however that comes about.
_WATCHDOG = ["/bin/sh", "-c", f"trap '' TERM; read _; sleep {_GRACE_SECONDS}; kill -s KILL 0"]
# Servers print banners and log lines between their messages. Only a flood is a failure.
_MAX_STRAY_LINES = 10_000
_STDERR_KEPT = 4096


@contextlib.asynccontextmanager
async def open_stdio(server: McpServer) -> AsyncIterator[Streams]:
    """Raises ServerFailed, also into its body."""
    to_client, incoming = anyio.create_memory_object_stream[SessionMessage]()
    outgoing, from_client = anyio.create_memory_object_stream[SessionMessage]()
    with to_client, incoming, outgoing, from_client:
        async with _open_process(server) as process, trio.open_nursery() as nursery:
            nursery.start_soon(_read, process, to_client)
            nursery.start_soon(_write, process, from_client)
            nursery.start_soon(_report_exit, process)
            yield incoming, outgoing
            nursery.cancel_scope.cancel()


@contextlib.asynccontextmanager
async def _open_process(server: McpServer) -> AsyncIterator[trio.Process]:
    assert server.command
    inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    async with contextlib.AsyncExitStack() as stack:

        async def spawn(command: list[str], group: int, **options: Any) -> trio.Process:
            try:
                process = await trio.lowlevel.open_process(command, stdin=PIPE, process_group=group, **options)
            except OSError as error:
                raise ServerFailed(f"it cannot be started: {error}") from None
            stack.push_async_callback(_end, process, group or process.pid, gently=bool(group))
            return process

        watchdog = await spawn(_WATCHDOG, 0, env=inherited, stdout=DEVNULL, stderr=DEVNULL)
        command, cwd = [os.path.expanduser(server.command), *server.args], server.cwd and os.path.expanduser(server.cwd)
        yield await spawn(command, watchdog.pid, env=inherited | server.env, cwd=cwd, stdout=PIPE, stderr=PIPE)


async def _end(process: trio.Process, group: int, *, gently: bool) -> None:
    """In the protocol's order: end of input, SIGTERM, SIGKILL. The last goes to all that the server started."""
    assert process.stdin
    with trio.CancelScope(shield=True):
        await process.stdin.aclose()
        if not (gently and await _exits(process)):
            for number in (signal.SIGTERM, signal.SIGKILL) if gently else (signal.SIGKILL,):
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(group, number)
                if await _exits(process):
                    break
        for pipe in filter(None, (process.stdout, process.stderr)):
            await pipe.aclose()


async def _exits(process: trio.Process) -> bool:
    with trio.move_on_after(_GRACE_SECONDS):
        await process.wait()
    return process.returncode is not None


async def _read(process: trio.Process, to_client: ObjectSendStream[SessionMessage]) -> None:
    assert process.stdout
    pending, strays = bytearray(), 0
    async for chunk in process.stdout:
        pending += chunk
        if len(pending) > MAX_MESSAGE_BYTES:
            raise ServerFailed(f"it sent a message of over {MAX_MESSAGE_BYTES:,} bytes")
        if b"\n" not in chunk:
            continue
        *lines, pending = pending.split(b"\n")
        for line in lines:
            if message := _message(line):
                strays = 0
                with contextlib.suppress(anyio.BrokenResourceError):
                    await to_client.send(message)
            elif (strays := strays + 1) > _MAX_STRAY_LINES:
                raise ServerFailed("its output is not MCP")
    # If it is exiting, its status and last words say more.
    await trio.sleep(2 * _GRACE_SECONDS)
    raise ServerFailed("it closed its output")


def _message(line: bytearray) -> SessionMessage | None:
    if line.lstrip().startswith(b"{"):
        with contextlib.suppress(ValueError):
            document = from_json(line.decode(errors="replace"))
            return SessionMessage(types.jsonrpc_message_adapter.validate_python(document, by_name=False))
    return None


async def _write(process: trio.Process, from_client: ObjectReceiveStream[SessionMessage]) -> None:
    assert process.stdin
    async for outgoing in from_client:
        line = outgoing.message.model_dump_json(by_alias=True, exclude_unset=True) + "\n"
        # The server's exit is reported with its reason.
        with contextlib.suppress(trio.BrokenResourceError):
            await process.stdin.send_all(line.encode())


async def _report_exit(process: trio.Process) -> None:
    last_words = b""

    async def listen() -> None:
        nonlocal last_words
        assert process.stderr
        async for chunk in process.stderr:
            last_words = (last_words + chunk)[-_STDERR_KEPT:]

    async with trio.open_nursery() as nursery:
        nursery.start_soon(listen)
        status = await process.wait()
        # A child of the server may hold the pipe open.
        nursery.cancel_scope.relative_deadline = _GRACE_SECONDS
    said = " ".join(last_words.decode(errors="replace").strip().splitlines()[-5:])
    raise ServerFailed(f"it exited with status {status}" + (f": {said}" if said else ""))

"""Our side of one Python kernel. Cells share its process, so nothing that it sends is trusted."""

import os
import socket
from collections.abc import Awaitable, Callable
from importlib import resources
from typing import Any

import attrs
import msgspec
import trio

from appliance.domain.codec import from_json, to_json
from appliance.sandbox.errors import SandboxUnavailable
from appliance.sandbox.outcomes import CellResult, Ending
from appliance.sandbox.output import OutputListener
from appliance.sandbox.plan import Plan
from appliance.sandbox.process import Process
from appliance.sandbox.settings import MEGABYTE

MAX_FRAME_BYTES = 8 * MEGABYTE
_MAX_TEXT = 250_000
_OMISSION_NOTE = 64
_START_SECONDS = 30
_PROGRAM = resources.files(__package__).joinpath("kernel_program.py")


@attrs.frozen
class HostCall:
    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    # Its place among the cell's calls, from 0.
    index: int


@attrs.frozen
class HostValue:
    value: Any


@attrs.frozen
class HostError:
    """Raised in the cell as `host.Error`."""

    message: str


@attrs.frozen
class EndCell:
    """The call never returns, and nothing more of the cell runs."""


HostReply = HostValue | HostError | EndCell
Host = Callable[[HostCall], Awaitable[HostReply]]


class _Call(msgspec.Struct, tag="call"):
    cell: int
    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class _Done(msgspec.Struct, tag="done"):
    cell: int
    value: str | None
    error: str | None


class _Malformed(Exception):
    pass


class Kernel:
    def __init__(self, plan: Plan) -> None:
        self.process = Process(plan)
        self._max_text = min(plan.settings.output_bytes, _MAX_TEXT)
        self._received = bytearray()
        self._cell = 0
        self._ending = Ending.FINISHED

    async def start(self, nursery: trio.Nursery) -> None:
        plan = self.process.plan
        ours, theirs = socket.socketpair()
        self._stream = trio.SocketStream(trio.socket.from_stdlib_socket(ours))
        python = os.path.expanduser(plan.settings.python)
        # Under a name of its own, by which its frames are told from those of code that a cell passes to exec().
        boot = "import sys; exec(compile(sys.argv.pop(1), '<kernel>', 'exec'))"
        numbers = map(str, (theirs.fileno(), MAX_FRAME_BYTES, self._max_text))
        try:
            with theirs:
                command = [python, "-c", boot, _PROGRAM.read_text("utf-8"), *numbers]
                await self.process.start(nursery, command, [theirs.fileno()])
            nursery.start_soon(self._close_when_gone)
            self._mounted_files = plan.mounted_files()
            with trio.move_on_after(_START_SECONDS):
                if await self._converse_until_ready():
                    return
            await self._let_exit()
            reason = self.process.output.take().text.strip()
            raise SandboxUnavailable(f"The kernel did not start with {python} (sandbox setting `python`): {reason}")
        except BaseException:
            self._stream.socket.close()
            await self.process.stop()
            raise

    def suits(self, plan: Plan) -> bool:
        return self.process.alive and plan == self.process.plan and plan.mounted_files() == self._mounted_files

    async def run(
        self, code: str, *, host: Host, timeout: float, grace: float, on_output: OutputListener | None
    ) -> CellResult:
        self._cell += 1
        self._ending = Ending.FINISHED
        self.process.output.stream_to(on_output)
        try:
            try:
                done = await self._converse(code, host, trio.current_time() + timeout, grace)
            except _Malformed as error:
                return await self._lost(f"The kernel broke its protocol and was ended: {error}.")
            if done is None:
                return await self._lost(None)
            self.process.read_pending_output()
            return self._result(done.value, done.error, lost=False)
        except BaseException:
            await self.process.stop()
            raise
        finally:
            self.process.output.stream_to(None)

    async def _converse_until_ready(self) -> bool:
        try:
            return await self._send({"cell": 0, "code": ""}) and isinstance(await self._receive(), _Done)
        except _Malformed:
            return False

    async def _converse(self, code: str, host: Host, deadline: float, grace: float) -> _Done | None:
        """Serve the cell until it is done. None if the kernel is gone or must go."""
        outgoing: dict[str, Any] | None = {"cell": self._cell, "code": code}
        calls = 0
        while True:
            if outgoing is not None:
                # Half a frame cannot be taken back, so a send gets the grace time too.
                with trio.move_on_at(max(deadline, trio.current_time()) + grace) as sending:
                    await self._send(outgoing)
                if sending.cancelled_caught:
                    self._ending = Ending.TIMED_OUT if self._ending is Ending.FINISHED else self._ending
                    return None
            frame = outgoing = None
            with trio.move_on_at(deadline) as waiting:
                frame = await self._receive()
            if waiting.cancelled_caught and self._ending is Ending.FINISHED:
                self._ending, deadline = Ending.TIMED_OUT, trio.current_time() + grace
                self.process.interrupt()
            elif frame is None:
                if not waiting.cancelled_caught:
                    await self._let_exit()
                return None
            elif isinstance(frame, _Done):
                return frame
            elif self._ending is Ending.ENDED_BY_HOST:
                raise _Malformed("it called the host after its cell had ended")
            elif self._ending is Ending.TIMED_OUT:
                outgoing = {"type": "interrupt"}
            else:
                # Outside the deadline: an action that has begun is not cut short by the cell's clock.
                reply = await host(HostCall(frame.name, frame.args, frame.kwargs, calls))
                calls += 1
                outgoing = _frame_of(reply)
                if isinstance(reply, EndCell):
                    self._ending, deadline = Ending.ENDED_BY_HOST, trio.current_time() + grace

    async def _send(self, frame: dict[str, Any]) -> bool:
        try:
            await self._stream.send_all(to_json(frame).encode() + b"\n")
        except (trio.BrokenResourceError, trio.ClosedResourceError):
            return False
        return True

    async def _receive(self) -> _Call | _Done | None:
        # A kernel that sends frames ahead must still meet the deadline.
        await trio.lowlevel.checkpoint_if_cancelled()
        searched = 0
        while (end := self._received.find(b"\n", searched, MAX_FRAME_BYTES)) < 0:
            searched = len(self._received)
            if searched >= MAX_FRAME_BYTES:
                raise _Malformed(f"a frame was over {MAX_FRAME_BYTES:,} bytes")
            try:
                chunk = await self._stream.receive_some()
            except (trio.BrokenResourceError, trio.ClosedResourceError):
                return None
            if not chunk:
                return None
            self._received += chunk
        line = bytes(self._received[:end])
        del self._received[: end + 1]
        try:
            frame: _Call | _Done = msgspec.convert(from_json(line), _Call | _Done)
        except (ValueError, msgspec.MsgspecError):
            raise _Malformed("a frame was not understood") from None
        if frame.cell != self._cell:
            raise _Malformed("a frame belonged to another cell")
        return frame

    async def _let_exit(self) -> None:
        """Its socket closes a moment before its exit status can be had."""
        with trio.move_on_after(1):
            await self.process.gone.wait()
        await self.process.stop()

    async def _lost(self, reason: str | None) -> CellResult:
        if self._ending is Ending.FINISHED:
            died = reason or self.process.ending is Ending.FINISHED
            self._ending = Ending.KERNEL_DIED if died else self.process.ending
        await self.process.stop()
        settings = self.process.plan.settings
        reasons = {
            Ending.KERNEL_DIED: f"The kernel exited with status {self.process.exit_code}.",
            Ending.TIMED_OUT: "The cell did not stop when interrupted, so the kernel was ended.",
            Ending.ENDED_BY_HOST: "The cell could not be ended on its own, so the kernel was ended.",
            Ending.OUT_OF_MEMORY: f"The kernel used over {settings.memory_mb} MB of memory and was ended.",
            Ending.TOO_MANY_PROCESSES: f"The kernel ran over {settings.processes} processes and was ended.",
            Ending.STOPPED: "The kernel was stopped.",
        }
        return self._result(None, reason or reasons[self._ending], lost=True)

    def _result(self, value: str | None, error: str | None, *, lost: bool) -> CellResult:
        room = self._max_text + _OMISSION_NOTE
        value, error = value and value[:room], error if lost else error and error[:room]
        return CellResult(self._ending, self.process.output.take(), value, error, self._cell == 1, lost)

    async def _close_when_gone(self) -> None:
        try:
            await self.process.gone.wait()
        finally:
            self._stream.socket.close()


def _frame_of(reply: HostReply) -> dict[str, Any]:
    match reply:
        case HostValue(value):
            return {"type": "value", "value": value}
        case HostError(message):
            return {"type": "error", "message": message}
        case EndCell():
            return {"type": "end"}

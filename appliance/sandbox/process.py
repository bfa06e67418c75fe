"""One process tree, watched by a task of its own from its start until the last descendant is gone."""

import math
import os
import re
import shutil
import signal
import subprocess
from collections.abc import Sequence
from contextlib import ExitStack, suppress

import trio

from appliance.domain.errors import InvalidRequest, TooLarge
from appliance.sandbox import limits
from appliance.sandbox.bubblewrap import Invocation
from appliance.sandbox.errors import SandboxUnavailable
from appliance.sandbox.outcomes import Ending
from appliance.sandbox.output import OutputBuffer, OutputListener
from appliance.sandbox.plan import Plan
from appliance.sandbox.repository import placeholders

Command = str | Sequence[str]

# The first process waits for its limits, then runs the command and reaps orphans. When it exits,
# the kernel ends everything else in the sandbox.
_INIT = ("/bin/sh", "-c", 'read -r _ || exit; trap : INT; "$@" </dev/null; exit', "sandbox")
_SHELL = shutil.which("bash", path="/usr/bin:/bin:/usr/local/bin") or "/bin/sh"
_MAX_ARGUMENT_BYTES = 128 * 1024 - 1
_PATIENCE_SECONDS = 10
_CHUNK_BYTES = 1 << 16
_CHUNKS_IN_A_FULL_PIPE = 16


def arguments_of(command: Command) -> list[bytes]:
    try:
        words = [os.fsencode(word) for word in ([_SHELL, "-c", command] if isinstance(command, str) else command)]
    except UnicodeEncodeError:
        raise InvalidRequest("The command is not valid Unicode.") from None
    if not words or any(b"\0" in word for word in words):
        raise InvalidRequest("A command needs a program to run, and cannot hold a NUL character.")
    if max(map(len, words)) > _MAX_ARGUMENT_BYTES:
        raise TooLarge("The command is over 128 KB. Write it to a file and run that.")
    return words


class Process:
    def __init__(self, plan: Plan, listener: OutputListener | None = None) -> None:
        self.plan = plan
        self.output = OutputBuffer(plan.settings)
        self.output.stream_to(listener)
        self.gone = trio.Event()
        self.ending = Ending.FINISHED
        self.exit_code = 128 + signal.SIGKILL
        self._supervised = False
        self._set_up_failed = False
        self._lifetime = trio.CancelScope()
        self._popen: subprocess.Popen[bytes] | None = None
        self._leader: int | None = None
        self._output_pipe: int | None = None
        self._status = b""

    async def start(self, nursery: trio.Nursery, command: Command, descriptors: Sequence[int] = ()) -> None:
        arguments = arguments_of(command)
        self._supervised = True
        try:
            await nursery.start(self._supervise, arguments, descriptors)
        except OSError as error:
            raise SandboxUnavailable(f"The command could not be started: {error}") from error

    def end_after(self, seconds: float | None) -> None:
        self._lifetime.deadline = math.inf if seconds is None else trio.current_time() + seconds

    @property
    def alive(self) -> bool:
        return not (self.gone.is_set() or self._lifetime.cancel_called)

    def interrupt(self) -> None:
        if self._leader and not self.gone.is_set():
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._leader, signal.SIGINT)

    def end(self, ending: Ending = Ending.STOPPED) -> None:
        if self.alive:
            self.ending = ending
            self._lifetime.cancel()

    async def stop(self) -> None:
        """End it and wait until it is gone, even when cancelled."""
        self.end()
        if self._supervised:
            with trio.CancelScope(shield=True):
                await self.gone.wait()

    def raise_if_never_ran(self) -> None:
        if self._set_up_failed:
            raise SandboxUnavailable(f"The sandbox did not start: {self.output.take().text.strip()}")

    def read_pending_output(self) -> bool:
        """Whether more may come. Bounded, since a writer that never pauses would keep it going."""
        for _ in range(_CHUNKS_IN_A_FULL_PIPE):
            try:
                chunk = b"" if self._output_pipe is None else os.read(self._output_pipe, _CHUNK_BYTES)
            except BlockingIOError:
                break
            if not chunk:
                return False
            self.output.add(chunk)
        return True

    async def _supervise(
        self, arguments: list[bytes], descriptors: Sequence[int], task_status: trio.TaskStatus[None]
    ) -> None:
        try:
            with ExitStack() as resources:
                try:
                    # Killing bubblewrap before it has named its child would leave that child running.
                    with trio.move_on_after(_PATIENCE_SECONDS, shield=True):
                        await self._spawn(arguments, descriptors, resources)
                    await trio.lowlevel.checkpoint_if_cancelled()
                    self._release()
                    task_status.started()
                    await self._watch()
                finally:
                    await self._reap()
        finally:
            self.gone.set()

    async def _spawn(self, arguments: list[bytes], descriptors: Sequence[int], resources: ExitStack) -> None:
        plan = self.plan
        if plan.writable_repository:
            resources.enter_context(placeholders(plan.writable_repository))
        with ExitStack() as childs_ends:
            self._output_pipe, output_end = _open_pipe(resources, childs_ends)
            wrapper: list[str] = []
            if plan.sandboxed:
                self._status_pipe, status_end = _open_pipe(resources, childs_ends)
                invocation = Invocation(plan, status_end, childs_ends)
                wrapper, descriptors = invocation.arguments, (*descriptors, *invocation.descriptors)
            # Not on one of Trio's threads: bubblewrap dies with the thread that started it.
            self._popen = subprocess.Popen(  # noqa: ASYNC220
                [*wrapper, *_INIT, *arguments],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=output_end,
                stderr=output_end,
                pass_fds=descriptors,
                cwd="/" if plan.sandboxed else plan.workspace,
                env={} if plan.sandboxed else plan.variables,
                start_new_session=True,
            )
        if not plan.sandboxed:
            self._leader = self._popen.pid
            return
        while b"\n" not in self._status:
            await trio.lowlevel.wait_readable(self._status_pipe)
            if not self._read_status():
                return
        if named := re.search(rb'"child-pid": *(\d+)', self._status):
            self._leader = int(named[1])

    def _release(self) -> None:
        """Let the command begin. If the sandbox has already failed, its exit will tell why."""
        assert self._popen
        assert self._popen.stdin
        with self._popen.stdin as gate, suppress(ProcessLookupError, BrokenPipeError):
            if self._leader:
                if self.plan.sandboxed:
                    limits.impose(self._leader, self.plan.settings)
                gate.write(b"\n")

    async def _watch(self) -> None:
        assert self._popen
        try:
            with self._lifetime:
                async with trio.open_nursery() as helpers:
                    helpers.start_soon(self._read_output)
                    if self.plan.sandboxed and self._leader:
                        helpers.start_soon(self._enforce_limits, self._leader)
                    await _wait_for_exit(self._popen)
                    helpers.cancel_scope.cancel()
        finally:
            if self._popen.returncode is None and self.ending is Ending.FINISHED:
                self.ending = Ending.TIMED_OUT if self._lifetime.cancel_called else Ending.STOPPED

    async def _read_output(self) -> None:
        while self._output_pipe is not None and self.read_pending_output():
            await trio.lowlevel.wait_readable(self._output_pipe)

    async def _enforce_limits(self, leader: int) -> None:
        while True:
            await trio.sleep(limits.SAMPLE_SECONDS)
            # A limiter of its own, so that busy threads elsewhere cannot suspend the limits.
            ending = await trio.to_thread.run_sync(
                limits.exceeded, leader, self.plan.settings, abandon_on_cancel=True, limiter=trio.CapacityLimiter(1)
            )
            if ending:
                self.end(ending)

    async def _reap(self) -> None:
        if self._popen is not None:
            with suppress(ProcessLookupError, PermissionError):
                if not self.plan.sandboxed:
                    os.killpg(self._popen.pid, signal.SIGKILL)
                elif self._popen.poll() is None:
                    os.kill(self._leader or self._popen.pid, signal.SIGKILL)
            with trio.move_on_after(_PATIENCE_SECONDS, shield=True):
                code = await _wait_for_exit(self._popen)
                self.exit_code = code if code >= 0 else 128 - code
            if self._popen.stdin:
                self._popen.stdin.close()
            self.read_pending_output()
            if self.plan.sandboxed and self.ending is Ending.FINISHED:
                # bubblewrap reports an exit code only for a command that it started.
                self._read_status()
                self._set_up_failed = b"exit-code" not in self._status and self.exit_code < 128
        self._output_pipe = None

    def _read_status(self) -> bool:
        with suppress(BlockingIOError):
            chunk = os.read(self._status_pipe, _CHUNK_BYTES)
            self._status += chunk
            return bool(chunk)
        return True


def _open_pipe(ours: ExitStack, theirs: ExitStack) -> tuple[int, int]:
    reading, writing = os.pipe()
    ours.callback(os.close, reading)
    theirs.callback(os.close, writing)
    os.set_blocking(reading, False)
    return reading, writing


async def _wait_for_exit(popen: subprocess.Popen[bytes]) -> int:
    if popen.returncode is None:
        # Without pidfds (macOS, old kernels), only the polling below remains.
        with suppress(AttributeError, OSError):
            descriptor = os.pidfd_open(popen.pid)
            try:
                await trio.lowlevel.wait_readable(descriptor)
            finally:
                os.close(descriptor)
    pause = 0.001
    while (code := popen.poll()) is None:  # noqa: ASYNC110
        await trio.sleep(pause := min(pause * 1.5, 0.1))
    return code

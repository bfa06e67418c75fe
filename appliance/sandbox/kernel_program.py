"""The kernel, as it runs in the sandbox: sent as text to the user's Python, 3.9 or later, standard library only.

Frames are lines of JSON on a socket. A host call that ends its cell never returns and never raises:
the kernel serves the next cell from inside it. So no `except` or `finally` of that cell runs, and
the variables stay.
"""

from __future__ import annotations

import sys

# A json.py in the workspace must not stand in for the modules that follow.
_SEARCH_PATH = sys.path[:]
sys.path[:] = [folder for folder in sys.path if folder]

import ast  # noqa: E402
import contextlib  # noqa: E402
import json  # noqa: E402
import linecache  # noqa: E402
import os  # noqa: E402
import signal  # noqa: E402
import threading  # noqa: E402
import traceback  # noqa: E402
import types  # noqa: E402

sys.path[:] = _SEARCH_PATH

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any, NoReturn

# Each ended cell leaves its frames on the stack.
MAX_ENDED_CELLS = 64
OWN_FILE = sys._getframe().f_code.co_filename


class HostError(Exception):
    """A host call failed."""


class Host:
    """Calls a tool: host.NAME(...). A failure raises host.Error."""

    Error = HostError

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)
        return lambda *args, **kwargs: self._kernel.call_host(name, args, kwargs)


class Kernel:
    def __init__(self, descriptor: int, max_frame_bytes: int, max_text: int) -> None:
        os.set_inheritable(descriptor, False)
        self.incoming = os.fdopen(descriptor, "rb")
        self.outgoing = os.fdopen(descriptor, "wb", closefd=False)
        self.max_frame_bytes = max_frame_bytes
        self.max_text = max_text
        self.pid = os.getpid()
        self.channel = threading.Lock()
        self.cell: int | None = None
        self.ended_cells = 0
        self.interruptible = False
        self.interrupted = False
        # A real module, so that pickle and dataclasses find what cells define.
        self.module = types.ModuleType("__main__")
        self.module.__dict__["host"] = Host(self)

    def serve(self) -> NoReturn:
        try:
            while True:
                request = self.receive()
                self.run_cell(request["cell"], request["code"])
        finally:
            os._exit(1)

    def run_cell(self, number: int, code: str) -> None:
        signal.signal(signal.SIGINT, self.on_interrupt)
        # What an ended cell further up the stack was handling is no part of this cell's story.
        inherited = sys.exc_info()[1]
        self.cell, self.interrupted = number, False
        value = error = None
        try:
            try:
                self.interruptible = True
                value = self.evaluate(code, f"<cell {number}>")
            finally:
                self.interruptible = False
        except BaseException as raised:
            error = describe(raised, inherited)
        if os.getpid() != self.pid:
            os._exit(0)
        with self.channel:
            self.finish_cell(value, error)

    def evaluate(self, code: str, name: str) -> str | None:
        linecache.cache[name] = (len(code), None, code.splitlines(keepends=True), name)
        tree: Any = compile(code, name, "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        exec(compile(tree, name, "exec", dont_inherit=True), self.module.__dict__)
        if last is None:
            return None
        value = eval(compile(ast.Expression(last.value), name, "eval", dont_inherit=True), self.module.__dict__)
        return None if value is None else repr(value)

    def finish_cell(self, value: str | None, error: str | None) -> None:
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        self.send({"type": "done", "cell": self.cell, "value": self.clip(value), "error": self.clip(error)})
        self.cell = None

    def call_host(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if os.getpid() != self.pid:
            raise HostError("Only the kernel's own process can call the host, not a forked one.")
        with self.interrupts_deferred(), self.channel:
            if self.cell is None:
                raise HostError("The host can be called only while a cell runs.")
            self.send({"type": "call", "cell": self.cell, "name": name, "args": args, "kwargs": kwargs})
            reply = self.receive()
            if reply["type"] == "end":
                self.abandon_cell()
        if reply["type"] == "interrupt":
            raise KeyboardInterrupt
        if reply["type"] == "error":
            raise HostError(reply["message"])
        return reply["value"]

    def abandon_cell(self) -> NoReturn:
        try:
            self.ended_cells += 1
            # Other threads would carry the cell on, and only the end of the process stops a thread.
            if len(sys._current_frames()) == 1 and self.ended_cells <= MAX_ENDED_CELLS:
                signal.setitimer(signal.ITIMER_REAL, 0)
                sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
                if "asyncio" in sys.modules:
                    sys.modules["asyncio"]._set_running_loop(None)
                sys.setrecursionlimit(max(sys.getrecursionlimit(), 1000 + sum(1 for _ in traceback.walk_stack(None))))
                self.finish_cell(None, None)
                self.channel.release()
                self.serve()
        finally:
            os._exit(1)

    @contextlib.contextmanager
    def interrupts_deferred(self) -> Iterator[None]:
        """An exception between a call and its reply would leave the two sides out of step."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        previously, self.interruptible = self.interruptible, False
        try:
            yield
        finally:
            self.interruptible = previously
        if self.interrupted:
            self.on_interrupt()

    def on_interrupt(self, *_: object) -> None:
        self.interrupted = not self.interruptible
        if self.interruptible:
            raise KeyboardInterrupt

    def clip(self, text: str | None) -> str | None:
        if text is None or len(text) <= self.max_text:
            return text
        half = self.max_text // 2
        return f"{text[:half]}\n[{len(text) - 2 * half:,} characters omitted]\n{text[len(text) - half :]}"

    def send(self, frame: dict[str, Any]) -> None:
        line = json.dumps(frame, allow_nan=False, default=plain).encode() + b"\n"
        if len(line) > self.max_frame_bytes:
            raise ValueError(f"A host call is limited to {self.max_frame_bytes:,} bytes. Pass a file instead.")
        self.outgoing.write(line)
        self.outgoing.flush()

    def receive(self) -> Any:
        line = self.incoming.readline()
        if not line:
            os._exit(0)
        return json.loads(line)


def plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):  # NumPy's numbers and arrays
        return value.tolist()
    raise TypeError(f"A host call takes JSON values, not {type(value).__name__}.")


def describe(error: BaseException, inherited: BaseException | None) -> str:
    seen, link = set(), error
    while link.__context__ is not None and id(link) not in seen:
        seen.add(id(link))
        if link.__context__ is inherited:
            link.__context__ = None
        else:
            link = link.__context__
    report = traceback.TracebackException.from_exception(error)
    pending = [report]
    while pending:
        part = pending.pop()
        part.stack[:] = [frame for frame in part.stack if frame.filename != OWN_FILE]
        pending += filter(None, [part.__cause__, part.__context__, *(getattr(part, "exceptions", None) or ())])
    return "".join(report.format())


if __name__ == "__main__":
    kernel = Kernel(*map(int, sys.argv[1:]))
    sys.argv[:] = [""]
    sys.modules["__kernel__"], sys.modules["__main__"] = sys.modules["__main__"], kernel.module
    kernel.serve()

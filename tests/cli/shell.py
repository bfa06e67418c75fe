"""A user's shell: real `lingxi-appliance` processes, in pipes or at a terminal, with a scripted provider."""

import contextlib
import os
import pty
import re
import select
import shlex
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import attrs

from tests.models.fake_provider import FakeProvider, openai_stream

TOOLS = str(Path(__file__).with_name("user_tools.py"))
_PATIENCE = 60
# One behind the margin is a command's own.
_TRACEBACK = re.compile("(?<!│ )Traceback")
_PROGRAM = (sys.executable, "-m", "appliance.cli")
# Only a controlling terminal turns Ctrl-C into a signal.
_TAKE_TERMINAL = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"


def calls(name: str, **arguments: Any) -> Any:
    return openai_stream(calls=[(name, arguments)])


def suggested(output: str, ending: str = "") -> list[str]:
    """The arguments of a command that the output suggests."""
    match = re.search(rf"lingxi-appliance (.*{ending})$", output, re.MULTILINE)
    assert match, output
    return shlex.split(match[1])


def echo(body: dict[str, Any]) -> Any:
    # The runtime's note about the workspace comes before a request.
    return openai_stream(f"Heard: {body['messages'][-1]['content'].rpartition('</note>')[2].strip()}")


@attrs.define
class Program:
    """A running command, with stdout and stderr on one descriptor."""

    process: subprocess.Popen[bytes]
    descriptor: int
    _output: bytes = b""
    _expected_up_to: int = 0

    @property
    def output(self) -> str:
        return self._output.decode(errors="replace").replace("\r\n", "\n")

    def expect(self, pattern: str) -> str:
        while not (match := re.compile(pattern).search(self.output, self._expected_up_to)):
            assert self._read(), f"it ended without {pattern!r}:\n{self.output}"
        self._expected_up_to = match.end()
        return match[match.lastindex or 0]

    def type(self, keys: str) -> None:
        os.write(self.descriptor, keys.encode())

    def finish(self) -> int:
        while self._read():
            pass
        assert not _TRACEBACK.search(self.output) or "a tool raised" in self.output, self.output
        return self.process.wait(_PATIENCE)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def _read(self) -> bool:
        assert select.select([self.descriptor], [], [], _PATIENCE)[0], f"it is silent after:\n{self.output}"
        with contextlib.suppress(OSError):  # How a terminal ends.
            self._output += (data := os.read(self.descriptor, 65536))
            return bool(data)
        return False


@attrs.define
class Shell:
    folder: Path
    provider: FakeProvider
    environ: dict[str, str]
    _cleanup: contextlib.ExitStack

    def run(self, *arguments: str, input: str = "", cwd: Path | None = None) -> subprocess.CompletedProcess[str]:
        place = self._place() | ({"cwd": cwd} if cwd else {})
        done = subprocess.run(
            [*_PROGRAM, *arguments], input=input, capture_output=True, text=True, timeout=_PATIENCE, **place
        )
        assert not _TRACEBACK.search(done.stderr), done.stderr
        return done

    def start(self, *arguments: str) -> Program:
        ours, theirs = os.pipe()
        return self._spawn([*_PROGRAM, *arguments], ours, theirs, subprocess.DEVNULL)

    def terminal(self, *arguments: str) -> Program:
        ours, theirs = pty.openpty()
        return self._spawn([sys.executable, "-Sc", _TAKE_TERMINAL, *_PROGRAM, *arguments], ours, theirs, theirs)

    def serve(self, *flags: str) -> tuple[Program, str]:
        server = self.start("--port", "0", *flags)
        return server, server.expect(r"ready at (\S+)\n")

    def _spawn(self, command: list[str], ours: int, theirs: int, stdin: int) -> Program:
        program = Program(subprocess.Popen(command, stdin=stdin, stdout=theirs, stderr=theirs, **self._place()), ours)
        os.close(theirs)
        self._cleanup.callback(os.close, ours)
        self._cleanup.callback(program.kill)
        return program

    def _place(self) -> dict[str, Any]:
        return {"cwd": self.folder, "env": self.environ}


@contextlib.contextmanager
def open_shell(folder: Path) -> Iterator[Shell]:
    with FakeProvider(echo) as provider, contextlib.ExitStack() as cleanup:
        # As users have them: output is buffered, and modules are compiled once.
        unusual = ("PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE")
        environ = {name: value for name, value in os.environ.items() if name not in unusual}
        yield Shell(folder, provider, environ | provider.environment() | {"NO_COLOR": "1"}, cleanup)

"""A throwaway server process, with a folder and a loopback port of its own, that never outlives us."""

import os
import pwd
import secrets
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

HOST = "127.0.0.1"
_PATIENCE_SECONDS = 60

# Its input closes however we end, even by SIGKILL, which no `finally` or `atexit` survives.
_JANITOR = """
folder=$1 signal=$2
read -r _
if [ -f "$folder/pid" ]; then
    pid=$(cat "$folder/pid")
    kill -s "$signal" "$pid"
    for _ in $(seq 50); do kill -0 "$pid" || break; sleep 0.1; done
fi
rm -rf "$folder"
"""


class Daemon:
    def __init__(self, name: str, *, kill_signal: signal.Signals) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix=f"lingxi-{name}-"))
        self.port = _free_port()
        self._name = name
        self._kill_signal = kill_signal
        self._process: subprocess.Popen[bytes] | None = None
        self._janitor = subprocess.Popen(
            ["sh", "-c", _JANITOR, "janitor", self.folder, kill_signal.name.removeprefix("SIG")],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._account = _unprivileged_account()
        self._hand_over(self.folder)

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def write(self, name: str, text: str) -> Path:
        """Write a file that the server can read, whatever our umask."""
        path = self.folder / name
        path.write_text(text)
        self._hand_over(path)
        return path

    def run(self, command: Sequence[str | Path]) -> None:
        """Run a set-up command to its end, as the server's user."""
        if self._spawn(command).wait(_PATIENCE_SECONDS) != 0:
            raise self._failure("could not be set up")

    def start(self, command: Sequence[str | Path], *, is_ready: Callable[[], bool]) -> None:
        self._process = self._spawn(command)
        self.write("pid", str(self._process.pid))
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not is_ready():
            if not self.running or time.monotonic() > deadline:
                raise self._failure("did not start")
            time.sleep(0.01)

    def stop(self, stop_signal: signal.Signals) -> None:
        if self._process is not None:
            self._process.send_signal(stop_signal)
            self._process.wait(_PATIENCE_SECONDS)
            (self.folder / "pid").unlink(missing_ok=True)

    def close(self) -> None:
        try:
            self.stop(self._kill_signal)
        finally:
            self._janitor.communicate()

    def _spawn(self, command: Sequence[str | Path]) -> subprocess.Popen[bytes]:
        with (self.folder / "log").open("ab") as log:
            return subprocess.Popen(
                command,
                cwd=self.folder,
                env={"PATH": os.defpath, "LC_ALL": "C"},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                # Out of reach of Ctrl-C, so that fixtures can still use it while they tear down.
                start_new_session=True,
                **self._account,
            )

    def _hand_over(self, path: Path) -> None:
        if self._account:
            os.chown(path, self._account["user"], self._account["group"])

    def _failure(self, what: str) -> RuntimeError:
        log = (self.folder / "log").read_text(errors="replace")
        return RuntimeError(f"{self._name} {what}:\n{log[-2000:]}")


def _unprivileged_account() -> dict[str, Any]:
    """Popen's arguments for leaving root, as which database servers refuse to run."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def _free_port() -> int:
    # Below the ephemeral range, so that no outgoing connection takes the port during a restart.
    for _ in range(100):
        port = 15_000 + secrets.randbelow(15_000)
        with socket.socket() as probe:
            try:
                probe.bind((HOST, port))
            except OSError:
                continue
            return port
    raise RuntimeError("found no free loopback port")

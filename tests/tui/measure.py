"""How fast the TUI is, as its terminal sees it: `python -m tests.tui.measure`."""

import contextlib
import os
import pty
import select
import statistics
import subprocess
import sys
import tempfile
import termios
import time
from pathlib import Path

import trio

from appliance import open_control_plane
from tests.benchmarks.sync import commit
from tests.browser import team
from tests.browser.site import TOKEN, open_site
from tests.models.fake_provider import openai_chunk, openai_stream

CHUNKS_A_SECOND, SECONDS = 200, 20


class Terminal:
    def __init__(self, descriptor, pid):
        self.descriptor, self._pid, self.received = descriptor, pid, 0

    @property
    def cpu_ms(self):
        """The TUI's own time, which tells more than the clock on a busy machine. Linux only."""
        return int(Path(f"/proc/{self._pid}/schedstat").read_text().split()[0]) / 1e6

    def read(self, seconds, until=None):
        """The milliseconds until some text is drawn. Without one, it only keeps the output flowing."""
        began, seen = time.monotonic(), b""
        while (left := began + seconds - time.monotonic()) > 0:
            if select.select([self.descriptor], [], [], left)[0]:
                seen += (data := os.read(self.descriptor, 1 << 16))
                self.received += len(data)
                if until and until.encode() in seen:
                    return 1000 * (time.monotonic() - began)
        assert not until, seen[-2000:]
        return None

    def echoes(self, first, count):
        """Each key is a character that is nowhere else on the screen."""
        delays = []
        for key in map(chr, range(first, first + count)):
            os.write(self.descriptor, key.encode())
            delays.append(self.read(10, key))
            self.read(0.07)
        return f"p50 {statistics.median(delays):.0f} ms, p95 {statistics.quantiles(delays, n=20)[18]:.0f} ms"


@contextlib.contextmanager
def open_terminal(site, *flags):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (50, 160))
    command = [sys.executable, "-m", "appliance.cli", "tui", "--home", "--url", site.url, *flags]
    environ = {"HOME": str(site.folder), "TERM": "xterm-256color", "LANG": "C.UTF-8", "LINGXI_TOKEN": TOKEN}
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=environ) as process:
        try:
            yield Terminal(ours, process.pid)
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)


def first_paint(site, text, *flags):
    times, own = [], []
    for _ in range(5):
        with open_terminal(site, *flags) as terminal:
            times.append(terminal.read(30, text))
            own.append(terminal.cpu_ms)
    return f"p50 {statistics.median(times):.0f} ms, best {min(times):.0f} ms, CPU {statistics.median(own):.0f} ms"


def stream():
    answer = team.next_turn(team.REQUEST, 9)[0]
    text = "".join(f"Part {number}. {answer}\n\n" for number in range(100))
    began = time.monotonic()
    for number in range(CHUNKS_A_SECOND * SECONDS):
        yield openai_chunk(content=text[5 * number : 5 * number + 5])
        yield max(began + number / CHUNKS_A_SECOND - time.monotonic(), 0.0)
    yield from openai_stream(".")[1:]


async def lengthen(site, run_id):
    async with open_control_plane(data=site.folder / "data") as control:
        await commit(control, run_id, 100, 1000, 1e9)


def main():
    with tempfile.TemporaryDirectory() as folder, open_site(Path(folder), "--no-browser") as site:
        print("first paint, a new session:", first_paint(site, "This session works in"))
        trio.run(lengthen, site, site.run("Go.", session_id="long")["id"])
        assert site.call("GET", "/sessions/long")["seq"] > 100_000
        print("first paint, 100,000 events:", first_paint(site, "." * 20, "--session", "long"))
        with open_terminal(site) as terminal:
            terminal.read(30, "This session works in")
            print("key to screen, idle:", terminal.echoes(0x4E00, 40))
            os.write(terminal.descriptor, f"\x15{site.script('Stream.', stream())}\r".encode())
            terminal.read(30, "token bucket")
            began, own, terminal.received = time.monotonic(), terminal.cpu_ms, 0
            print(f"key to screen, {CHUNKS_A_SECOND} chunks/s:", terminal.echoes(0x5E00, 120))
            took = 1000 * (time.monotonic() - began)
            print(f"meanwhile: {terminal.received / took:.0f} kB/s, {(terminal.cpu_ms - own) / took:.0%} of a core")


if __name__ == "__main__":
    main()

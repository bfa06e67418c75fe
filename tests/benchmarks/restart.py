"""The time from kill -9 until a new process continues the run, seen from outside both."""

import signal
import subprocess
import sys
import time
from pathlib import Path


def time_restart(url: str, folder: Path, rounds: int) -> float:
    program = [sys.executable, "-m", "tests.benchmarks.restarted_program", url, str(folder), str(rounds)]
    first = subprocess.run([*program, "die"], stdout=subprocess.DEVNULL, check=False)
    killed_at = time.perf_counter()
    assert first.returncode == -signal.SIGKILL, f"the first process ended with {first.returncode}"
    with subprocess.Popen([*program, "continue"], stdout=subprocess.PIPE, text=True) as second:
        steps = [time.perf_counter() for line in second.stdout if line == "step\n"]
    assert second.returncode == 0, f"the second process ended with {second.returncode}"
    assert len(steps) <= rounds, "the run started over"
    return steps[0] - killed_at

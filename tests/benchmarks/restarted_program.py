"""A small program on the Python API that runs one job: it either dies half-way, or reports each step."""

import os
import signal
import sys
from pathlib import Path

import trio

from tests.benchmarks.agent import ANSWER, Job
from tests.benchmarks.contenders import lingxi


async def main(url: str, folder: str, rounds: str, fate: str) -> None:
    job = Job("interrupted", int(rounds))
    half_way = job._replace(rounds=job.rounds // 2).prompt

    def script(messages):
        if fate == "die" and messages[-1].text == half_way:
            os.kill(os.getpid(), signal.SIGKILL)
        print("step", flush=True)
        return lingxi.script(messages)

    async with lingxi.open_migrated_runtime(url, Path(folder), script) as run:
        # Enqueueing is idempotent, so the second process only finds the run that the first left.
        assert await run(job) == ANSWER


if __name__ == "__main__":
    trio.run(main, *sys.argv[1:])

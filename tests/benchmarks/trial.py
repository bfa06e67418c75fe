"""Run one contender on one workload in this process, and print its figures as JSON. Suits a profiler."""

import argparse
import json
import tempfile
from contextlib import nullcontext
from pathlib import Path

from tests.benchmarks.contenders import CONTENDERS, DATABASES
from tests.benchmarks.database import Databases
from tests.benchmarks.workloads import WORKLOADS, Trial


def add_duration_option(parser: argparse.ArgumentParser) -> None:
    def seconds(text: str) -> float:
        if not float(text) > 0:
            raise argparse.ArgumentTypeError("must be more than 0")
        return float(text)

    parser.add_argument(
        "--duration",
        type=seconds,
        default=2.0,
        metavar="SECONDS",
        help="how long throughput is measured after its warm-up; latency takes half (default: 2)",
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks.trial", description=__doc__)
    parser.add_argument("contender", choices=CONTENDERS)
    parser.add_argument("database", choices=DATABASES)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--url", help="an empty database to use instead of a throwaway one")
    parser.add_argument("--litellm", metavar="PATH", default="litellm", help="its program")
    add_duration_option(parser)
    options = parser.parse_args()
    workload = WORKLOADS[options.workload]
    if not workload.runs_on(options.contender, options.database):
        parser.error(f"{options.contender} has no {options.workload} on {options.database}")
    with (
        Databases() as databases,
        nullcontext(options.url) if options.url else databases.fresh(options.database) as url,
        tempfile.TemporaryDirectory(prefix="lingxi-trial-") as folder,
    ):
        figures = workload.measure(Trial(options.contender, url, Path(folder), options.duration, options.litellm))
    print(json.dumps(figures))


if __name__ == "__main__":
    main()

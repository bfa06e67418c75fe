"""Measure lingxi-appliance beside its peers, each trial in a new process on a new database."""

import argparse
import json
import os
import platform
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from tests.benchmarks.contenders import CONTENDERS, DATABASES, LITELLM, OURS
from tests.benchmarks.database import Databases
from tests.benchmarks.report import Report
from tests.benchmarks.trial import add_duration_option
from tests.benchmarks.workloads import WORKLOADS, Figures
from tests.support.programs import MissingProgramError

_CHECKOUT = Path(__file__).parents[2]
_TRIAL_PATIENCE_SECONDS = 120


class TrialError(Exception):
    pass


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks", description=__doc__)
    for name, choices in {"contenders": CONTENDERS, "databases": DATABASES, "workloads": WORKLOADS}.items():
        described = f"any of {', '.join(choices)} (default: all)"
        parser.add_argument(
            f"--{name}", nargs="+", choices=choices, default=list(choices), metavar="NAME", help=described
        )
    add_duration_option(parser)
    parser.add_argument("--repetitions", type=int, default=3, metavar="N", help="of each trial (default: 3)")
    parser.add_argument("--peers-python", metavar="PATH", help="an interpreter that has peers.txt installed")
    parser.add_argument("--litellm", metavar="PATH", default="litellm", help="the program that litellm.txt installs")
    options = parser.parse_args()
    if options.peers_python is None and any(contender not in (OURS, LITELLM) for contender, _, _ in plan(options)):
        parser.error(f"the peers need --peers-python: use `make bench`, or --contenders {OURS}")
    if not plan(options):
        parser.error("that selection leaves nothing to run")
    return options


def plan(options: argparse.Namespace) -> list[tuple[str, str, str]]:
    """Rivals run back to back, and take turns to go first, so that a machine's drift favours none."""
    trials = []
    for repetition in range(options.repetitions):
        first = repetition % len(options.contenders)
        contenders = options.contenders[first:] + options.contenders[:first]
        trials += [
            (contender, database, workload)
            for database in options.databases
            for workload in options.workloads
            for contender in contenders
            if WORKLOADS[workload].runs_on(contender, database)
            and not (repetition and contender in WORKLOADS[workload].measured_once)
        ]
    return trials


def run_trial(python: str, arguments: list[str], duration: float) -> Figures:
    command = [python, "-m", "tests.benchmarks.trial", *arguments, f"--duration={duration}"]
    with subprocess.Popen(command, cwd=_CHECKOUT, stdout=subprocess.PIPE, process_group=0) as trial:
        try:
            output, _ = trial.communicate(timeout=duration + _TRIAL_PATIENCE_SECONDS)
        except subprocess.TimeoutExpired:
            raise TrialError("timed out") from None
        finally:
            if trial.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(trial.pid, signal.SIGKILL)  # The group, because a trial may have children.
    if trial.returncode != 0:
        raise TrialError(f"exit status {trial.returncode}")
    return json.loads(output.splitlines()[-1])


def main() -> int:
    options = parse_options()
    trials = plan(options)
    report = Report()
    failures = []
    with Databases() as databases:
        for number, trial in enumerate(trials, 1):
            contender, database, _ = trial
            python = sys.executable if contender in (OURS, LITELLM) else os.path.abspath(options.peers_python)
            try:
                with databases.fresh(database) as url:
                    figures = run_trial(
                        python, [*trial, f"--url={url}", f"--litellm={options.litellm}"], options.duration
                    )
            except (TrialError, MissingProgramError) as error:
                outcome = f"FAILED: {error}"
                failures.append(f"{' '.join(trial)} {outcome}")
            else:
                outcome = ", ".join(f"{value:.2f} {figure}" for figure, value in figures.items())
                report.add(database, contender, figures)
            print(f"[{number}/{len(trials)}] {' '.join(trial)}: {outcome}", file=sys.stderr)
    machine = f"Python {platform.python_version()}, {os.cpu_count()} cores ({platform.machine()})"
    print(f"\n{machine}. Median (lowest-highest) of {options.repetitions}; a lone figure is one trial.\n")
    print(report.render(), *failures, sep="\n")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())

"""What a task graph costs: `python -m tests.benchmarks.team`.

The model answers at once, so all of the time is the runtime's. Dispatch is from the moment that a task's last
dependency has committed its end to the moment that the task's own claim has committed, as a client sees them.
"""

import argparse
import functools
import statistics
import tempfile
import time
from collections.abc import Callable

import attrs
import trio

from appliance import Budget, Identity, migrate, open_control_plane
from appliance.eval import Message, ScriptedModel, ToolCall
from appliance.worker import open_worker
from tests.benchmarks.database import Databases, stored_bytes

ME = Identity("acme", "ada")
_WIDTH = 10


def _layered(number: int) -> list[int]:
    above = number // _WIDTH * _WIDTH - _WIDTH
    return [above + (number + step) % _WIDTH for step in range(3)] if above >= 0 else []


# By a task's number: what it depends on, and what it may write.
SHAPES: dict[str, Callable[[int], tuple[list[int], list[str] | None]]] = {
    "chain": lambda number: ([number - 1] if number else [], None),
    "layered": lambda number: (_layered(number), None),
    "fan-out": lambda number: ([0] if number else [], None),
    "own-scopes": lambda number: ([0] if number else [], [f"part{number}/"]),
    "one-scope": lambda number: ([0] if number else [], ["src/"]),
}


@attrs.frozen
class Figures:
    seconds: float
    dispatch: list[float]
    leader_calls: int


async def measure(url: str, shape: str, size: int) -> Figures:
    graph = [SHAPES[shape](number) for number in range(size)]
    tasks = [
        {"id": f"t{number}", "title": "Task", "brief": "Work.", "after": [f"t{n}" for n in after], "write": write}
        for number, (after, write) in enumerate(graph)
    ]
    leader_calls = 0

    def script(messages: list[Message]) -> str | ToolCall:
        nonlocal leader_calls
        if messages[-1].text == "Work.":
            return "Done."
        leader_calls += 1
        return ToolCall("delegate", {"tasks": tasks}) if leader_calls == 1 else "Noted."

    seen: dict[tuple[str, str], float] = {}
    with tempfile.TemporaryDirectory() as data:
        async with (
            open_control_plane(url, data=data, builtin_tools=True) as control,
            open_worker(control, model=ScriptedModel(script)) as worker,
            trio.open_nursery() as nursery,
        ):
            # The sandbox's self-check is start-up, not the graph's cost.
            await worker.problems()
            await control.enqueue(ME, "Lead.", id="r", session_id="s", budget=Budget(calls=10 * size))
            async with control.follow(ME, "s", after=0) as stream:
                started = time.perf_counter()
                nursery.start_soon(worker.serve)
                while not seen.keys() & {("task_completed", "r"), ("task_failed", "r")}:
                    frames, now = await anext(stream), time.perf_counter()
                    seen.update(((f.kind, f.data["run_id"]), now) for f in frames if f.kind.startswith("task_"))
            nursery.cancel_scope.cancel()
            assert (await control.read_run_state(ME, "r")).outcome.goal == "satisfied"
    dispatch = [
        seen["task_dispatched", f"r:t{number}"] - max(seen["task_completed", f"r:t{n}"] for n in after)
        for number, (after, _) in enumerate(graph)
        if after
    ]
    return Figures(seen["task_completed", "r"] - started, dispatch, leader_calls)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--databases", nargs="+", choices=["sqlite", "postgres"], default=["sqlite", "postgres"])
    parser.add_argument("--shapes", nargs="+", choices=list(SHAPES), default=list(SHAPES))
    parser.add_argument("--sizes", nargs="+", type=int, default=[200, 1000])
    options = parser.parse_args()
    print("| database | graph | tasks | ms a task | KB a task | dispatch p50 ms | p95 ms | leader's calls |")
    print("|---" * 8 + "|")
    with Databases() as databases:
        for kind in options.databases:
            for shape in options.shapes:
                for size in options.sizes:
                    with databases.fresh(kind) as url:
                        migrate(url)
                        empty = stored_bytes(url)
                        figures = trio.run(functools.partial(measure, url, shape, size))
                        stored = stored_bytes(url) - empty
                    cuts = statistics.quantiles(figures.dispatch, n=20)
                    numbers = (figures.seconds * 1000 / size, stored / 1000 / size, cuts[9] * 1000, cuts[18] * 1000)
                    cells = (kind, shape, size, *(f"{number:.1f}" for number in numbers), figures.leader_calls)
                    print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()

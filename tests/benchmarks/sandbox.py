"""What a built-in tool costs, from one model reply to the next prompt: journal and checkpoints included.

python -m tests.benchmarks.sandbox [--database URL]
"""

import argparse
import itertools
import statistics
import tempfile
import time
from pathlib import Path

import trio

from appliance import OPERATOR, Budget, open_control_plane
from appliance.eval import Message, ScriptedModel, ToolCall
from appliance.worker import open_worker

_WARM_UP = 5
_CALLS = {
    "shell": lambda number: ToolCall("shell", {"command": "true"}),
    "shell, changing a file": lambda number: ToolCall("shell", {"command": f"echo {number} > out"}),
    "python": lambda number: ToolCall("python", {"code": "1 + 1"}),
    "write": lambda number: ToolCall("write", {"path": "out", "content": str(number)}),
}
# Files in the workspace, and calls that are timed.
_SIZES = {0: 200, 500: 100, 20_000: 15}


def _fill(folder: Path, files: int) -> None:
    folder.mkdir()
    for number in range(files):
        path = folder / f"package{number // 400}" / f"part{number // 20}" / f"module{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"value = {number:8}\n" * 100)


async def _median_ms(database: str | None, root: Path, folder: Path, name: str, calls: int) -> float:
    asked_at: list[float] = []

    def script(messages: list[Message]) -> ToolCall | str:
        assert not messages[-1].failed, messages[-1].text
        asked_at.append(time.perf_counter())
        return _CALLS[name](len(asked_at)) if len(asked_at) <= _WARM_UP + calls else "Done."

    async with (
        open_control_plane(database, data=root / "data", builtin_tools=True) as control,
        open_worker(control, model=ScriptedModel(script)) as worker,
    ):
        await control.enqueue(OPERATOR, "Go.", workspace=folder, permission="auto", budget=Budget(calls=1000))
        state = await worker.run_next()
    assert state.status == "completed", state
    return 1000 * statistics.median(later - earlier for earlier, later in itertools.pairwise(asked_at[_WARM_UP:]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--database", help="a migrated database; by default, SQLite in a temporary folder")
    database = parser.parse_args().database
    print(f"| median ms | {' | '.join(_CALLS)} |\n{'|---' * (len(_CALLS) + 1)}|")
    with tempfile.TemporaryDirectory() as root:
        for files, calls in _SIZES.items():
            _fill(folder := Path(root, str(files)), files)
            medians = [trio.run(_median_ms, database, Path(root), folder, name, calls) for name in _CALLS]
            print(f"| {files:,} files | {' | '.join(f'{median:.1f}' for median in medians)} |", flush=True)


if __name__ == "__main__":
    main()

"""The order in which a view's records are read as a conversation, and the figures of its status line."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from appliance.ui import SessionView
from appliance.ui.reducer import Record

_LAST = 2**31


class Item(NamedTuple):
    """A collection's record; or a run's `draft`, `activity`, `outcome`, `task` or `rewound`."""

    kind: str
    id: str


def roots(view: SessionView) -> list[str]:
    return [id for id, run in view.state["runs"].items() if not run.get("parent")]


def teams(view: SessionView) -> dict[str, list[str]]:
    """Each leader's tasks."""
    tasks = defaultdict(list)
    for id, run in view.state["runs"].items():
        if parent := run.get("parent"):
            tasks[parent].append(id)
    return dict(tasks)


def request_of(view: SessionView, run_id: str) -> str:
    return str(view.state["messages"].get(f"{run_id}.0", {}).get("text", run_id))


def rewinds_in_effect(view: SessionView) -> dict[str, Record]:
    """Each rewind lists the stretches of the journal that are skipped from then on, and its own comes last."""
    rewinds = {id: change for id, change in view.state["changes"].items() if "rewind" in change}
    skipped = list(rewinds.values())[-1]["skipped"] if rewinds else []
    return {
        id: change for id, change in rewinds.items() if change["rewind"]["runs"] and change["skipped"][-1] in skipped
    }


def rewound_runs(view: SessionView) -> set[str]:
    return {run for change in rewinds_in_effect(view).values() for run in change["rewind"]["runs"]}


def conversation(view: SessionView, task: str | None) -> list[Item]:
    """One task's, or else that of the session's root runs."""
    runs = [task] if task else roots(view)
    messages: dict[str, list[str]] = {id: [] for id in runs}
    steps: dict[str, list[tuple[int, Item]]] = {id: [] for id in runs}
    for id, message in view.state["messages"].items():
        if message["run_id"] in messages:
            messages[message["run_id"]].append(id)
    for kind in ("tool_calls", "changes", "reviews"):
        for id, record in view.state[kind].items():
            # A call shows its own change.
            if (run := record.get("run_id", "")) in steps and not (kind == "changes" and "action_id" in record):
                steps[run].append((record.get("turn") or _turn_of(run, id), Item(kind, id)))
    last_errors = {error["run_id"]: id for id, error in view.state["errors"].items()}
    rewound = rewound_runs(view)
    items = [Item("task", task)] if task else []
    for run in runs:
        items += _interleave(view, run, messages[run], steps[run])
        items += [Item("errors", last_errors[run])] if run in last_errors else []
        items += [Item("draft", run), Item("outcome", run)]
        items += [Item("rewound", run)] if run in rewound else []
    return items


def replies(view: SessionView, task: str | None) -> Iterator[Record]:
    """The latest first."""
    runs = {task} if task else set(roots(view))
    messages = reversed(view.state["messages"].values())
    return (each for each in messages if each["role"] == "assistant" and each["run_id"] in runs)


def _interleave(view: SessionView, run: str, messages: list[str], steps: list[tuple[int, Item]]) -> list[Item]:
    placed, turn = [], 0
    for id in messages:
        message = view.state["messages"][id]
        if message["role"] == "assistant":
            turn = _turn_of(run, id)
            placed.append((turn, 0, Item("messages", id)))
        # The notes before a first reply only set the scene for the model.
        elif message["role"] != "system" or turn or "keeps" in message:
            placed.append((turn, 2, Item("messages", id)))
    placed += [(its_turn, 1, item) for its_turn, item in steps]
    return [item for *_, item in sorted(placed, key=lambda each: each[:2])]


def _turn_of(run_id: str, id: str) -> int:
    turn = id.removeprefix(f"{run_id}.").partition(".")[0]
    return int(turn) if turn.isdecimal() else _LAST

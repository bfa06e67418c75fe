"""Reading a run's team out of its session's state."""

from collections.abc import Iterator
from typing import Any

from appliance.domain.events import State
from appliance.domain.runs import Status


def lineage(state: State, run_id: str | None) -> Iterator[str]:
    """The run, and then its leaders."""
    while run_id is not None:
        yield run_id
        run_id = state["runs"].get(run_id, {}).get("parent")


def root_of(state: State, run_id: str) -> str:
    return list(lineage(state, run_id))[-1]


def task_name(state: State, run_id: str) -> str:
    """Its path from the root, such as `fix/review`. Empty for a root."""
    ids = [state["runs"][id]["task_id"] for id in list(lineage(state, run_id))[:-1]]
    # A reviewer's id ends in the turn that it reviews.
    return "/".join(id.partition(".")[0] for id in reversed(ids))


def can_work(state: State, run: dict[str, Any], now: str) -> bool:
    """Whether it is running, or lacks only a worker."""
    if run["status"] != Status.QUEUED:
        return bool(run["status"] == Status.RUNNING)
    needed = (state["runs"].get(id, {}).get("status", Status.COMPLETED) for id in run.get("after", ()))
    return not (run.get("blocked") or is_deferred(run, now)) and all(each == Status.COMPLETED for each in needed)


def is_deferred(run: dict[str, Any], now: str) -> bool:
    return bool(run.get("deferred") and run["deferred"]["until"] > now)

"""A script for a whole team, and what must hold for any team's journal."""

from collections import defaultdict
from typing import Any

from appliance import Status
from appliance.domain.events import State
from appliance.domain.runs import TRANSITIONS
from appliance.eval import Failure, Message, ModelError, ToolCall
from tests.storage.journals import fold, snapshot_pages
from tests.support.runtime import Json, Runtime, Script

REFUSAL = ModelError("The model refused.", Failure.REJECTED)


class Cast:
    """Each agent has a line for each attempt, and the last repeats. One without lines says that it is done.

    A task goes by its id, the root by `leader`, and all reviewers by `reviewer`.
    """

    def __init__(self, **lines: list[Any]) -> None:
        self._scripts = defaultdict(lambda: Script("Done."), {name: Script(*own) for name, own in lines.items()})

    def __call__(self, messages: list[Message]) -> Any:
        return self[speaker(messages)](messages)

    def __getitem__(self, name: str) -> Script:
        return self._scripts[name]

    def heard(self, name: str, prompt: int = -1) -> str:
        """Everything but the instructions and its own words."""
        return "\n".join(m.text for m in self[name].prompts[prompt][1:] if m.role != "assistant")


def speaker(messages: list[Message]) -> str:
    request = next(message.text for message in messages if message.role == "user")
    if request.startswith("Review this task."):
        return "reviewer"
    return request.removeprefix("Do ").removesuffix(".") if request.startswith("Do ") else "leader"


def task(id: str, *after: str, **fields: Any) -> Json:
    return {"id": id, "title": id.title(), "brief": f"Do {id}.", "after": list(after), **fields}


def delegate(*tasks: Json) -> ToolCall:
    return ToolCall("delegate", {"tasks": list(tasks)})


def manage(id: str, action: str, **fields: str) -> ToolCall:
    return ToolCall("task", {"id": id, "action": action, **fields})


def message(to: str, text: str) -> ToolCall:
    return ToolCall("message", {"to": to, "text": text})


def verdict(word: str, evidence: str = "I read it.", **fields: Any) -> ToolCall:
    return ToolCall("verdict", {"verdict": word, "evidence": evidence, **fields})


def write(path: str, content: str = "text\n") -> ToolCall:
    return ToolCall("write", {"path": path, "content": content})


def shell(command: str) -> ToolCall:
    return ToolCall("shell", {"command": command})


async def reaches(runtime: Runtime, run_id: str, status: Status) -> None:
    await runtime.until(lambda state: state.status is status, run_id)


async def sound_team(runtime: Runtime) -> State:
    """The records of a team at rest, once its snapshot is seen to be the fold of a lawful journal."""
    events = await runtime.journal()
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    for kind in ("message_sent", "message_received"):
        ids = [id for event in events if event["kind"] == kind for id in event["patch"]["messages"]]
        assert len(ids) == len(set(ids))
    records = fold(events)
    statuses: dict[str, Status] = {}
    for event in events:
        for run_id, record in event["patch"].get("runs", {}).items():
            before = statuses.get(run_id, Status.QUEUED)
            statuses[run_id] = Status(record.get("status", before))
            assert statuses[run_id] in (before, *TRANSITIONS[before].values())
            if event["kind"] == "task_dispatched":
                assert all(statuses[id] is Status.COMPLETED for id in records["runs"][run_id].get("after", ()))
    assert fold(await snapshot_pages(runtime)) == records
    return records


def statuses(records: State) -> dict[str, str]:
    return {id: record["status"] for id, record in records["runs"].items()}

"""What must hold for every journal, whatever happened to its session."""

from collections.abc import AsyncIterator, Iterable

import trio

from appliance import Frame, Status
from appliance.domain.events import State, apply_patch, empty_state
from appliance.domain.runs import ENDED, TRANSITIONS
from tests.support.runtime import ME, PATIENCE, Json, Runtime


def fold(frames: Iterable[Json]) -> State:
    """What a client makes of a session's snapshots and events."""
    state = empty_state()
    for frame in frames:
        apply_patch(state, frame["state"] if "state" in frame else frame["patch"])
    return state


async def read_until(stream: AsyncIterator[list[Frame]], heads: dict[str, int]) -> list[Json]:
    """The journaled frames of a stream, until each of these sessions has reached its seq."""
    frames: list[Json] = []
    reached: dict[str, int] = {}
    with trio.fail_after(PATIENCE):
        while any(reached.get(session_id, 0) < seq for session_id, seq in heads.items()):
            for frame in await anext(stream):
                if frame.seq:
                    frames.append(frame.data)
                    reached[frame.session_id] = frame.seq
    return frames


async def heads_of(runtime: Runtime) -> dict[str, int]:
    return {session.id: session.seq for session in await runtime.control.list_sessions(ME, limit=1000)}


async def snapshot_pages(runtime: Runtime, session_id: str = "s") -> list[Json]:
    pages = [(await runtime.control.read_session(ME, session_id)).data]
    while before := pages[-1]["before"]:
        pages.append((await runtime.control.read_session(ME, session_id, before)).data)
    return pages


async def sound_records(runtime: Runtime, session_id: str = "s") -> State:
    """The records of a session at rest, once its journal, snapshot and rows are seen to agree."""
    events = await runtime.journal(session_id)
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    _check_moves(events)
    # The fold would hide a step that was applied twice.
    sent = [id for event in events if event["kind"] == "message_sent" for id in event["patch"]["messages"]]
    assert len(sent) == len(set(sent))
    records = fold(events)
    assert fold(await snapshot_pages(runtime, session_id)) == records
    for run_id, record in records["runs"].items():
        state = await runtime.state(run_id)
        assert (state.status, state.delivery, state.version) == tuple(
            map(record.get, ("status", "delivery", "version"))
        )
        assert state.usage.calls == records["usage"][run_id]["calls"]
        waits = [id for id, wait in records["waits"].items() if (wait["run_id"], wait["status"]) == (run_id, "open")]
        assert [wait.id for wait in state.waits] == waits
    return records


def _check_moves(events: list[Json]) -> None:
    """Every move is in the table, and of a session's requests only the first in its queue is dispatched."""
    statuses: dict[str, Status] = {}
    queue: list[str] = []
    tasks = set()
    for event in events:
        for run_id, record in event["patch"].get("runs", {}).items():
            before = statuses.get(run_id)
            after = statuses[run_id] = Status(record.get("status", before))
            if record.get("parent"):
                tasks.add(run_id)
            if event["kind"] == "task_dispatched" and run_id not in tasks:
                assert (before, queue[0]) == (Status.QUEUED, run_id), event
            if after is before:
                continue
            assert after in (TRANSITIONS[before].values() if before else [Status.QUEUED]), (before, event)
            if run_id in tasks:
                continue
            if after in ENDED:
                queue.remove(run_id)
            elif run_id not in queue:
                queue.append(run_id)

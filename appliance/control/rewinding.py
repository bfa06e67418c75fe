"""Rewinding a session: a preview first, and then exactly what it showed."""

import functools
from typing import Any

import attrs
import msgspec
import trio

from appliance.control.folders import Folders
from appliance.domain.actions import ActionStatus, Effect
from appliance.domain.errors import Conflict, ToolError
from appliance.domain.events import State
from appliance.domain.requests import Identity
from appliance.domain.rewinds import Kept, Rewind, RewindPoint
from appliance.storage import rewinds
from appliance.storage.store import Store
from appliance.storage.writes import Point, Write

_NO_FILES = "0"


async def preview(store: Store, folders: Folders, identity: Identity, session_id: str, point: RewindPoint) -> Rewind:
    stretch = await store.read(rewinds.since, identity, session_id, point)
    rewinds.require_idle(stretch.session)
    outline = _outline(stretch, _NO_FILES)
    if not (steps := _steps(stretch.state)):
        return outline
    folder = folders.path(stretch.session)
    with await folders.take_turn(folder):
        plan = await _on_thread(folders.checkpoints(folder).plan_rewind, steps)
    kept = tuple(Kept(file.path, file.reason) for file in plan.unrestorable)
    return Rewind(_outline(stretch, plan.checkpoint).id, outline.runs, plan.restore, plan.delete, kept + outline.kept)


async def rewind(
    store: Store, folders: Folders, identity: Identity, session_id: str, point: RewindPoint, id: str
) -> Rewind:
    """Safe to send again, also after a crash between the files and the journal."""
    stretch = await store.read(rewinds.since, identity, session_id, point)
    if done := stretch.rewinds.get(id):
        return msgspec.convert(done["rewind"], Rewind)
    rewinds.require_idle(stretch.session)
    checkpoint = id.rpartition("-")[2]
    result = _outline(stretch, checkpoint)
    if result.id != id or not checkpoint.isalnum():
        raise Conflict("the session has changed since that preview, or it was for another point; preview again")
    fields: dict[str, Any] = {"files": []}
    folder = folders.path(stretch.session)
    with await folders.take_turn(folder), trio.CancelScope(shield=True):
        if steps := _steps(stretch.state):
            checkpoints = folders.checkpoints(folder)
            restored = await _on_thread(checkpoints.rewind, steps, checkpoint)
            kept = tuple(Kept(file.path, file.reason) for file in restored.unrestorable)
            result = attrs.evolve(result, restore=restored.restored, delete=restored.deleted, kept=kept + result.kept)
            fields = await _on_thread(describe_change, checkpoints, *restored.step)
        change = functools.partial(rewinds.record, stretch=stretch, id=id, fields=fields | {"rewind": result})
        await store.write(Write(Point.REWIND, change, stretch.session.latest_key))
    return result


def describe_change(checkpoints: Any, before: str, after: str) -> dict[str, Any]:
    """The fields of a `changes` record."""
    return {"before": before, "after": after, **msgspec.to_builtins(checkpoints.changes(before, after))}


def _outline(stretch: rewinds.Stretch, checkpoint: str) -> Rewind:
    state = stretch.state
    runs = dict.fromkeys(m["run_id"] for m in state["messages"].values() if m.get("role") == "assistant")
    kept = [
        Kept(f"{call.get('name')} ({id})", reason)
        for id, call in state["tool_calls"].items()
        if (reason := _why_kept(call))
    ]
    first, last = stretch.skipped[-1]
    return Rewind(f"rewind-{first}-{last}-{checkpoint}", tuple(runs), (), (), tuple(kept))


def _why_kept(call: dict[str, Any]) -> str | None:
    if call.get("effect") in (None, Effect.READ):
        return None
    if call.get("git"):
        return "the repository's own history is never rewound"
    if call["effect"] == Effect.WORKSPACE:
        return f"there was no checkpoint: {call['untracked']}" if "untracked" in call else None
    happened = call.get("status") in (ActionStatus.SUCCEEDED, ActionStatus.UNKNOWN) or "exit_code" in call
    return "it acted outside the workspace" if happened else None


def _steps(state: State) -> list[tuple[str, str]]:
    """What the agent, and earlier rewinds, did to the files. Never what changed between their actions."""
    ours = (change for change in state["changes"].values() if "action_id" in change or "rewind" in change)
    return [(change["before"], change["after"]) for change in ours if "before" in change]


async def _on_thread(function: Any, *args: object) -> Any:
    try:
        return await trio.to_thread.run_sync(function, *args)
    except ToolError as error:
        raise Conflict(f"the files cannot be rewound: {error}") from None

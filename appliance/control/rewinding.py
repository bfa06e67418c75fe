"""Rewinding a session: a preview first, and then exactly what it showed."""

import contextlib
import functools
import typing
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import attrs
import msgspec
import trio

from appliance.control.folders import Folders
from appliance.domain.actions import ActionStatus, Effect
from appliance.domain.errors import Conflict, ToolError
from appliance.domain.requests import Identity
from appliance.domain.rewinds import Kept, Rewind, RewindPoint
from appliance.storage import rewinds
from appliance.storage.store import Store
from appliance.storage.writes import Point, Write

if TYPE_CHECKING:
    from appliance.sandbox.checkpoints import Checkpoints, Unrestorable

_NO_FILES = "0"
_UNWATCHED = "It changed during a background job or an interruption, so the change may be someone else's."


async def preview(store: Store, folders: Folders, identity: Identity, session_id: str, point: RewindPoint) -> Rewind:
    stretch = await store.read(rewinds.since, identity, session_id, point)
    rewinds.require_idle(stretch.session)
    if not stretch.steps:
        return _outline(stretch, _NO_FILES)
    folder = folders.path(stretch.session)
    with await folders.take_turn(folder), _refusing_on_failure():
        plan = await trio.to_thread.run_sync(folders.checkpoints(folder).plan_rewind, stretch.steps)
    return _with_files(_outline(stretch, plan.checkpoint), plan.restore, plan.delete, plan.unrestorable)


async def rewind(
    store: Store, folders: Folders, identity: Identity, session_id: str, point: RewindPoint, id: str
) -> Rewind:
    """Safe to send again, also after a crash between the files and the journal."""
    checkpoint = id.rpartition("-")[2]
    with contextlib.ExitStack() as turn:
        # Again once the turn has come, because a run or the same rewind may have had it first.
        for has_turn in (False, True):
            stretch = await store.read(rewinds.since, identity, session_id, point)
            if done := stretch.rewinds.get(id):
                return msgspec.convert(done["rewind"], Rewind)
            rewinds.require_idle(stretch.session)
            if _outline(stretch, checkpoint).id != id or not checkpoint.isalnum():
                raise Conflict("the session has changed since that preview, or it was for another point; preview again")
            if not has_turn:
                turn.enter_context(await folders.take_turn(folders.path(stretch.session)))
        with trio.CancelScope(shield=True), _refusing_on_failure():
            fields = await _restore(folders, stretch, checkpoint)
            change = functools.partial(rewinds.record, stretch=stretch, id=id, fields=fields)
            await store.write(Write(Point.REWIND, change, stretch.session.latest_key))
    return typing.cast(Rewind, fields["rewind"])


async def _restore(folders: Folders, stretch: rewinds.Stretch, checkpoint: str) -> dict[str, Any]:
    """Returns the fields of the rewind's `changes` record."""
    outline = _outline(stretch, checkpoint)
    if not stretch.steps:
        return {"files": [], "rewind": outline}
    checkpoints = folders.checkpoints(folders.path(stretch.session))
    done = await trio.to_thread.run_sync(checkpoints.rewind, stretch.steps, checkpoint)
    change = await trio.to_thread.run_sync(describe_change, checkpoints, *done.step)
    result = _with_files(outline, done.restored, done.deleted, done.unrestorable)
    return change | {"step": tuple(done.step), "rewind": result}


def describe_change(checkpoints: "Checkpoints", before: str, after: str) -> dict[str, Any]:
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
    unwatched = dict.fromkeys(path for change in state["changes"].values() for path in change.get("unwatched", ()))
    kept += [Kept(path, _UNWATCHED) for path in unwatched]
    first, last = stretch.skipped[-1]
    return Rewind(f"rewind-{first}-{last}-{checkpoint}", tuple(runs), (), (), tuple(kept))


def _why_kept(call: dict[str, Any]) -> str | None:
    if call.get("effect") in (None, Effect.READ) or call.get("internal"):
        return None
    if call.get("git"):
        return "the repository's own history is never rewound"
    if call["effect"] == Effect.WORKSPACE:
        if call.get("status") == ActionStatus.UNKNOWN:
            return "it was cut off before its changes were recorded"
        if call.get("arguments", {}).get("background"):
            return "what a background job changes is not rewound"
        return call.get("untracked")
    happened = call.get("status") in (ActionStatus.SUCCEEDED, ActionStatus.UNKNOWN) or "exit_code" in call
    return "it acted outside the workspace" if happened else None


def _with_files(
    outline: Rewind, restore: tuple[str, ...], delete: tuple[str, ...], unrestorable: Sequence["Unrestorable"]
) -> Rewind:
    files = {file.path: Kept(file.path, file.reason) for file in unrestorable}
    kept = (*files.values(), *(each for each in outline.kept if each.what not in files))
    return attrs.evolve(outline, restore=restore, delete=delete, kept=kept)


@contextlib.contextmanager
def _refusing_on_failure() -> Iterator[None]:
    try:
        yield
    except ToolError as error:
        raise Conflict(f"the files cannot be rewound: {error}") from None

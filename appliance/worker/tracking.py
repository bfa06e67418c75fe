"""Checkpoints around an action, so that every change to the workspace is journaled with its diff.

What changed while an action held the folder's turn is its `step`, which a rewind takes back. What changed
at any other time may be a person's work: it is shown, marked `unwatched`, and never rewound.
"""

import contextlib
import functools
from typing import TYPE_CHECKING, Any

import trio

from appliance.control.rewinding import describe_change
from appliance.domain.actions import Action
from appliance.domain.errors import NotFound, ToolError
from appliance.domain.events import Event, Kind
from appliance.storage import products
from appliance.storage.lease import Change
from appliance.worker.active import ActiveRun

if TYPE_CHECKING:
    from appliance.sandbox.checkpoints import Checkpoints

_NAMED_FILES = 50
# The model's reply shares the intent's commit, unless that would keep it waiting this long.
_REPLY_PATIENCE = 0.05
_NO_CHECKPOINT = (ToolError, NotFound, OSError)


class Tracker:
    """Holds the folder's turn from before an action until its changes are known, so that they are its own."""

    def __init__(self, run: ActiveRun, action: Action, path: str | None = None) -> None:
        self._run = run
        self._action = action
        self._turn = run.conversation.turn
        self._folders = run.equipment.setup.folders
        self._folder = self._folders.path(run.lease.session)
        self._job_marks = run.equipment.workshop.job_marks
        self._held = contextlib.ExitStack()
        self._watched = False
        self._before = action.checkpoint
        self._paths = [path] if (path := path or action.path) else None
        self._change: dict[str, Any] = {"files": []}

    async def begin(self) -> dict[str, Any]:
        """Returns fields for the intent."""
        fields: dict[str, Any] = {}
        ready = trio.Event()

        async def prepare() -> None:
            fields.update(await self._prepare())
            ready.set()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(prepare)
            with trio.move_on_after(_REPLY_PATIENCE):
                await ready.wait()
            if not ready.is_set():
                await self._run.lease.flush()
        return fields

    async def finish(self) -> list[Change]:
        """Ends the turn. Returns what goes with the receipt. Without `begin`, it is for an interrupted action."""
        if not self._watched:
            self._held = await self._folders.take_turn(self._folder)
        with self._held:
            try:
                return await self._conclude(self._before) if self._before else []
            except _NO_CHECKPOINT as declined:
                self._before = None
                return [self._note(untracked=str(declined))]

    def close(self) -> None:
        self._held.close()

    def summary(self) -> str:
        if self._before is None:
            return "Which files it changed is not known."
        files = self._change["files"]
        named = ", ".join(f"{file['path']} ({file['status']})" for file in files[:_NAMED_FILES])
        rest = len(files[_NAMED_FILES:]) + self._change.get("unlisted", 0)
        more = f", and {rest} more" if rest else ""
        return f"Changed since it began: {named}{more}." if named else "No file has changed, ignored ones aside."

    async def _prepare(self) -> dict[str, Any]:
        self._held = await self._folders.take_turn(self._folder)
        self._watched = True
        mark = self._job_marks.get(self._run.lease.run.key)
        try:
            self._before = await _take(self._run, None if mark else self._paths)
            self._run.lease.stage(*await _by_jobs(self._run, f"{self._action.id}-before", mark, self._before))
        except _NO_CHECKPOINT as declined:
            self._before = None
            return {"untracked": str(declined)}
        return {"checkpoint": self._before} | ({"path": self._paths[0]} if self._paths else {})

    async def _conclude(self, before: str) -> list[Change]:
        run, row = self._run, self._run.lease.run
        # A teammate's changes could not be told from a job's.
        has_jobs = run.equipment.workshop.jobs.running(row.key) and not row.in_team
        after = await _take(run, self._paths, before)
        is_whole = self._job_marks.pop(row.key, None) or not self._paths
        if has_jobs and is_whole:
            self._job_marks[row.key] = after
        if after == before:
            return []
        self._change = await _describe(run, before, after) | {"action_id": self._action.id}
        if not self._watched:
            # Bringing a deleted file back overwrites nobody's work.
            self._change["unwatched"] = [file["path"] for file in self._change["files"] if file["status"] != "deleted"]
            after = await _take(run, [f["path"] for f in self._change["files"] if f["status"] == "deleted"], before)
        return [self._note(step=(before, after)), *_journaled(self._turn, self._action.id, self._change)]

    def _note(self, **fields: object) -> Event:
        return Event(Kind.TASK_UPDATED, self._turn, {"tool_calls": {self._action.id: fields}})


async def end_jobs(run: ActiveRun) -> None:
    """Before a run is checked, so that nothing of it changes the files afterwards."""
    workshop, key, folders = run.equipment.workshop, run.lease.run.key, run.equipment.setup.folders
    for job in workshop.jobs.running(key):
        await workshop.jobs.stop(key, job)
    if mark := workshop.job_marks.pop(key, None):
        with await folders.take_turn(folders.path(run.lease.session)), contextlib.suppress(*_NO_CHECKPOINT):
            run.lease.stage(*await _by_jobs(run, run.conversation.new_id("jobs"), mark, await _take(run, None)))


async def _by_jobs(run: ActiveRun, id: str, mark: str | None, now: str) -> list[Change]:
    if mark is None or mark == now:
        return []
    change = await _describe(run, mark, now)
    return _journaled(run.conversation.turn, id, change | {"unwatched": [file["path"] for file in change["files"]]})


async def _take(run: ActiveRun, paths: list[str] | None, since: str | None = None) -> str:
    return await trio.to_thread.run_sync(functools.partial(_checkpoints(run).take, paths, since=since))


async def _describe(run: ActiveRun, before: str, after: str) -> dict[str, Any]:
    return await trio.to_thread.run_sync(describe_change, _checkpoints(run), before, after)


def _checkpoints(run: ActiveRun) -> "Checkpoints":
    folders = run.equipment.setup.folders
    return folders.checkpoints(folders.path(run.lease.session))


def _journaled(turn: int, id: str, change: dict[str, Any]) -> list[Change]:
    return [functools.partial(products.add_change, turn=turn, id=id, record=change)] if change["files"] else []

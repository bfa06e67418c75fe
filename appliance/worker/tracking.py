"""Checkpoints around an action, so that every change to the workspace is journaled with its diff."""

import contextlib
import functools
from typing import Any

import trio

from appliance.control.rewinding import describe_change
from appliance.domain.actions import Action
from appliance.domain.errors import NotFound, ToolError
from appliance.storage import products
from appliance.storage.lease import Change
from appliance.worker.active import ActiveRun

_NAMED_FILES = 50


class Tracker:
    """Holds the folder's turn from before an action until its changes are known, so that they are its own."""

    def __init__(self, run: ActiveRun, action: Action, path: str | None = None) -> None:
        self._run = run
        self._action = action
        self._turn = run.conversation.turn
        self._folders = run.equipment.setup.folders
        self._folder = self._folders.path(run.lease.session)
        self._held = contextlib.ExitStack()
        self._before = action.checkpoint
        self._paths = [path] if (path := path or action.path) else None
        self._files: list[dict[str, Any]] = []

    async def begin(self) -> dict[str, Any]:
        """Returns fields for the intent."""
        # The turn may be long in coming.
        await self._run.lease.flush()
        self._held = await self._folders.take_turn(self._folder)
        try:
            self._before = await self._take(None)
        except (ToolError, NotFound, OSError) as declined:
            self._before = None
            return {"untracked": str(declined)}
        # By a background job, or by somebody else: shown, but credited to no action.
        if (last := self._run.last_checkpoint) and not self._run.lease.run.in_team:
            self._run.lease.stage(*await self._changes(f"{self._action.id}-before", last, self._before, {}))
        return {"checkpoint": self._before} | ({"path": self._paths[0]} if self._paths else {})

    async def finish(self) -> list[Change]:
        """Ends the turn. Returns what goes with the receipt."""
        with self._held, contextlib.suppress(ToolError, NotFound, OSError):
            if (before := self._before) is not None:
                after = self._run.last_checkpoint = await self._take(before)
                self._files = []
                return await self._changes(self._action.id, before, after, {"action_id": self._action.id})
        self._before = None
        return []

    def close(self) -> None:
        self._held.close()

    def summary(self) -> str:
        if self._before is None:
            return "Which files it changed is not known."
        named = ", ".join(f"{file['path']} ({file['status']})" for file in self._files[:_NAMED_FILES])
        more = f", and {len(self._files) - _NAMED_FILES} more" if len(self._files) > _NAMED_FILES else ""
        return f"It had changed: {named}{more}." if named else "It had changed no tracked file."

    async def _take(self, since: str | None) -> str:
        take = self._folders.checkpoints(self._folder).take
        return await trio.to_thread.run_sync(functools.partial(take, self._paths, since=since if self._paths else None))

    async def _changes(self, id: str, before: str, after: str, fields: dict[str, Any]) -> list[Change]:
        if before == after:
            return []
        record = await trio.to_thread.run_sync(describe_change, self._folders.checkpoints(self._folder), before, after)
        self._files = record["files"]
        return (
            [functools.partial(products.add_change, turn=self._turn, id=id, record=record | fields)]
            if self._files
            else []
        )

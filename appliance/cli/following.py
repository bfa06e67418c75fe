"""Following a run until it ends, or until it needs something that this command cannot give."""

import time
from collections.abc import Awaitable, Callable
from typing import Any

import attrs
import msgspec
import trio

from appliance.cli.client import Client
from appliance.cli.display import Display
from appliance.cli.text import note
from appliance.domain.errors import NotFound
from appliance.domain.events import SNAPSHOT, State, apply_patch, empty_state, timestamp
from appliance.domain.runs import ENDED, Deferral, RunState, Status
from appliance.domain.waits import Wait, WaitStatus
from appliance.storage.tasks import Signal
from appliance.ui.team import can_work, is_deferred, root_of, task_name

# A run that stays queued this long is worth a word.
_QUEUE_NOTICE_SECONDS = 3.0

# Is given a wait and its task's name, and returns whether the wait is closed now.
Asker = Callable[[Client, Wait, str], Awaitable[bool]]


@attrs.frozen
class Holdup:
    """What keeps a session from going on. It may belong to a run ahead of the one that is followed."""

    run_id: str
    waits: tuple[Wait, ...] = ()
    deferral: Deferral | None = None


def describe_deferral(deferral: Deferral) -> str:
    return f"The model is unavailable, so the run is deferred until {deferral.until}. {deferral.reason}"


class Follower:
    def __init__(self, client: Client, run: RunState, display: Display, ask: Asker | None) -> None:
        self._client = client
        self._run = run
        self._display = display
        self._ask = ask
        self._state: State = empty_state()
        self._changed = Signal()

    async def follow(self) -> Holdup | None:
        """None if the run has ended."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._client.follow, self._run.session_id, self._take)
            await self._until(lambda: bool(self._state["session"]))
            holdup = await self._attend()
            nursery.cancel_scope.cancel()
        return holdup

    def _take(self, frames: list[dict[str, Any]]) -> None:
        for frame in frames:
            if frame["kind"] == SNAPSHOT:
                self._state = frame["state"]
            apply_patch(self._state, frame.get("patch", {}))
            if frame.get("patch", {}).get("session", {}).get(self._run.session_id, {}) is None:
                raise NotFound(f"the session {self._run.session_id!r} has been deleted")
            self._display.show(frame, self._state)
            if "seq" in frame:
                self._changed.set()

    async def _attend(self) -> Holdup | None:
        while self._status() not in ENDED:
            if (holdup := self._holdup()) is None:
                await self._await_news()
            elif not (self._ask and await self._sit_out(holdup, self._ask)):
                # Left for later: what is under way still comes to rest first.
                self._ask = None
                if holdup := self._holdup():
                    return holdup
        return None

    async def _await_news(self) -> None:
        with trio.move_on_after(_QUEUE_NOTICE_SECONDS):
            await self._changed.wait()
            return
        if self._status() == Status.QUEUED and self._active_run() == self._run.id:
            self._display.activity("Still queued: no worker has taken the run yet.")
        await self._changed.wait()

    async def _sit_out(self, holdup: Holdup, ask: Asker) -> bool:
        """False if the person leaves it for later."""
        self._display.end_line()
        if holdup.deferral:
            note(f"{describe_deferral(holdup.deferral)}\nWaiting until then.")
            await self._until(lambda: self._holdup() != holdup or self._status() in ENDED)
            return True
        wait, closed = holdup.waits[0], True

        def is_moot() -> bool:
            return self._status() in ENDED or (now := self._holdup()) is None or wait not in now.waits

        async def put_question() -> None:
            nonlocal closed
            with self._display.screen.held():
                if not (closed := await ask(self._client, wait, task_name(self._state, wait.run_id))):
                    nursery.cancel_scope.cancel()

        self._display.previews[wait.action_id] = wait.preview
        async with trio.open_nursery() as nursery:
            nursery.start_soon(put_question)
            await self._until(is_moot)
            nursery.cancel_scope.cancel()
        return closed

    async def _until(self, reached: Callable[[], bool]) -> None:
        while not reached():
            await self._changed.wait()

    def _status(self) -> Status:
        # A snapshot holds every unfinished run.
        return Status(self._state["runs"].get(self._run.id, {}).get("status", Status.COMPLETED))

    def _active_run(self) -> str | None:
        active: str | None = self._state["session"][self._run.session_id]["active_run"]
        return active

    def _holdup(self) -> Holdup | None:
        """A time that has passed holds nothing up: the runtime is about to act on it.

        A person is asked at once. Without one, the rest of the team first does what it can, since
        leaving would interrupt the tasks that run in this process.
        """
        if (active := self._active_run()) is None:
            return None
        state, now = self._state, timestamp(time.time())
        unfinished = {id: run for id, run in state["runs"].items() if run["status"] not in ENDED}
        team = {id: run for id, run in unfinished.items() if root_of(state, id) == active}
        parked = {id for id, run in team.items() if run["status"] == Status.WAITING}
        waits = (msgspec.convert(wait, Wait) for wait in state["waits"].values() if wait["status"] == WaitStatus.OPEN)
        live = tuple(wait for wait in waits if wait.run_id in parked and not (wait.deadline and wait.deadline <= now))
        if not (live and self._ask) and any(can_work(state, run, now) for run in team.values()):
            return None
        if live:
            return Holdup(active, live)
        deferrals = (msgspec.convert(run["deferred"], Deferral) for run in team.values() if is_deferred(run, now))
        return next((Holdup(active, deferral=deferral) for deferral in deferrals), None)

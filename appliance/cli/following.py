"""Following a run until it ends, or until it needs something that this command cannot give."""

import time
from collections.abc import Callable
from typing import Any

import attrs
import msgspec
import trio

from appliance.cli.asking import ask
from appliance.cli.client import Client
from appliance.cli.display import Display
from appliance.cli.text import note
from appliance.domain.events import SNAPSHOT, State, apply_patch, empty_state, timestamp
from appliance.domain.runs import ENDED, Deferral, RunState, Status
from appliance.domain.waits import Wait, WaitStatus
from appliance.storage.tasks import Signal

# A run that stays queued this long is worth a word.
_QUEUE_NOTICE_SECONDS = 3.0


@attrs.frozen
class Holdup:
    """What keeps a session from going on. It may belong to a run ahead of the one that is followed."""

    run_id: str
    waits: tuple[Wait, ...] = ()
    deferral: Deferral | None = None


def describe_deferral(deferral: Deferral) -> str:
    return f"The model is unavailable, so the run is deferred until {deferral.until}. {deferral.reason}"


class Follower:
    def __init__(self, client: Client, run: RunState, display: Display, *, interactive: bool) -> None:
        self._client = client
        self._run = run
        self._display = display
        self._interactive = interactive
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
            self._display.show(frame, self._state)
            if "seq" in frame:
                self._changed.set()

    async def _attend(self) -> Holdup | None:
        while self._status() not in ENDED:
            if (holdup := self._holdup()) is None:
                await self._await_news()
            elif not (self._interactive and await self._sit_out(holdup)):
                return holdup
        return None

    async def _await_news(self) -> None:
        with trio.move_on_after(_QUEUE_NOTICE_SECONDS):
            await self._changed.wait()
            return
        if self._status() == Status.QUEUED and self._active_run() == self._run.id:
            self._display.activity("Still queued: no worker has taken the run yet.")
        await self._changed.wait()

    async def _sit_out(self, holdup: Holdup) -> bool:
        """False if the person leaves it for later."""
        self._display.end_line()
        if holdup.deferral:
            note(f"{describe_deferral(holdup.deferral)}\nWaiting until then.")
            await self._until(lambda: self._holdup() != holdup or self._status() in ENDED)
            return True
        wait, closed = holdup.waits[0], True

        def is_moot() -> bool:
            return self._status() in ENDED or (now := self._holdup()) is None or wait not in now.waits

        async with trio.open_nursery() as nursery:

            async def put_question() -> None:
                nonlocal closed
                if not (closed := await ask(self._client, wait)):
                    nursery.cancel_scope.cancel()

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
        """A time that has passed holds nothing up: the runtime is about to act on it."""
        if (active := self._active_run()) is None:
            return None
        run, now = self._state["runs"][active], timestamp(time.time())
        if (deferred := run.get("deferred")) and deferred["until"] > now:
            return Holdup(active, deferral=msgspec.convert(deferred, Deferral))
        if run["status"] != Status.WAITING:
            return None
        records = self._state["waits"].values()
        waits = (msgspec.convert(wait, Wait) for wait in records if wait["status"] == WaitStatus.OPEN)
        live = tuple(wait for wait in waits if wait.run_id == active and not (wait.deadline and wait.deadline <= now))
        return Holdup(active, live) if live else None

"""An action with an effect outside the database.

Its tool runs outside the run's own task, so that what it did can still be recorded after a cancel or a
timeout. Only the run's own task commits through the lease, so a Python cell's host calls are passed to it.
"""

import contextlib
import math
from collections.abc import Awaitable, Callable

import trio

from appliance.domain.actions import Action, ActionStatus, Effect, Receipt, unknown_receipt
from appliance.domain.errors import Unavailable
from appliance.domain.events import Event, Kind
from appliance.sandbox import EndCell, HostCall, HostReply
from appliance.storage import answers
from appliance.storage.lease import Change, apply_change
from appliance.storage.transaction import Transaction
from appliance.storage.writes import Point, Write
from appliance.tools.builtin.kernel import python
from appliance.worker import cells
from appliance.worker.active import ActiveRun, Stop
from appliance.worker.gate import Allowed
from appliance.worker.intents import Then, commit_intent, commit_receipt, recorded
from appliance.worker.invocation import invoke, leavings
from appliance.worker.recovery import reconcile
from appliance.worker.tracking import Tracker

HostServer = Callable[[ActiveRun, Action, HostCall], Awaitable[HostReply | Stop]]

_LEASE_WATCH = 0.5


class Detached:
    def __init__(self, run: ActiveRun, allowed: Allowed, serve: HostServer) -> None:
        self._run, self._allowed, self._serve = run, allowed, serve
        self._turn = run.conversation.turn
        # A host call's changes are its cell's, which already has the folder's turn.
        tracked = allowed.conduct.changes_files and not run.cell_running
        self._tracker = Tracker(run, allowed.action, allowed.conduct.path) if tracked else None
        self._stoppable = trio.CancelScope()
        self._to_run, self._from_tool = trio.open_memory_channel[HostCall | None](math.inf)
        self._to_tool, self._from_run = trio.open_memory_channel[HostReply](math.inf)
        self._released = trio.Event()
        self._receipt: Receipt | None = None
        self._changes: list[Change] = []
        self._recorded = self._suspended = False

    async def execute(self, then: Then | None) -> Stop | None:
        run, allowed = self._run, self._allowed
        started = False
        try:
            fields = await self._tracker.begin() if self._tracker else {}
            if not await commit_intent(run, [allowed], **fields):
                return Stop.STALE
            if allowed.desk and allowed.tool is python:
                allowed.desk.host = self._call_host
                await cells.prepare_kernel(run, allowed.action, allowed.desk)
            run.equipment.background.start_soon(self._perform)
            started = True
            stop = await self._attend()
            if stop is Stop.STALE:
                # The run is still ours, so the cell gets a true receipt and does not pass for a crash.
                self._stop_tool()
                await self._from_tool.receive()
                return await self._record(None) or stop
            return stop or await self._record(then)
        finally:
            self._stop_tool()
            self._released.set()
            if self._tracker and not started:
                self._tracker.close()

    async def _attend(self) -> Stop | None:
        """Until the tool returns or times out."""
        run, watched = self._run, self._allowed.desk is not None
        deadline = trio.current_time() + self._allowed.tool.timeout
        while trio.current_time() < deadline:
            with trio.move_on_at(min(deadline, trio.current_time() + _LEASE_WATCH) if watched else deadline) as pause:
                call = await self._from_tool.receive()
            if pause.cancelled_caught:
                if watched and run.equipment.workshop.presence.lapsed:
                    self._stop_tool()
            elif call is None:
                break
            else:
                run.cell_running = True
                reply = await self._serve(run, self._allowed.action, call)
                run.cell_running = False
                if isinstance(reply, Stop):
                    return reply
                self._suspended = isinstance(reply, EndCell)
                self._to_tool.send_nowait(reply)
        return None

    async def _record(self, then: Then | None) -> Stop | None:
        run, allowed, receipt = self._run, self._allowed, self._receipt
        action, tool = allowed.action, allowed.tool
        self._stop_tool()
        if receipt and self._suspended:
            action.status, action.suspended = ActionStatus.RUNNING, receipt.output
            event = Event(Kind.TASK_UPDATED, self._turn, {"tool_calls": {action.id: {"suspended": receipt.output}}})
            await run.lease.commit(Point.RECEIPT, *self._changes, run.progress(event))
        else:
            result = receipt or unknown_receipt(f"It timed out after {tool.timeout:g} s.")
            if result.status is ActionStatus.UNKNOWN and allowed.conduct.effect is Effect.EXTERNAL:
                run.lease.stage(*self._changes)
                return await reconcile(run, action, result, still_running=receipt is None and not tool.is_async)
            await commit_receipt(run, allowed, result, then, self._changes)
        self._recorded = receipt is not None
        return None

    def _stop_tool(self) -> None:
        # A thread cannot be stopped, and may yet bring a receipt.
        if self._allowed.tool.is_async:
            self._stoppable.cancel()

    # In the worker's background

    async def _call_host(self, call: HostCall) -> HostReply:
        self._to_run.send_nowait(call)
        return await self._from_run.receive()

    async def _perform(self) -> None:
        allowed, tracker, receipt = self._allowed, self._tracker, None
        with contextlib.closing(tracker) if tracker else contextlib.nullcontext():
            with self._stoppable:
                receipt = await invoke(self._run, allowed)
            changes = await tracker.finish() if tracker else []
        if receipt is None and tracker and allowed.conduct.effect is Effect.WORKSPACE:
            made = cells.host_calls(allowed.action, self._run.conversation.actions)
            receipt = Receipt(ActionStatus.CANCELLED, f"Interrupted before it finished. {tracker.summary()}{made}")
        self._receipt = receipt or unknown_receipt("It was interrupted.")
        self._changes = [*leavings(allowed, self._turn), *changes]
        self._to_run.send_nowait(None)
        await self._released.wait()
        if not self._recorded and (self._changes or self._receipt.status is not ActionStatus.UNKNOWN):
            await self._record_late(self._receipt)

    async def _record_late(self, receipt: Receipt) -> None:
        lease, action = self._run.lease, self._allowed.action
        receipt, keep = recorded(self._run, self._allowed, receipt)

        def accept(tx: Transaction) -> None:
            row = tx.run(lease.run.key)
            if answers.accept_late_receipt(tx, row, lease.fence, action.id, self._turn, receipt):
                for change in (*keep, *self._changes):
                    apply_change(tx, row, change)

        with contextlib.suppress(Unavailable):
            await lease.store.write(Write(Point.RECEIPT, accept, lease.run.key), math.inf)

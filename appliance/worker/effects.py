"""Executing an allowed action: commit the intent, run the tool, commit the receipt."""

import contextlib
import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import trio

from appliance.domain.actions import ActionStatus, Effect, Receipt, unknown_receipt
from appliance.domain.errors import OutcomeUnknown, ToolError, Unavailable
from appliance.domain.events import Event, Kind, receipt_event
from appliance.domain.logs import log
from appliance.domain.requests import is_id
from appliance.storage import answers, pages
from appliance.storage.committer import ToolTimedOut
from appliance.storage.database import ToolFailed
from appliance.storage.lease import AlreadyCommitted, Change, apply_change
from appliance.storage.transaction import Transaction
from appliance.storage.writes import Point, Write
from appliance.tools.calling import call
from appliance.worker import builtin
from appliance.worker.active import ActiveRun, Stop
from appliance.worker.gate import Allowed, withdraw_request
from appliance.worker.outputs import as_text, describe, within_limit
from appliance.worker.recovery import reconcile

# Given the size of the turn's last result, the changes that can share its commit.
Then = Callable[[str], Sequence[Change]]

# How old an intent may be when its effect starts. Whoever takes over allows for this.
_START_WINDOW = 2.0
_READS_AT_ONCE = 16
_RETRY_PAUSE = 0.05


async def execute(run: ActiveRun, group: list[Allowed], then: Then | None) -> Stop | None:
    """One action, or several reads."""
    allowed = group[0]
    if allowed.tool.effect is Effect.TRANSACTION:
        return await _transact(run, allowed, then)
    if not await _commit_intent(run, group):
        return Stop.STALE
    if len(group) > 1:
        await _read_side_by_side(run, group)
        return None
    if allowed.tool.effect is Effect.READ:
        await _commit_receipt(run, allowed, await _read(run, allowed), then)
        return None
    return await _affect(run, allowed, then)


async def _commit_intent(run: ActiveRun, group: list[Allowed]) -> bool:
    """A fence does not reach outside the database, so an outside effect starts only on a fresh intent."""
    changes = [change for allowed in group for change in withdraw_request(run, allowed.action)]
    window = _START_WINDOW
    while True:
        # The wall clock goes on while the machine sleeps, and the monotonic one is never set back.
        wall, monotonic = time.time(), time.monotonic()
        intents = [_intent(run, allowed, wall + window) for allowed in group]
        first_time = group[0].action.status is ActionStatus.PENDING and window == _START_WINDOW
        if not await run.lease.commit(Point.INTENT, *changes, *intents, unless_stale=first_time):
            return False
        outside = group[0].tool.effect in (Effect.IDEMPOTENT, Effect.EXTERNAL)
        if not outside or max(time.time() - wall, time.monotonic() - monotonic) < window:
            return True
        changes, window = [], window * 2


def _intent(run: ActiveRun, allowed: Allowed, latest_start: float = 0.0) -> Event:
    action, tool = allowed.action, allowed.tool
    record: dict[str, Any] = {"status": ActionStatus.RUNNING, "effect": tool.effect, "permission": allowed.evaluation}
    if tool.effect is Effect.EXTERNAL:
        action.timeout_at = record["timeout_at"] = round(latest_start + tool.timeout, 3)
    return Event(Kind.TOOL_CALL_STARTED, run.conversation.turn, {"tool_calls": {action.id: record}})


def _recorded(run: ActiveRun, allowed: Allowed, receipt: Receipt, then: Then | None) -> tuple[Receipt, list[Change]]:
    receipt, changes = within_limit(allowed.action.id, receipt, run.policy.output_characters)
    changes.append(run.progress(receipt_event(allowed.action.id, run.conversation.turn, receipt)))
    return receipt, [*changes, *then(receipt.output)] if then else changes


async def _commit_receipt(run: ActiveRun, allowed: Allowed, receipt: Receipt, then: Then | None) -> None:
    receipt, changes = _recorded(run, allowed, receipt, then)
    await run.lease.commit(Point.RECEIPT, *changes)
    run.conversation.take_receipt(allowed.action, receipt)


async def _transact(run: ActiveRun, allowed: Allowed, then: Then | None) -> Stop | None:
    action, tool = allowed.action, allowed.tool
    limit = min(tool.timeout, run.lease.store.database.tool_time_limit)
    receipt, started = None, time.monotonic()

    def in_transaction(driver: Any) -> list[Change]:
        nonlocal receipt, started
        started = time.monotonic()
        # A replayed batch calls this again, and the tool may have changed its arguments.
        arguments = allowed.arguments if receipt is None else tool.signature.parse(action.arguments)
        output = as_text(tool.bind(run.context.for_action(action.id, driver), arguments)())
        receipt, changes = _recorded(run, allowed, Receipt(ActionStatus.SUCCEEDED, output, _ms_since(started)), then)
        return changes

    try:
        if not await run.lease.transact([*withdraw_request(run, action), _intent(run, allowed)], in_transaction, limit):
            return Stop.STALE
    except ToolFailed as failure:
        problem = f"{_report(run, allowed, failure.__cause__ or failure)} Nothing was saved."
    except ToolTimedOut:
        problem = f"Timed out after {limit:g} s. Nothing was saved."
    except (Unavailable, AlreadyCommitted):
        await trio.sleep(_RETRY_PAUSE)
        await run.lease.refresh()
        return Stop.STALE
    else:
        assert receipt is not None
        run.conversation.take_receipt(action, receipt)
        return None
    await _commit_receipt(run, allowed, Receipt(ActionStatus.FAILED, problem, _ms_since(started)), then)
    return None


async def _read_side_by_side(run: ActiveRun, group: list[Allowed]) -> None:
    send, finished = trio.open_memory_channel[tuple[Allowed, Receipt]](math.inf)
    slots = trio.CapacityLimiter(_READS_AT_ONCE)

    async def read(allowed: Allowed) -> None:
        async with slots:
            send.send_nowait((allowed, await _read(run, allowed)))

    async with trio.open_nursery() as nursery:
        for allowed in group:
            nursery.start_soon(read, allowed)
        for _ in group:
            await _commit_receipt(run, *await finished.receive(), None)


async def _read(run: ActiveRun, allowed: Allowed) -> Receipt:
    started = time.monotonic()
    with trio.move_on_after(allowed.tool.timeout):
        if allowed.tool is builtin.read_output:
            return await _read_page(run, **allowed.arguments)
        return await _invoke(run, allowed)
    return Receipt(ActionStatus.FAILED, f"Timed out after {allowed.tool.timeout:g} s.", _ms_since(started))


async def _read_page(run: ActiveRun, id: str, page: int) -> Receipt:
    text, count = None, 0
    if all(map(is_id, id.rsplit(".", 2))):
        text, count = await run.lease.store.read(pages.read, run.lease.session.key, id, page)
    if text is not None:
        return Receipt(ActionStatus.SUCCEEDED, text, 0)
    return Receipt(ActionStatus.FAILED, f"It has pages 1 to {count}." if count else "No cut result has this id.", 0)


async def _affect(run: ActiveRun, allowed: Allowed, then: Then | None) -> Stop | None:
    """The tool runs outside the run's own task, so that its receipt can outlive a cancel or a timeout."""
    action, tool = allowed.action, allowed.tool
    receipt: Receipt | None = None
    recorded = False
    stoppable, returned, released = trio.CancelScope(), trio.Event(), trio.Event()
    fence, turn, key = run.lease.fence, run.conversation.turn, run.lease.run.key

    async def perform() -> None:
        nonlocal receipt
        with stoppable:
            receipt = await _invoke(run, allowed)
        returned.set()
        await released.wait()
        if receipt and not recorded and receipt.status is not ActionStatus.UNKNOWN:
            late, keep = within_limit(action.id, receipt, run.policy.output_characters)

            def accept(tx: Transaction) -> None:
                if answers.accept_late_receipt(tx, tx.run(key), fence, action.id, turn, late):
                    for change in keep:
                        apply_change(tx, tx.run(key), change)

            with contextlib.suppress(Unavailable):
                await run.lease.store.write(Write(Point.RECEIPT, accept, key), math.inf)

    run.equipment.background.start_soon(perform)
    try:
        with trio.move_on_after(tool.timeout):
            await returned.wait()
        if receipt is None and tool.is_async:
            stoppable.cancel()
        result = receipt or unknown_receipt(f"It timed out after {tool.timeout:g} s.")
        if result.status is ActionStatus.UNKNOWN and tool.effect is Effect.EXTERNAL:
            return await reconcile(run, action, result, still_running=receipt is None and not tool.is_async)
        await _commit_receipt(run, allowed, result, then)
        recorded = result is receipt
        return None
    finally:
        if tool.is_async:
            stoppable.cancel()
        released.set()


async def _invoke(run: ActiveRun, allowed: Allowed) -> Receipt:
    tool = allowed.tool
    function = tool.bind(run.context.for_action(allowed.action.id), allowed.arguments)
    started = time.monotonic()
    try:
        output = as_text(await call(function, on_asyncio=tool.on_asyncio))
    except Exception as error:
        problem = _report(run, allowed, error)
        if tool.effect is not Effect.READ and _leaves_doubt(error):
            return unknown_receipt(f"It raised {problem}")
        return Receipt(ActionStatus.FAILED, problem, _ms_since(started))
    return Receipt(ActionStatus.SUCCEEDED, output, _ms_since(started))


def _leaves_doubt(error: BaseException) -> bool:
    """Whether the request may have got through. HTTP clients' read timeouts share only their name."""
    return isinstance(error, OutcomeUnknown | TimeoutError | trio.TooSlowError) or type(error).__name__ == "ReadTimeout"


def _report(run: ActiveRun, allowed: Allowed, error: BaseException) -> str:
    if not isinstance(error, ToolError | OutcomeUnknown):
        log.warning("a tool raised", tool=allowed.tool.name, run=run.lease.run.id, exc_info=error)
    return describe(error)


def _ms_since(started: float) -> int:
    return round((time.monotonic() - started) * 1000)

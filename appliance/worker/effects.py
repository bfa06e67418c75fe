"""Executing an allowed action, by its effect: commit the intent, run the tool, commit the receipt."""

import math
import time
from typing import Any

import trio

from appliance.domain.actions import ActionStatus, Effect, Receipt
from appliance.domain.errors import Unavailable
from appliance.domain.requests import is_id
from appliance.storage import pages
from appliance.storage.committer import ToolTimedOut
from appliance.storage.database import ToolFailed
from appliance.storage.lease import AlreadyCommitted, Change
from appliance.worker import builtin
from appliance.worker.active import ActiveRun, Stop
from appliance.worker.detached import Detached, HostServer
from appliance.worker.gate import Allowed
from appliance.worker.intents import Then, commit_intent, commit_receipt, intent, with_receipt
from appliance.worker.invocation import invoke, leavings, ms_since, report, success

_READS_AT_ONCE = 16
_RETRY_PAUSE = 0.05


async def execute(run: ActiveRun, group: list[Allowed], then: Then | None, serve: HostServer) -> Stop | None:
    """One action, or several reads."""
    allowed = group[0]
    if allowed.conduct.effect is Effect.TRANSACTION:
        return await _transact(run, allowed, then)
    if allowed.conduct.effect is not Effect.READ:
        return await Detached(run, allowed, serve).execute(then)
    if not await commit_intent(run, group):
        return Stop.STALE
    if len(group) == 1:
        await _commit_read(run, allowed, await _read(run, allowed), then)
    else:
        await _read_side_by_side(run, group)
    return None


async def _transact(run: ActiveRun, allowed: Allowed, then: Then | None) -> Stop | None:
    action, tool = allowed.action, allowed.tool
    limit = min(tool.timeout, run.lease.store.database.tool_time_limit)
    receipt, started, called = None, time.monotonic(), False

    def in_transaction(driver: Any) -> list[Change]:
        nonlocal receipt, started, called
        # A replayed batch calls this again, and the tool may have changed its arguments.
        arguments = tool.signature.parse(action.arguments) if called else allowed.arguments
        started, called = time.monotonic(), True
        value = tool.bind(run.context.for_action(action.id, driver), arguments)()
        receipt, changes = with_receipt(run, allowed, success(value, started), then)
        return changes

    try:
        if not await run.lease.transact(intent(run, allowed), in_transaction, limit):
            return Stop.STALE
    except ToolFailed as failure:
        problem = f"{report(run, allowed, failure.__cause__ or failure).rstrip('. ')}. Nothing was saved."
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
    await commit_receipt(run, allowed, Receipt(ActionStatus.FAILED, problem, ms_since(started)), then)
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
            await _commit_read(run, *await finished.receive(), None)


async def _commit_read(run: ActiveRun, allowed: Allowed, receipt: Receipt, then: Then | None) -> None:
    await commit_receipt(run, allowed, receipt, then, leavings(allowed, run.conversation.turn))


async def _read(run: ActiveRun, allowed: Allowed) -> Receipt:
    started = time.monotonic()
    with trio.move_on_after(allowed.tool.timeout):
        if allowed.tool is builtin.read_output:
            return await _read_page(run, **allowed.arguments)
        return await invoke(run, allowed)
    return Receipt(ActionStatus.FAILED, f"Timed out after {allowed.tool.timeout:g} s.", ms_since(started))


async def _read_page(run: ActiveRun, id: str, page: int) -> Receipt:
    text, count = None, 0
    if all(map(is_id, id.rsplit(".", 2))):
        text, count = await run.lease.store.read(pages.read, run.lease.session.key, id, page)
    if text is not None:
        return Receipt(ActionStatus.SUCCEEDED, text, 0)
    return Receipt(ActionStatus.FAILED, f"It has pages 1 to {count}." if count else "No cut result has this id.", 0)

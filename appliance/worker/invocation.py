"""Calling a tool, and turning whatever comes of it into a receipt."""

import functools
import time

import trio

from appliance.domain.actions import ActionStatus, Effect, Receipt, unknown_receipt
from appliance.domain.errors import ApplianceError, OutcomeUnknown, ToolError
from appliance.domain.events import Event, Kind
from appliance.domain.logs import log
from appliance.domain.messages import StoredFile
from appliance.storage import products
from appliance.storage.feed import Draft
from appliance.storage.lease import Change
from appliance.tools.calling import call
from appliance.worker.active import ActiveRun
from appliance.worker.gate import Allowed
from appliance.worker.outputs import as_text, describe


async def invoke(run: ActiveRun, allowed: Allowed) -> Receipt:
    tool, action, desk = allowed.tool, allowed.action, allowed.desk
    function = tool.bind(run.context.for_action(action.id, desk=desk), allowed.arguments)
    started = time.monotonic()
    try:
        if desk is None:
            value = await call(function, on_asyncio=tool.on_asyncio)
        else:
            with Draft(run.lease.store.feed, run.lease.run, action.id) as draft:
                desk.show = draft.add
                value = await call(function)
        return success(value, started, tuple(desk.images) if desk else ())
    except Exception as error:
        problem = report(run, allowed, error)
        if allowed.conduct.effect is not Effect.READ and _leaves_doubt(error):
            return unknown_receipt(f"It raised {problem.rstrip('. ')}.")
        return Receipt(ActionStatus.FAILED, problem, ms_since(started))


def success(value: object, started: float, images: tuple[StoredFile, ...] = ()) -> Receipt:
    is_json = not (value is None or isinstance(value, str | bytes))
    return Receipt(ActionStatus.SUCCEEDED, as_text(value), ms_since(started), images, is_json)


def leavings(allowed: Allowed, turn: int) -> list[Change]:
    """What a built-in tool left on its desk for the journal."""
    if (desk := allowed.desk) is None:
        return []
    changes: list[Change] = [functools.partial(products.add_artifact, turn=turn, artifact=a) for a in desk.artifacts]
    if desk.facts:
        kind = Kind.GIT_OPERATION if "git" in desk.facts else Kind.TASK_UPDATED
        changes.append(Event(kind, turn, {"tool_calls": {allowed.action.id: desk.facts}}))
    return changes


def report(run: ActiveRun, allowed: Allowed, error: BaseException) -> str:
    if allowed.desk and isinstance(error, ApplianceError):
        return str(error)
    if not isinstance(error, ToolError | OutcomeUnknown):
        log.warning("a tool raised", tool=allowed.tool.name, run=run.lease.run.id, exc_info=error)
    return describe(error)


def ms_since(started: float) -> int:
    return round((time.monotonic() - started) * 1000)


def _leaves_doubt(error: BaseException) -> bool:
    """Whether the request may have got through. HTTP clients' read timeouts share only their name."""
    return isinstance(error, OutcomeUnknown | TimeoutError | trio.TooSlowError) or type(error).__name__ == "ReadTimeout"

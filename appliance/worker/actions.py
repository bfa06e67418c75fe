"""Carrying out a turn's calls, in order, from wherever the journal says they stand.

Each ends with exactly one truthful result, whatever happened.
"""

import functools
from collections.abc import Awaitable

from appliance.domain.actions import Action, ActionStatus, Effect, Receipt, unknown_receipt
from appliance.domain.budgets import time_shortfall
from appliance.domain.waits import WaitKind, wait_about
from appliance.storage.lease import Change
from appliance.worker import builtin, cells, effects, gate, memory, teamwork
from appliance.worker.active import ActiveRun, Stop
from appliance.worker.gate import Allowed, Gated, Refused
from appliance.worker.intents import Then
from appliance.worker.recovery import reconcile
from appliance.worker.tracking import Tracker

_REVISED = Receipt(ActionStatus.CANCELLED, "Not run: the user revised the request first.")
_AFTER_QUESTION = Receipt(
    ActionStatus.CANCELLED,
    "Not run: it was proposed before your question was answered. Call it again if it still applies.",
)
_ANSWERED_IN_TURN = (builtin.ask, *builtin.TEAMWORK, *builtin.MEMORY)
_CELL_INTERRUPTED = Receipt(ActionStatus.CANCELLED, "Not run: its cell was interrupted.")
_INTERRUPTED = unknown_receipt("The worker stopped while this was running.")


async def carry_out(run: ActiveRun, then: Then | None = None) -> Stop | None:
    if run.kit.has_memory and (stop := await memory.record_proposals(run)):
        return stop
    while actions := run.conversation.open_actions():
        action = actions[0]
        if (wait := run.conversation.open_wait(action)) and wait.kind is not WaitKind.APPROVAL:
            stop = await run.park(wait, [])
        elif action.status is ActionStatus.RUNNING:
            stop = await _recover(run, action)
        else:
            stop = await _begin(run, action, actions[1:], then)
        if stop:
            return stop
    return None


async def _begin(run: ActiveRun, action: Action, later: list[Action], then: Then | None) -> Stop | None:
    verdict = _outdated(run, action) or await _evaluate(run, action)
    if isinstance(verdict, Refused):
        return _close(run, action, verdict)
    if isinstance(verdict, Gated):
        return await _await_approvals(run, verdict, later)
    if verdict.tool is builtin.ask:
        return await _ask(run, verdict)
    if shortfall := time_shortfall(run.budget, run.lease.seconds):
        return await run.park_for_budget(shortfall)
    reads = await _following_reads(run, later) if later and _is_plain_read(verdict) else []
    return await _execute(run, [verdict, *reads], None if later else then)


async def _recover(run: ActiveRun, action: Action) -> Stop | None:
    """An intent without a receipt."""
    turn = run.conversation.actions
    if action.suspended is not None:
        return _close(run, action, Refused(cells.receipt_after_wait(action, turn)))
    if action.effect is Effect.EXTERNAL:
        if action.checkpoint:
            run.lease.stage(*await Tracker(run, action).finish())
        return await reconcile(run, action, _INTERRUPTED)
    if action.effect is Effect.IDEMPOTENT:
        verdict = await _evaluate(run, action)
        if isinstance(verdict, Allowed) and verdict.conduct.effect is Effect.IDEMPOTENT:
            return await _execute(run, [verdict], None)
        # It may have happened, and it cannot be repeated safely any more.
        return _close(run, action, Refused(_INTERRUPTED))
    if action.effect is Effect.WORKSPACE and not action.check:
        tracker = Tracker(run, action)
        run.lease.stage(*await tracker.finish())
        told = f"Interrupted: the worker stopped while this was running, and it was not run again. {tracker.summary()}"
        return _close(run, action, Refused(Receipt(ActionStatus.FAILED, told + cells.host_calls(action, turn))))
    # An interrupted read or transaction left nothing behind.
    action.status = ActionStatus.PENDING
    return None


def _evaluate(run: ActiveRun, action: Action) -> Awaitable[Allowed | Refused | Gated]:
    is_memory = run.kit.has_memory and run.kit.tools.get(action.name) in builtin.MEMORY
    return memory.evaluate(run, action) if is_memory else gate.evaluate(run, action)


async def _execute(run: ActiveRun, group: list[Allowed], then: Then | None) -> Stop | None:
    if group[0].tool in builtin.TEAMWORK:
        return await teamwork.execute(run, group[0])
    if run.kit.has_memory and group[0].tool in builtin.MEMORY:
        return await memory.execute(run, group[0])
    return await effects.execute(run, group, then, _serve_host_call)


async def _try_without_waiting(run: ActiveRun, action: Action) -> Stop | None:
    if run.kit.has_memory and (stop := await memory.record_proposals(run)):
        return stop
    verdict = await _evaluate(run, action)
    if isinstance(verdict, Refused):
        return _close(run, action, verdict)
    if isinstance(verdict, Gated) or verdict.tool is builtin.ask or time_shortfall(run.budget, run.lease.seconds):
        return None
    return await _execute(run, [verdict], None)


_serve_host_call = functools.partial(cells.serve, _try_without_waiting)


def _outdated(run: ActiveRun, action: Action) -> Refused | None:
    conversation = run.conversation
    if conversation.unread and conversation.revised:
        return Refused(_REVISED)
    if action.cell and not any(
        other.id == action.cell and other.suspended is not None for other in conversation.actions
    ):
        return Refused(_CELL_INTERRUPTED)
    # This action is the first that is open, so a closed question of its turn came before it.
    asked = {wait.action_id for wait in conversation.waits if wait.kind is WaitKind.INPUT}
    if asked and any(other.id in asked for other in conversation.actions if other is not action):
        return Refused(_AFTER_QUESTION)
    return None


def _close(run: ActiveRun, action: Action, refusal: Refused) -> Stop | None:
    """Give an action its result without running it."""
    run.lease.stage(*gate.withdraw_request(run, action))
    run.lease.stage(run.progress(run.conversation.close(action, refusal.receipt, refusal.evaluation)))
    return None


async def _await_approvals(run: ActiveRun, first: Gated, later: list[Action]) -> Stop:
    """Ask for all of the turn's approvals at once, so that the person is needed once."""
    gated = [first]
    for action in later:
        verdict = await _evaluate(run, action) if action.status is ActionStatus.PENDING else None
        if isinstance(verdict, Gated):
            gated.append(verdict)
        elif isinstance(verdict, Allowed) and verdict.tool is builtin.ask:
            break
    changes: list[Change] = [change for verdict in gated for change in verdict.changes]
    return await run.park(first.wait, [verdict.wait for verdict in gated if verdict.is_new], *changes)


async def _ask(run: ActiveRun, allowed: Allowed) -> Stop:
    row = run.lease.run
    question, choices = allowed.arguments["question"], tuple(allowed.arguments["choices"] or ())
    wait = wait_about(allowed.action, WaitKind.INPUT, row.id, row.session_id, question, choices=choices)
    return await run.park(wait, [wait], *gate.withdraw_request(run, allowed.action))


async def _following_reads(run: ActiveRun, later: list[Action]) -> list[Allowed]:
    reads = []
    for action in later:
        if (
            (tool := run.kit.tools.get(action.name)) is None
            or not tool.can_read
            or action.effect not in (None, Effect.READ)
        ):
            break
        verdict = await _evaluate(run, action)
        if not (isinstance(verdict, Allowed) and _is_plain_read(verdict)):
            break
        reads.append(verdict)
    return reads


def _is_plain_read(allowed: Allowed) -> bool:
    return allowed.conduct.effect is Effect.READ and allowed.tool not in _ANSWERED_IN_TURN

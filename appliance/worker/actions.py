"""Carrying out a turn's calls, in order, from wherever the journal says they stand.

Each ends with exactly one truthful result, whatever happened.
"""

from appliance.domain.actions import Action, ActionStatus, Effect, Receipt, unknown_receipt
from appliance.domain.budgets import time_shortfall
from appliance.domain.waits import WaitKind, wait_about
from appliance.storage.lease import Change
from appliance.worker import builtin, effects, gate
from appliance.worker.active import ActiveRun, Stop
from appliance.worker.gate import Allowed, Gated, Refused
from appliance.worker.recovery import reconcile

_REVISED = Receipt(ActionStatus.CANCELLED, "Not run: the user revised the request first.")
_AFTER_QUESTION = Receipt(
    ActionStatus.CANCELLED,
    "Not run: it was proposed before your question was answered. Call it again if it still applies.",
)
_INTERRUPTED = unknown_receipt("The worker stopped while this was running.")


async def carry_out(run: ActiveRun, then: effects.Then | None = None) -> Stop | None:
    while actions := run.conversation.open_actions():
        if stop := await _advance(run, actions, then):
            return stop
    return None


async def _advance(run: ActiveRun, actions: list[Action], then: effects.Then | None) -> Stop | None:
    """Take the first open action one step on."""
    action, conversation = actions[0], run.conversation
    if (wait := conversation.open_wait(action)) and wait.kind is not WaitKind.APPROVAL:
        return await run.park(wait, [])
    begun = action.status is ActionStatus.RUNNING
    if begun and action.effect is Effect.EXTERNAL:
        return await reconcile(run, action, _INTERRUPTED)
    if begun and action.effect is Effect.IDEMPOTENT:
        verdict = await gate.evaluate(run, action)
        if isinstance(verdict, Allowed) and verdict.tool.effect is Effect.IDEMPOTENT:
            return await effects.execute(run, [verdict], None)
        # It may have happened, and it cannot be repeated safely any more.
        return _refuse(run, action, Refused(_INTERRUPTED))
    # An interrupted read or transaction left nothing behind.
    action.status = ActionStatus.PENDING
    if outdated := _outdated(run, action):
        return _refuse(run, action, Refused(outdated))
    verdict = await gate.evaluate(run, action)
    if isinstance(verdict, Refused):
        return _refuse(run, action, verdict)
    if isinstance(verdict, Gated):
        return await _await_approvals(run, verdict, actions[1:])
    if verdict.tool is builtin.ask:
        return await _ask(run, verdict)
    if shortfall := time_shortfall(run.budget, run.lease.seconds):
        return await run.park_for_budget(shortfall)
    group = [verdict, *await _following_reads(run, actions[1:])] if verdict.tool.effect is Effect.READ else [verdict]
    return await effects.execute(run, group, then if len(actions) == 1 else None)


def _outdated(run: ActiveRun, action: Action) -> Receipt | None:
    conversation = run.conversation
    if conversation.unread:
        return _REVISED
    # This action is the first that is open, so a closed question of its turn came before it.
    asked = {wait.action_id for wait in conversation.waits if wait.kind is WaitKind.INPUT}
    if asked and any(other.id in asked for other in conversation.actions if other is not action):
        return _AFTER_QUESTION
    return None


def _refuse(run: ActiveRun, action: Action, refusal: Refused) -> Stop | None:
    run.lease.stage(*gate.withdraw_request(run, action))
    run.lease.stage(run.progress(run.conversation.close(action, refusal.receipt, refusal.evaluation)))
    return None


async def _await_approvals(run: ActiveRun, first: Gated, later: list[Action]) -> Stop:
    """Ask for all of the turn's approvals at once, so that the person is needed once."""
    gated = [first]
    for action in later:
        verdict = await gate.evaluate(run, action)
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
        tool = run.toolbox.tools.get(action.name)
        if tool is None or tool.effect is not Effect.READ or tool is builtin.ask:
            break
        if not isinstance(verdict := await gate.evaluate(run, action), Allowed):
            break
        reads.append(verdict)
    return reads

"""The runtime's own checks of a run that says it is done: against the world, never the model's word."""

import functools
from collections.abc import Iterable
from typing import Any

import attrs

from appliance.domain.actions import Action, ActionStatus, Effect
from appliance.domain.codec import digest
from appliance.domain.events import Event, Kind, State
from appliance.domain.messages import ToolCall
from appliance.domain.outcomes import Check, Obligation, Outcome, judge
from appliance.domain.runs import Status
from appliance.domain.waits import WaitKind, WaitStatus
from appliance.storage import journal, states
from appliance.storage.database import Connection
from appliance.storage.rows import RunRow
from appliance.tools.builtin.commands import shell
from appliance.tools.builtin.declaring import LONGEST_COMMAND
from appliance.worker import actions, gate, tracking, workspace
from appliance.worker.active import ActiveRun, Stop
from appliance.worker.outputs import as_text, cut

_EVIDENCE_CHARACTERS = 4000


async def check_outcome(run: ActiveRun, answer: Any, gaps: list[str]) -> Outcome | Stop:
    obligations = run.request.obligations or ()
    row = run.lease.run
    product_checks = () if row.parent else run.policy.checks
    if not (row.has_effects or row.leads or obligations or product_checks):
        return judge((), gaps)
    await tracking.end_jobs(run)
    commands = await _run_commands(run, [obligation.command for obligation in obligations if obligation.command])
    if isinstance(commands, Stop):
        return commands
    await run.lease.flush()
    whole_team = any(obligation.action for obligation in obligations)
    tasks, state = await run.lease.store.read(_read_record, row, whole_team)
    everyones = [action for action in journal.actions_in(state).values() if not action.check]
    own = [action for action in everyones if state["tool_calls"][action.id]["run_id"] == row.id]

    asked = [await _meet(run, obligation, commands, everyones, state) for obligation in obligations]
    for hook in product_checks:
        name = getattr(hook, "__name__", "a product's check")
        asked.append(await _ask(run, name, functools.partial(hook, run.context, answer)))
    checks = [*asked, *await _verify_actions(run, own), *await workspace.check_files(run, state, own)]
    checks += await workspace.check_attached(run)
    gaps += [action.gap for action in own if action.status is ActionStatus.UNKNOWN]
    expired = (wait for wait in state["waits"].values() if wait["status"] == WaitStatus.EXPIRED)
    gaps += [f"`{w['tool']}` was not run: its approval expired." for w in expired if w["kind"] == WaitKind.APPROVAL]
    for task in tasks:
        if task.status is Status.COMPLETED and task.result:
            checks += [
                attrs.evolve(check, name=f"{task.task_id}: {check.name}") for check in task.result.outcome.checks
            ]
            gaps += [gap for gap in task.result.outcome.gaps if not (asked and gap.startswith(_UNVERIFIED))]
        elif task.status is not Status.CANCELLED:
            gaps.append(f"Task `{task.task_id}` {'failed' if task.result else 'was blocked, and never started'}.")
        elif task.result:
            gaps += task.result.outcome.gaps
    if not asked:
        gaps += [f"{_UNVERIFIED} `{name}` did: it has no `verify`." for name in _unverified(run, own)]
    return judge(checks, gaps)


_UNVERIFIED = "Nothing checked what"


def _read_record(connection: Connection, run: RunRow, whole_team: bool) -> tuple[list[RunRow], State]:
    connection.begin()
    members = states.members(connection, [run.key] if run.leads else [])
    state = journal.state_of(connection, [run.key, *(member.key for member in members if whole_team)])
    return [task for task in members if task.parent == run.key and not task.review_id], state


async def _run_commands(run: ActiveRun, commands: list[str]) -> dict[str, Action] | Stop:
    """As actions in a turn of their own, which the model is not shown. So they are sandboxed and durable."""
    conversation = run.conversation
    # A product's own tool of that name need not fail when its command does.
    if not commands or run.kit.tools.get(shell.name) is not shell:
        return {}
    if not (conversation.actions and conversation.actions[0].check):
        arguments = {"timeout": min(run.policy.check_seconds, LONGEST_COMMAND)}
        calls = tuple(ToolCall(shell.name, {"command": command, **arguments}) for command in commands)
        patch = conversation.add_calls(calls, check=True)
        run.lease.stage(run.progress(Event(Kind.TASK_UPDATED, conversation.turn, patch)))
    return await actions.carry_out(run) or dict(zip(commands, conversation.actions, strict=True))


async def _meet(
    run: ActiveRun, obligation: Obligation, commands: dict[str, Action], done: list[Action], state: State
) -> Check:
    if obligation.artifact:
        return await workspace.deliver(run, obligation.artifact)
    if obligation.command:
        name = f"command {obligation.command}"
        if (action := commands.get(obligation.command)) is None:
            return Check(None, "It was not run: this run does not have the built-in `shell`.", name)
        # Without an exit code it was refused, or its sandbox did not start: no repair by the model would help.
        ran = "exit_code" in state["tool_calls"][action.id] and action.status is not ActionStatus.CANCELLED
        passed = action.status is ActionStatus.SUCCEEDED if ran else None
        return Check(passed, cut(action.output, _EVIDENCE_CHARACTERS), name)
    calls = [
        action.id for action in done if action.name == obligation.action and action.status is ActionStatus.SUCCEEDED
    ]
    evidence = f"Succeeded as {', '.join(calls[:10])}." if calls else f"No call to `{obligation.action}` has succeeded."
    return Check(bool(calls), evidence, f"action {obligation.action}")


async def _verify_actions(run: ActiveRun, own: list[Action]) -> list[Check]:
    # Of identical calls, only the last has to stand.
    latest = {digest(a.name, a.arguments): a for a in own if a.status is ActionStatus.SUCCEEDED and a.verifiable}
    checks = []
    for action in latest.values():
        name = f"{action.name} ({action.id})"
        parsed = gate.parse(run, action)
        if isinstance(parsed, gate.Refused) or (verify := parsed[0].verify) is None:
            checks.append(Check(None, "The tool has changed since it was called.", name))
        else:
            hook = verify(run.context.for_action(action.id), {"result": action.output} | parsed[1])
            checks.append(await _ask(run, name, hook, on_asyncio=parsed[0].on_asyncio))
    return checks


async def _ask(run: ActiveRun, name: str, hook: Any, *, on_asyncio: bool = False) -> Check:
    try:
        said = await gate.run_hook(run, "verify", hook, on_asyncio=on_asyncio, seconds=run.policy.check_seconds)
    except gate.HookFailed as failure:
        return Check(False if failure.deliberate else None, str(failure), name)
    check = said if isinstance(said, Check) else Check(said)
    name = as_text(check.name or name)
    if not isinstance(check.passed, bool | None):
        return Check(None, f"Its verdict is a {type(check.passed).__name__}, and not True, False or None.", name)
    evidence = as_text(check.evidence or f"It returned {check.passed}.")
    return Check(check.passed, cut(evidence, _EVIDENCE_CHARACTERS), name)


def _unverified(run: ActiveRun, own: list[Action]) -> Iterable[str]:
    """A transaction's receipt is its own proof, and built-in tools bring their own checks."""
    outside = (Effect.EXTERNAL, Effect.IDEMPOTENT)
    done = (
        a
        for a in own
        if a.status is ActionStatus.SUCCEEDED and a.effect in outside and not (a.verifiable or a.confirmed)
    )
    return dict.fromkeys(action.name for action in done if not run.equipment.is_built_in(action.name))

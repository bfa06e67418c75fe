"""A run's dealings with its team. Each call's effect and its receipt are one commit."""

import functools
from collections.abc import Callable
from typing import Any

from appliance.domain.actions import ActionStatus, Effect, Receipt
from appliance.domain.errors import ToolError
from appliance.domain.events import Event, Kind, receipt_event
from appliance.domain.requests import Permission
from appliance.domain.teams import REVIEWER, Task, in_order, scopes_of
from appliance.storage import journal, mail, states, teams
from appliance.storage.database import Connection
from appliance.storage.rows import RunRow
from appliance.storage.teams import Assignment
from appliance.storage.transaction import Transaction
from appliance.storage.writes import Point
from appliance.worker import builtin
from appliance.worker.active import ActiveRun, Stop
from appliance.worker.gate import Allowed, withdraw_request
from appliance.worker.outputs import cut

Operation = Callable[[Transaction, RunRow], str]

_DIFF_CHARACTERS = 100_000


async def execute(run: ActiveRun, allowed: Allowed) -> Stop | None:
    action, turn = allowed.action, run.conversation.turn
    receipt = None

    def act(tx: Transaction, row: RunRow) -> None:
        nonlocal receipt
        intent = {"status": ActionStatus.RUNNING, "effect": Effect.TRANSACTION, "permission": allowed.evaluation}
        tx.emit(row, Event(Kind.TOOL_CALL_STARTED, turn, {"tool_calls": {action.id: intent}}))
        try:
            receipt = Receipt(ActionStatus.SUCCEEDED, _operation(run, allowed)(tx, row), 0)
        except ToolError as error:
            receipt = Receipt(ActionStatus.FAILED, f"Nothing was done. {error}", 0)
        tx.emit(row, receipt_event(action.id, turn, receipt))

    if not await run.lease.commit(Point.TEAM, *withdraw_request(run, action), run.progress(act), unless_stale=True):
        return Stop.STALE
    assert receipt is not None
    run.conversation.take_receipt(action, receipt)
    return None


async def request_review(run: ActiveRun, turn: int, summary: str) -> Stop:
    await run.lease.flush()
    diff = await run.lease.store.read(_diff_of, run.lease.run)
    brief = (
        f"Review this task.\n\nIts brief:\n{run.request.text}\n\nIts author's account:\n{summary}\n\n"
        f"What it changed:\n{cut(diff, _DIFF_CHARACTERS) or 'No files.'}"
    )
    # No task of the model's can have an id with a dot.
    task = Task(f"review.{turn}", f"Review of {run.lease.run.title}", brief, REVIEWER)
    review = functools.partial(teams.request_review, assignment=_assign(run, task), turn=turn)
    return await run.await_team(review)


def _operation(run: ActiveRun, allowed: Allowed) -> Operation:
    arguments = allowed.arguments
    if allowed.tool is builtin.delegate:
        tasks = in_order(arguments["tasks"], run.equipment.setup.roster.role_names)
        return functools.partial(teams.delegate, assignments=[_assign(run, task) for task in tasks], budget=run.budget)
    if allowed.tool is builtin.task:
        return functools.partial(teams.manage, **arguments)
    if allowed.tool is builtin.message:
        return functools.partial(mail.send, **arguments)
    suggestions = arguments["suggestions"]
    text = suggestions if isinstance(suggestions, str) else "\n".join(suggestions)
    return functools.partial(
        teams.give_verdict, verdict=arguments["verdict"], evidence=arguments["evidence"], suggestions=text
    )


def _assign(run: ActiveRun, task: Task) -> Assignment:
    role = run.equipment.setup.roster.role(task.role)
    permission = min(run.permission, role.permission or Permission.AUTO, key=lambda mode: mode.width)
    shared = {name: getattr(run.request, name) for name in ("agent_id", "metadata", "wait_timeout")}
    inherited: dict[str, Any] = {name: value for name, value in shared.items() if value is not None}
    return Assignment(task, permission, scopes_of(task, run.lease.run.scopes), inherited)


def _diff_of(connection: Connection, task: RunRow) -> str:
    runs = [task.key, *(member.key for member in states.members(connection, [task.key]))]
    changes = journal.state_of(connection, runs)["changes"].values()
    return "\n".join(file["diff"] for change in changes if change.get("action_id") for file in change["files"])

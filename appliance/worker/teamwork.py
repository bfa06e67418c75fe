"""A run's dealings with its team. Each call's effect and its receipt are one commit."""

import functools
from collections.abc import Callable
from typing import Any

from appliance.domain.actions import ActionStatus, Effect, Receipt
from appliance.domain.errors import ToolError
from appliance.domain.events import Event, Kind, receipt_event
from appliance.domain.requests import Permission
from appliance.domain.runs import Status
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
        # It writes to the journal and nowhere else, so a rewind leaves nothing of it behind.
        intent["internal"] = True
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


async def await_tasks(run: ActiveRun) -> Stop:
    """Results that came during the leader's last turn wait with it, or a busy team would never let it rest."""
    lease = run.lease
    await lease.commit(Point.PARK, teams.await_team, unless_stale=True)
    return Stop.STALE if lease.run.status is Status.RUNNING and lease.run.fence == lease.fence else Stop.RELEASED


async def request_review(run: ActiveRun, turn: int, summary: str) -> Stop:
    await run.lease.flush()
    amendments, diff = await run.lease.store.read(_read_for_review, run.lease.run)
    parts = {
        "Its brief": run.request.text,
        "What its leader or the user added later": amendments,
        "Its author's account": summary,
        "What it changed": cut(diff, _DIFF_CHARACTERS) or "No files.",
    }
    brief = "\n\n".join(["Review this task.", *(f"{label}:\n{text}" for label, text in parts.items() if text)])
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
    evidence, suggestions = (_as_text(arguments[name]) for name in ("evidence", "suggestions"))
    return functools.partial(
        teams.give_verdict, verdict=arguments["verdict"], evidence=evidence, suggestions=suggestions
    )


def _as_text(lines: str | list[str]) -> str:
    return lines if isinstance(lines, str) else "\n".join(lines)


def _assign(run: ActiveRun, task: Task) -> Assignment:
    role = run.equipment.setup.roster.role(task.role)
    permission = min(run.permission, role.permission or Permission.AUTO, key=lambda mode: mode.width)
    shared = {name: getattr(run.request, name) for name in ("agent_id", "metadata", "wait_timeout")}
    inherited: dict[str, Any] = {name: value for name, value in shared.items() if value is not None}
    return Assignment(task, permission, scopes_of(task, run.lease.run.scopes), inherited)


def _read_for_review(connection: Connection, task: RunRow) -> tuple[str, str]:
    """The amendments to a task's brief, and the diff that it and its own tasks made."""
    members = states.members(connection, [task.key] if task.leads else [])
    state = journal.state_of(connection, [task.key, *(member.key for member in members)])
    leader = state["runs"][task.id]["parent"]
    own = (message for message in state["messages"].values() if message["run_id"] == task.id)
    amendments = [message["text"] for message in own if "version" in message or message.get("from") == leader]
    files = [file for change in state["changes"].values() if change.get("action_id") for file in change["files"]]
    return "\n\n".join(amendments), "\n".join(file["diff"] or f"{file['path']}: {file['status']}" for file in files)

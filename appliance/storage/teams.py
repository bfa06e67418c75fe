"""What a leader does to its team. Each operation shares a commit with its action's receipt.

They raise ToolError, before any write, for what the model can fix.
"""

from collections.abc import Sequence
from typing import Any, Literal

import attrs

from appliance.domain.budgets import Budget
from appliance.domain.errors import ToolError
from appliance.domain.events import Event, Kind
from appliance.domain.requests import Permission
from appliance.domain.runs import ENDED, Move, Status
from appliance.domain.teams import MAX_DEPTH, MAX_TASKS, Review, Task, Verdict, task_id_in, task_run_id
from appliance.storage import endings, graph, intake, ledger, mail
from appliance.storage.moves import move, refresh_session, show_activity
from appliance.storage.rows import RunRow, new_key
from appliance.storage.transaction import Transaction


@attrs.frozen
class Assignment:
    """A task with what it inherits, as its leader's worker worked it out."""

    task: Task
    permission: Permission
    scopes: tuple[str, ...] | None
    # Fields of the leader's request that the task shares.
    inherited: dict[str, Any]


def delegate(tx: Transaction, leader: RunRow, assignments: Sequence[Assignment], budget: Budget) -> str:
    """`assignments` are in dependency order."""
    root = tx.root_of(leader)
    if len(leader.roles) >= MAX_DEPTH:
        raise ToolError(f"Teams nest at most {MAX_DEPTH} deep, so do this work yourself.")
    if root.team_size + len(assignments) > MAX_TASKS:
        raise ToolError(f"A request may have {MAX_TASKS} tasks in all, and it already has {root.team_size}.")
    new = dict.fromkeys(assignment.task.id for assignment in assignments)
    wanted = {id for assignment in assignments for id in assignment.task.after} - new.keys()
    tasks = mail.find_tasks(tx, leader.id, leader.tenant, [*new, *wanted])
    if taken := [f"`{id}`" for id in new if id in tasks]:
        raise ToolError(f"These ids are taken: {', '.join(taken)}. Choose others.")
    for id in sorted(wanted):
        if id not in tasks or tasks[id].parent != leader.key:
            raise ToolError(f"`after` names `{id}`, and you have no such task.")
        if tasks[id].status in (Status.FAILED, Status.CANCELLED):
            raise ToolError(f"`after` names `{id}`, which is {tasks[id].status}. Retry it first, or leave it out.")
        if cause := tasks[id].blocked_by:
            raise ToolError(f"`after` names `{id}`, which is blocked because `{task_id_in(cause)}` did not succeed.")
    if leader is root:
        root.limits = budget
    for assignment in assignments:
        after = [tasks[id] for id in dict.fromkeys(assignment.task.after)]
        tasks[assignment.task.id] = _create(tx, leader, assignment, after)
    show_activity(tx, leader, leader.turn, "acting")
    advice = "End your turn to wait for them: their results will reach you as messages."
    return f"Created the tasks {', '.join(new)}. {advice}"


def manage(tx: Transaction, leader: RunRow, id: str, action: Literal["retry", "cancel"], advice: str) -> str:
    task = mail.find_tasks(tx, leader.id, leader.tenant, [id]).get(id)
    if task is None or task.parent != leader.key or task.review_id:
        raise ToolError(f"You have no task `{id[:60]}`.")
    if action == "cancel":
        if task.status in ENDED:
            raise ToolError(f"Task `{id}` is already {task.status}.")
        endings.cancel(tx, task, tell=False)
        assert task.result is not None
        return " ".join([f"Cancelled `{id}`. Tasks that depend on it will not start.", *task.result.outcome.gaps])
    if task.status is not Status.FAILED:
        raise ToolError(f"Only a failed task can be retried, and `{id}` is {task.status}.")
    endings.retry(tx, task)
    if advice.strip():
        mail.deliver(tx, leader, task, advice)
    return f"Task `{id}` goes on from where it stopped."


def await_team(tx: Transaction, leader: RunRow) -> None:
    """The internal wait: it holds no worker, and needs no person. With news to act on, the leader goes on."""
    if not leader.released_tasks or mail.calls_for_a_turn(tx, leader):
        return
    ledger.withdraw(tx, leader)
    leader.strikes = 0
    move(tx, leader, Move.PARK)


def request_review(tx: Transaction, task: RunRow, assignment: Assignment, turn: int) -> None:
    id = f"{task.id}.review-{turn}"
    reviewer = _create(tx, task, assignment, [])
    reviewer.review_id = id
    record = {"run_id": task.id, **attrs.asdict(Review(turn, reviewer.id))}
    tx.emit(task, Event(Kind.REVIEW_REQUESTED, 0, {"reviews": {id: record}}))
    root = tx.root_of(task)
    root.reviews_under_way += 1
    refresh_session(tx, root)


def give_verdict(tx: Transaction, reviewer: RunRow, verdict: Verdict, evidence: str, suggestions: str) -> str:
    if not evidence.strip():
        raise ToolError("A verdict needs evidence: say what you looked at, and what you found.")
    if reviewer.verdict:
        raise ToolError("You have already given your verdict.")
    reviewer.verdict = verdict
    if reviewer.review_id and reviewer.parent:
        record = {"verdict": verdict, "evidence": evidence, "suggestions": suggestions}
        tx.emit(tx.run(reviewer.parent), Event(Kind.REVIEW_COMPLETED, 0, {"reviews": {reviewer.review_id: record}}))
    return f"Verdict: {verdict}. {evidence} {suggestions}".strip()


def _create(tx: Transaction, leader: RunRow, assignment: Assignment, after: list[RunRow]) -> RunRow:
    task, root = assignment.task, tx.root_of(leader)
    writes = task.write is not None and assignment.permission is not Permission.READ
    run = RunRow(
        new_key(),
        leader.session,
        leader.tenant,
        leader.principal,
        task_run_id(leader.id, task.id),
        leader.session_id,
        "",
        leader.operator,
        agent_id=leader.agent_id,
        strategy=leader.strategy,
        position=tx.session_of(leader).seq,
        parent=leader.key,
        root=root.key,
        task_id=task.id,
        title=task.title[:200],
        roles=(*leader.roles, task.role),
        scopes=assignment.scopes,
        exclusive=(assignment.scopes or ()) if writes else (),
        reviewed=task.review,
        after=tuple(dependency.key for dependency in after),
        unmet=sum(dependency.status is not Status.COMPLETED for dependency in after),
    )
    root.team_size += 1
    leader.leads = True
    tx.touch(root)
    tx.touch(leader)
    for dependency in after:
        dependency.dependents += (run.key,)
        tx.touch(dependency)
    record = {
        **assignment.inherited,
        "permission": assignment.permission,
        "parent": leader.id,
        "task_id": task.id,
        "title": run.title,
        "role": task.role,
        "after": [dependency.id for dependency in after],
        "write": assignment.scopes,
        "review": task.review,
    }
    intake.record_creation(tx, run, record, task.brief)
    if not run.unmet:
        graph.release(tx, run)
    return run

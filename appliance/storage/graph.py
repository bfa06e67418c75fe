"""The task graph: a task becomes ready, with no model call, in the commit that ends its last dependency.

A leader counts its tasks that are `released`: ready, running, waiting, or held back only by another's
write scope. When none is left, whatever remains is blocked by a failure, and the leader is woken.
"""

from appliance.domain.events import Event, Kind
from appliance.domain.runs import Status
from appliance.domain.teams import Verdict, overlap
from appliance.storage import mail
from appliance.storage.moves import make_ready, refresh_session
from appliance.storage.rows import RunRow
from appliance.storage.transaction import Transaction

_SUMMARY_CHARACTERS = 8000


def release(tx: Transaction, task: RunRow) -> None:
    """A task's dependencies are met."""
    leader = _leader_of(tx, task)
    task.released = True
    leader.released_tasks += 1
    if task.after and not task.retries:
        results = "\n\n".join(result_receipt(tx.run(key)) for key in task.after)
        note = {"run_id": task.id, "role": "system", "text": f"The tasks that yours builds on:\n\n{results}"}
        tx.emit(task, Event(Kind.MESSAGE_SENT, 0, {"messages": {f"{task.id}.after": note}}))
    if not _start(tx, leader, task):
        leader.held_back += ((task.key, task.exclusive),)
        _show_blocked(tx, task, "another task is writing in its scope")


def after_end(tx: Transaction, task: RunRow, *, tell: bool = True) -> None:
    """Carry a task's end to those that depend on it, and to its leader."""
    leader = _leader_of(tx, task)
    receipt = {"summary": task.result and task.result.answer, "files": task.files, "artifacts": task.artifacts}
    tx.emit(task, Event(Kind.AGENT_RESULT, 0, {"runs": {task.id: {"result": receipt}}}))
    if task.released:
        task.released = False
        leader.released_tasks -= 1
        _free_scopes(tx, leader, task)
    succeeded = task.status is Status.COMPLETED
    blocked = [] if succeeded else _unfinished(tx, task.dependents)
    for dependent in blocked:
        _show_blocked(tx, dependent, f"task `{task.task_id}` {_ending(task)}")
    for dependent in _unfinished(tx, task.dependents) if succeeded else ():
        dependent.unmet -= 1
        tx.touch(dependent)
        if not dependent.unmet:
            release(tx, dependent)
    if task.review_id:
        _end_review(tx, leader, task, wake=tell)
    elif tell:
        text = result_receipt(task)
        if blocked:
            ids = ", ".join(f"`{dependent.task_id}`" for dependent in blocked)
            text += f"\nThis blocks {ids}. With `task` you can retry a failed task, or cancel those that it blocks."
        mail.post(tx, leader, task.id, text, wake=not (succeeded and leader.released_tasks))


def result_receipt(task: RunRow) -> str:
    assert task.result is not None
    result, outcome = task.result, task.result.outcome
    summary = str(result.answer or "")
    if len(summary) > _SUMMARY_CHARACTERS:
        summary = f"{summary[:_SUMMARY_CHARACTERS]} […]"
    parts = {
        "Error": result.error and result.error.message,
        "Summary": summary,
        "Files changed": ", ".join(task.files),
        "Artifacts": ", ".join(artifact.path for artifact in task.artifacts),
        "Checks": outcome.checks and f"{outcome.verification} ({len(outcome.checks)})",
        "Gaps": " ".join(outcome.gaps),
    }
    lines = [f"{label}: {text}" for label, text in parts.items() if text]
    return "\n".join([f"Task `{task.task_id}` ({task.title}) {_ending(task)}.", *lines])


def _start(tx: Transaction, leader: RunRow, task: RunRow) -> bool:
    if task.exclusive:
        if _in_use(leader, task.exclusive):
            return False
        leader.scopes_in_use += ((task.key, task.exclusive),)
    make_ready(tx, task)
    return True


def _free_scopes(tx: Transaction, leader: RunRow, task: RunRow) -> None:
    if task.exclusive:
        leader.scopes_in_use = tuple(entry for entry in leader.scopes_in_use if entry[0] != task.key)
        waiting = [entry for entry in leader.held_back if entry[0] != task.key]
        # Only the scopes are read, so a long line of tasks for one folder loads one row at a time.
        leader.held_back = tuple(
            (key, scopes) for key, scopes in waiting if _in_use(leader, scopes) or not _start(tx, leader, tx.run(key))
        )


def _in_use(leader: RunRow, scopes: tuple[str, ...]) -> bool:
    return overlap((scope for _, used in leader.scopes_in_use for scope in used), scopes)


def _end_review(tx: Transaction, task: RunRow, reviewer: RunRow, *, wake: bool) -> None:
    assert reviewer.review_id is not None
    assert reviewer.result is not None
    if reviewer.verdict is None:
        cause = reviewer.result.error.message if reviewer.result.error else f"It {_ending(reviewer)}."
        record = {"verdict": Verdict.BLOCKED, "evidence": f"The reviewer gave no verdict. {cause}"}
        tx.emit(task, Event(Kind.REVIEW_COMPLETED, 0, {"reviews": {reviewer.review_id: record}}))
    root = tx.root_of(task)
    root.reviews_under_way -= 1
    tx.touch(root)
    refresh_session(tx, root)
    mail.notify(tx, task, wake=wake)


def _show_blocked(tx: Transaction, task: RunRow, reason: str) -> None:
    task.blocked_because = reason
    tx.touch(task)
    tx.emit(task, Event(Kind.TASK_BLOCKED, 0, {"runs": {task.id: {"blocked": reason}}}))


def _unfinished(tx: Transaction, keys: tuple[int, ...]) -> list[RunRow]:
    if missing := [key for key in keys if key not in tx.runs]:
        tx.lock_runs(missing)
    return [run for run in map(tx.run, keys) if run.status is Status.QUEUED]


def _leader_of(tx: Transaction, task: RunRow) -> RunRow:
    assert task.parent is not None
    leader = tx.run(task.parent)
    tx.touch(leader)
    tx.touch(task)
    return leader


def _ending(task: RunRow) -> str:
    return "was cancelled" if task.status is Status.CANCELLED else str(task.status)

"""Messages within a team. Each is read once, at its recipient's next turn."""

from appliance.domain.errors import ToolError
from appliance.domain.events import Event, Kind
from appliance.domain.runs import ENDED, Move
from appliance.domain.teams import LEADER, is_task_id, task_run_id
from appliance.storage.journal import turn_state
from appliance.storage.moves import move
from appliance.storage.rows import RunRow, name_of
from appliance.storage.transaction import Transaction


def post(tx: Transaction, recipient: RunRow, sender: str, text: str, *, wake: bool) -> None:
    notify(tx, recipient, wake=wake)
    message = {"run_id": recipient.id, "role": "user", "text": text, "from": sender, "wakes": wake}
    tx.emit(recipient, Event(Kind.MESSAGE_SENT, 0, {"messages": {f"{recipient.id}.m{recipient.mail}": message}}))


def notify(tx: Transaction, run: RunRow, *, wake: bool) -> None:
    """Something in the run's journal is for it to read before it takes another turn, parks or ends."""
    run.mail += 1
    tx.touch(run)
    if wake:
        wake_if_awaiting_team(tx, run)


def wake_if_awaiting_team(tx: Transaction, run: RunRow) -> None:
    if run.awaits_team:
        move(tx, run, Move.RESUME)


def calls_for_a_turn(tx: Transaction, run: RunRow) -> bool:
    """Whether any of its unread mail would have woken it."""
    messages = turn_state(tx, run, 0)["messages"].values() if run.mail else ()
    return any(message.get("wakes") and not message.get("read") for message in messages)


def send(tx: Transaction, run: RunRow, to: str, text: str) -> str:
    if not text.strip():
        raise ToolError("The text is empty.")
    recipient = _resolve(tx, run, to)
    if recipient.status in ENDED:
        raise ToolError(f"`{to}` is {recipient.status}, and reads no more messages.")
    deliver(tx, run, recipient, text)
    return "Sent. It will be read at the recipient's next turn."


def deliver(tx: Transaction, run: RunRow, recipient: RunRow, text: str) -> None:
    sender = "your leader" if recipient.parent == run.key else f"task `{run.task_id}`"
    post(tx, recipient, run.id, f"Message from {sender}:\n{text}", wake=True)


def find_tasks(tx: Transaction, leader_id: str, tenant: str, task_ids: list[str]) -> dict[str, RunRow]:
    """The runs that have these tasks' ids, whoever they belong to."""
    names = {id: name_of(tenant, task_run_id(leader_id, id)) for id in task_ids if is_task_id(id)}
    tx.look_up(list(names.values()), [])
    return {id: run for id, name in names.items() if (run := tx.run_named(name))}


def _resolve(tx: Transaction, run: RunRow, to: str) -> RunRow:
    if to == LEADER and run.parent:
        return tx.run(run.parent)
    for leader in [run, *([tx.run(run.parent)] if run.parent else [])]:
        task = find_tasks(tx, leader.id, run.tenant, [to]).get(to)
        if task and task.parent == leader.key and task is not run:
            return task
    raise ToolError(f"There is no `{to[:60]}` to write to. Use a task's id{', or `leader`' if run.parent else ''}.")

"""Host calls: a Python cell calling the run's tools, each as an action of its own with a sub-index."""

import contextlib
from collections.abc import Awaitable, Callable

import msgspec

from appliance.domain.actions import OPEN, Action, ActionStatus, Receipt
from appliance.domain.events import Event, Kind
from appliance.domain.messages import Message, ToolCall
from appliance.sandbox import EndCell, HostCall, HostError, HostReply, HostValue
from appliance.storage import pages
from appliance.tools.builtin.kernel import python
from appliance.tools.desk import Desk
from appliance.worker.active import ActiveRun, Stop
from appliance.worker.outputs import cut

MAX_HOST_CALLS = 1000

# Takes an action one step on, unless that would have to wait.
Attempt = Callable[[ActiveRun, Action], Awaitable[Stop | None]]


async def prepare_kernel(run: ActiveRun, cell: Action, desk: Desk) -> None:
    session, previous = run.lease.session, _previous_cell(run.conversation.messages)
    # A summary may speak of variables too.
    desk.used_python = bool(previous or (run.lease.run if run.lease.run.parent else session).history_from)
    await run.equipment.workshop.align_kernel(desk.kernel_owner, previous, cell.id, session.rewound)


def _previous_cell(messages: list[Message]) -> str | None:
    ran = set()
    for message in reversed(messages):
        if message.call_id and message.text and not (message.failed and message.text.startswith("Not run")):
            ran.add(message.call_id)
        for call in reversed(message.calls):
            if call.name == python.name and call.id in ran:
                return call.id
    return None


async def serve(attempt: Attempt, run: ActiveRun, cell: Action, call: HostCall) -> HostReply | Stop:
    tool = run.kit.tools.get(call.name)
    names = tool.signature.names if tool else []
    if tool is python:
        return HostError("A cell cannot run another cell.")
    if call.index >= MAX_HOST_CALLS:
        return HostError(f"A cell may make {MAX_HOST_CALLS} host calls.")
    if tool and (len(call.args) > len(names) or call.kwargs.keys() & names[: len(call.args)]):
        return HostError(f"`{call.name}` takes: {', '.join(names)}.")
    proposed = ToolCall(call.name, dict(zip(names, call.args, strict=False)) | call.kwargs)
    id, record = run.conversation.add_call(f"{cell.id}-{call.index}", proposed, {"cell": cell.id})
    run.lease.stage(Event(Kind.TASK_UPDATED, run.conversation.turn, {"tool_calls": {id: record}}))
    action = run.conversation.actions[-1]
    if stop := await attempt(run, action):
        return stop
    if action.status in OPEN:
        return EndCell()
    if action.status is not ActionStatus.SUCCEEDED:
        return HostError(action.output)
    output = await whole_output(run, action)
    # A value that JSON cannot hold was recorded as text.
    with contextlib.suppress(msgspec.DecodeError):
        return HostValue(msgspec.json.decode(output) if action.is_json else output)
    return HostValue(output)


async def whole_output(run: ActiveRun, action: Action) -> str:
    """Code, unlike a model, can take a result that was cut for length."""
    if len(action.output) <= run.policy.output_characters:
        return action.output
    return await run.lease.store.read(pages.read_all, run.lease.session.key, action.id) or action.output


def receipt_after_wait(cell: Action, actions: list[Action]) -> Receipt:
    """For a cell that ended at a host call, once that call has its result."""
    made = [action for action in actions if action.cell == cell.id]
    last = made[-1]
    how = "succeeded, so do not repeat it" if last.status is ActionStatus.SUCCEEDED else "did not succeed"
    text = (
        f"{cell.suspended}\n[The cell ended at its host call number {len(made)}, host.{last.name}, which had to wait."
        f" No code after it ran, and its result was not assigned. That call has since been settled, and {how}:]\n"
    )
    return Receipt(last.status, text.lstrip("\n") + last.output)


def host_calls(cell: Action, actions: list[Action]) -> str:
    """For an interrupted cell, so that the model repeats none of them."""
    made = [f"host.{action.name}: {action.status}" for action in actions if action.cell == cell.id]
    return f" Its host calls were: {cut(', '.join(made), 4000)}." if made else ""

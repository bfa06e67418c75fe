"""Host calls: a Python cell calling the run's tools, each as an action of its own with a sub-index."""

from collections.abc import Awaitable, Callable

import msgspec

from appliance.domain.actions import OPEN, Action, ActionStatus, Receipt
from appliance.domain.events import Event, Kind
from appliance.domain.messages import ToolCall
from appliance.sandbox import EndCell, HostCall, HostError, HostReply, HostValue
from appliance.storage import pages
from appliance.tools.builtin.kernel import python
from appliance.worker.active import ActiveRun, Stop
from appliance.worker.outputs import cut

MAX_HOST_CALLS = 1000

# Takes an action one step on, unless that would have to wait.
Attempt = Callable[[ActiveRun, Action], Awaitable[Stop | None]]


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
    return HostValue(msgspec.json.decode(output) if action.is_json else output)


async def whole_output(run: ActiveRun, action: Action) -> str:
    """Code, unlike a model, can take a result that was cut for length."""
    if len(action.output) <= run.policy.output_characters:
        return action.output
    return await run.lease.store.read(pages.read_all, run.lease.session.key, action.id) or action.output


def receipt_after_wait(cell: Action, actions: list[Action]) -> Receipt:
    """For a cell that ended at a host call, once that call has its result."""
    last = [action for action in actions if action.cell == cell.id][-1]
    text = (
        f"{cell.suspended}\n[The cell ended at host.{last.name}, which had to wait. Nothing after it ran."
        f" That call is over, and {'succeeded' if last.status is ActionStatus.SUCCEEDED else 'did not succeed'}:]\n"
    )
    return Receipt(last.status, text + last.output)


def host_calls(cell: Action, actions: list[Action]) -> str:
    """For an interrupted cell, so that the model repeats none of them."""
    made = [f"host.{action.name}: {action.status}" for action in actions if action.cell == cell.id]
    return f" Its host calls were: {cut(', '.join(made), 4000)}." if made else ""

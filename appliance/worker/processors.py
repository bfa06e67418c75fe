"""Processors: native handlers that take a kind of request in place of the agent loop.

A processor is run again from its start whenever its run resumes, and the calls that it has already made
return their receipts. So it must make the same calls in the same order, and do nothing else that matters.
"""

import functools
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
import trio

from appliance.domain.actions import Action, ActionStatus
from appliance.domain.codec import digest, to_json
from appliance.domain.errors import ToolError
from appliance.domain.events import Event, Kind
from appliance.domain.logs import log
from appliance.domain.messages import ToolCall
from appliance.domain.runs import Result
from appliance.domain.schemas import parse_answer
from appliance.models.model import Reply
from appliance.tools import calling
from appliance.tools.context import RunContext
from appliance.tools.definition import Tool
from appliance.worker import actions, workspace
from appliance.worker.active import ActiveRun, Stop
from appliance.worker.cells import whole_output
from appliance.worker.checks import check_outcome
from appliance.worker.outputs import as_text, describe

Processor = Callable[["ProcessorContext"], Awaitable[Any]]


class ProcessorContext:
    def __init__(self, run: ActiveRun, scope: trio.CancelScope) -> None:
        self._run = run
        self._scope = scope
        self._turn = 0
        self._calling = False
        self._failure: ToolError | None = None
        self._interruption: Stop | Exception | None = None
        self.request: RunContext = run.context
        self.text = run.context.text
        self.metadata = run.context.metadata
        self.identity = run.context.identity

    async def call(self, tool: Tool | str, /, **arguments: Any) -> str:
        """Call a tool as an agent would, through authorization, approval and a receipt.

        Returns its output, and raises ToolError if it did not succeed.
        """
        await trio.lowlevel.checkpoint()
        if self._calling:
            await self._interrupt(RuntimeError("a processor makes its calls one at a time, so they can be replayed"))
        self._calling = True
        try:
            call = ToolCall(tool if isinstance(tool, str) else tool.name, msgspec.json.decode(to_json(arguments)))
            action = await self._perform(call)
        finally:
            self._calling = False
        if action.status is not ActionStatus.SUCCEEDED:
            self._failure = ToolError(action.output)
            raise self._failure
        return await whole_output(self._run, action)

    async def _perform(self, call: ToolCall) -> Action:
        run, conversation = self._run, self._run.conversation
        self._turn += 1
        if self._turn > conversation.turn:
            patch = conversation.add_calls((call,))
            run.lease.stage(run.progress(Event(Kind.TASK_UPDATED, conversation.turn, patch)))
        current = self._turn == conversation.turn
        action = (
            conversation.actions[0] if current else conversation.earlier_actions[f"{run.lease.run.id}.{self._turn}.0"]
        )
        stop: Stop | Exception | None = None
        try:
            if not action.forgotten and digest(action.name, action.arguments) != digest(call.name, call.arguments):
                cause = f"Call {self._turn} was `{action.name}` before the run resumed, and now differs."
                stop = await run.fail("processor_changed", cause)
            elif current:
                if action.fatal:
                    action.status, action.fatal = ActionStatus.PENDING, False
                    run.lease.stage(_mark(action, status=action.status, fatal=False))
                if (stop := await actions.carry_out(run)) is None:
                    await run.lease.flush()
        except trio.Cancelled:
            self._interruption = self._interruption or RuntimeError(
                "a processor cannot cancel a call; give the tool a timeout instead"
            )
            self._scope.cancel()
            raise
        except Exception as error:
            stop = error
        if stop is not None:
            await self._interrupt(stop)
        return action

    async def _interrupt(self, cause: Stop | Exception) -> None:
        """Suspension cancels the handler's scope, which no `except` in it can undo."""
        self._interruption = self._interruption or cause
        self._scope.cancel()
        await trio.sleep_forever()


def _mark(action: Action, **fields: object) -> Event:
    return Event(Kind.TASK_UPDATED, action.turn, {"tool_calls": {action.id: fields}})


async def process(run: ActiveRun, processor: Processor) -> Stop:
    conversation = run.conversation
    if conversation.unread:
        await workspace.read_unread(run)
    failure = answer = None
    with trio.CancelScope() as scope:
        context = ProcessorContext(run, scope)
        try:
            answer = msgspec.json.decode(to_json(await calling.call(functools.partial(processor, context))))
            if (schema := run.request.output_schema) is not None:
                parse_answer(to_json(answer), schema)
        except Exception as error:
            failure = error
    if isinstance(context._interruption, Exception):
        raise context._interruption
    if context._interruption is not None:
        return context._interruption
    if failure is not None:
        if not isinstance(failure, ToolError):
            log.warning("a processor raised", run=run.lease.run.id, exc_info=failure)
        if failure is context._failure and (last := conversation.actions[0]).status is ActionStatus.FAILED:
            run.lease.stage(_mark(last, fatal=True))
        return await run.fail("processor_failed", describe(failure))
    outcome = await check_outcome(run, answer, [])
    if isinstance(outcome, Stop):
        return outcome
    patch = conversation.add_reply(Reply(as_text(answer)), {})
    return await run.complete(Result(outcome, answer), run.progress(Event(Kind.MESSAGE_SENT, conversation.turn, patch)))

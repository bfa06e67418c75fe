"""The agent loop: act on the open calls, read new messages, ask the model, record its reply."""

import functools
from collections.abc import Sequence

from appliance.domain.actions import ActionStatus
from appliance.domain.codec import to_json
from appliance.domain.errors import InvalidRequest
from appliance.domain.events import Kind
from appliance.domain.messages import Message
from appliance.domain.runs import Goal, Outcome, Result
from appliance.domain.schemas import parse_answer
from appliance.models.model import Failure, Model, ModelError, Reply
from appliance.storage.lease import Change
from appliance.worker import actions, compaction, gate
from appliance.worker.active import ActiveRun, Stop
from appliance.worker.attempts import BYTES_PER_TOKEN, Answered, Attempts, Question, Size
from appliance.worker.conversation import size_of
from appliance.worker.outputs import as_text

DEFAULT_INSTRUCTIONS = """\
You are a careful assistant. Do what the user asks, using your tools where they help. \
Report only what the tools' results show, and say plainly what you could not do."""
MAX_CALLS_PER_TURN = 256
# Replies in a row that may be sent back for being cut off or for missing the schema.
_REPAIRS = 2


class AgentLoop:
    def __init__(self, run: ActiveRun) -> None:
        self._run = run
        self._conversation = run.conversation
        self._attempts = Attempts(run)
        instructions = run.terms.agent.instructions or DEFAULT_INSTRUCTIONS
        self._conversation.messages[0] = Message("system", instructions)
        self._fixed_size = size_of(instructions) + run.toolbox.size
        # A count from the journal was made with the instructions and tools of its day.
        self._counted_elsewhere = self._conversation.counted
        self._room = compaction.room_for_prompt(self._attempts.models[0])
        self._repairs = 0
        self._failing: tuple[object, int] = None, 0

    async def run(self) -> Stop:
        while True:
            stop = await self._act() or await self._read_messages() or await self._reply()
            if stop:
                return stop

    async def _act(self) -> Stop | None:
        if not self._conversation.open_actions():
            return None
        if stop := await actions.carry_out(self._run, self._reserve_ahead):
            return stop
        turn = self._conversation.actions
        failed = not any(action.status is ActionStatus.SUCCEEDED for action in turn)
        shape = [(action.name, action.arguments, action.output) for action in turn] if failed else None
        self._failing = shape, self._failing[1] + 1 if shape == self._failing[0] else 1
        if failed and self._failing[1] >= self._run.policy.repeated_failures:
            cause = f"The model made the same failing call to `{turn[0].name}` {self._failing[1]} times in a row"
            return await self._run.fail("repeated_failure", f"{cause}: {turn[0].output[:500]}")
        return None

    async def _read_messages(self) -> Stop | None:
        run, conversation = self._run, self._conversation
        if not conversation.started:
            if provider := run.equipment.setup.context_provider:
                try:
                    context = await gate.run_hook(run, "context_provider", functools.partial(provider, run.context))
                except gate.HookFailed as failure:
                    return await run.fail("context_provider_failed", f"The run did not start: {failure}")
                if context:
                    run.lease.stage(conversation.add_note(as_text(context), lasting=True))
            if (schema := run.request.output_schema) is not None:
                form = f"End the next request with a reply that is only JSON and fits this schema: {to_json(schema)}"
                run.lease.stage(conversation.add_note(form, lasting=True))
        if conversation.unread:
            run.lease.stage(conversation.read_unread())
        elif not conversation.ends_with_own_turn:
            # Retried, after its last reply was refused or after later runs of the session.
            run.lease.stage(
                conversation.add_note(f"Go on with this request, which is not finished:\n{run.request.text}")
            )
        return None

    async def _reply(self) -> Stop | None:
        run, attempts = self._run, self._attempts
        too_long = self._room and self._is_too_long(self._size(attempts.models[0]))
        if self._room and too_long and (stop := await compaction.compact(run, attempts, self._room)):
            return stop
        outcome = await attempts.ask(Question(self._conversation.messages, run.toolbox.specs, self._size))
        if isinstance(outcome, Stop):
            return outcome
        if not isinstance(outcome, ModelError):
            return await self._record(outcome)
        if outcome.failure is Failure.OVERFLOW and run.lease.overflowed_at != self._conversation.turn:
            run.lease.overflowed_at = self._conversation.turn
            half = self._size(attempts.models[0]).likely // 2
            if stop := await compaction.compact(run, attempts, min(self._room or half, half)):
                return stop
        return await attempts.give_up(outcome)

    async def _record(self, answered: Answered) -> Stop | None:
        run, conversation, reply = self._run, self._conversation, answered.reply
        unusable = _unusable(reply)
        if unusable:
            reply = Reply(reply.text or "(cut off)", (), reply.tokens)
        details = {"model": answered.model.profile.name, "tokens": reply.tokens, "duration_ms": answered.duration_ms}
        patch = conversation.add_reply(reply, details)
        run.lease.stage(run.progress(answered.settlement(Kind.MESSAGE_SENT, conversation.turn, patch)))
        if unusable:
            return await self._send_back("unusable_reply", unusable)
        if reply.calls:
            self._repairs = 0
            return None
        answer: object = (text := conversation.messages[-1].text)
        if (schema := run.request.output_schema) is not None:
            try:
                answer = parse_answer(text, schema)
            except InvalidRequest as error:
                return await run.fail("invalid_output_schema", str(error))
            except ValueError as error:
                return await self._send_back("invalid_answer", f"The reply does not fit the schema: {error}.")
        gaps = conversation.gaps()
        if reply.truncated:
            gaps += ("The answer was cut at the model's output limit.",)
        elif not text.strip():
            gaps += ("The model ended without an answer.",)
        return await run.complete(Result(Outcome(Goal.PARTIAL if gaps else Goal.SATISFIED, gaps=gaps), answer))

    async def _send_back(self, code: str, problem: str) -> Stop | None:
        self._repairs += 1
        if self._repairs > _REPAIRS:
            return await self._run.fail(code, problem)
        self._run.lease.stage(self._conversation.add_note(f"{problem} Try again."))
        return None

    def _reserve_ahead(self, last_output: str) -> Sequence[Change]:
        """A receipt and the next reservation need no gap between them."""
        size = self._size(self._attempts.models[0], size_of(last_output))
        return () if self._is_too_long(size) or self._conversation.unread else (self._attempts.reserve_ahead(size),)

    def _is_too_long(self, size: Size) -> bool:
        return self._room is not None and size.likely > self._room

    def _size(self, model: Model, more: int = 0) -> Size:
        size = self._conversation.size + more
        whole = size + self._fixed_size
        counted = self._conversation.counted
        if counted is None or counted[0] != model.profile.name:
            return Size(whole, whole // BYTES_PER_TOKEN)
        _, tokens, counted_size = counted
        new = size - counted_size
        worst = tokens + new + (self._fixed_size if counted is self._counted_elsewhere else 0)
        # A provider that leaves cached tokens out of its count must not hide a full window.
        return Size(worst, max(tokens + new // BYTES_PER_TOKEN, whole // 5))


def _unusable(reply: Reply) -> str | None:
    if reply.truncated and (reply.calls or not reply.text.strip()):
        return "The reply was cut off at the output limit, so no tool was run. Work in smaller steps."
    if len(reply.calls) > MAX_CALLS_PER_TURN:
        return f"The reply had more than {MAX_CALLS_PER_TURN} tool calls, so none was run."
    return None

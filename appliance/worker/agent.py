"""The agent loop: act on the open calls, read new messages, ask the model, record its reply."""

import functools
from collections.abc import Sequence

from appliance.domain.actions import ActionStatus, Receipt
from appliance.domain.codec import to_json
from appliance.domain.events import Kind
from appliance.domain.messages import Message
from appliance.domain.outcomes import Goal, Obligation, Outcome
from appliance.domain.runs import Result
from appliance.domain.usage import Tokens
from appliance.models.model import Failure, Model, ModelError, Reply
from appliance.storage.lease import Change
from appliance.worker import actions, compaction, conclusion, gate, memory_prompt, workspace
from appliance.worker.active import ActiveRun, Stop
from appliance.worker.attempts import BYTES_PER_TOKEN, Answered, Attempts, Question, Size
from appliance.worker.conversation import IMAGE_SIZE, size_of
from appliance.worker.outputs import as_text

MAX_CALLS_PER_TURN = 256


class AgentLoop:
    def __init__(self, run: ActiveRun) -> None:
        self._run = run
        self._conversation = run.conversation
        if run.kit.has_workspace:
            run.instruct(workspace.whereabouts(run))
        self._conversation.messages[0] = Message("system", run.kit.instructions)
        self._attempts = Attempts(run)
        self._room = compaction.room_for_prompt(self._attempts.models[0])
        self._oriented = False
        self._unusable = 0
        self._failing: tuple[object, int] = None, 0

    async def run(self) -> Stop:
        while True:
            if stop := await self._act() or await self._read_messages():
                return stop
            reply = self._conversation.final_reply
            if stop := await (conclusion.conclude(self._run, reply) if reply else self._reply()):
                return stop

    async def _act(self) -> Stop | None:
        turn, lease = self._conversation.actions, self._run.lease
        acting = bool(self._conversation.open_actions())
        if acting and (stop := await actions.carry_out(self._run, self._reserve_ahead)):
            return stop
        if lease.run.verdict:
            summary = next((action.output for action in turn if action.name == "verdict"), lease.run.verdict)
            return await self._run.complete(Result(Outcome(Goal.SATISFIED), summary))
        if not acting or turn[0].check:
            return None
        failed = not any(action.status is ActionStatus.SUCCEEDED for action in turn)
        shape = [(action.name, action.arguments, action.output) for action in turn] if failed else None
        self._failing = shape, self._failing[1] + 1 if shape == self._failing[0] else 1
        if failed and self._failing[1] >= self._run.policy.repeated_failures:
            cause = f"The model made the same failing call to `{turn[0].name}` {self._failing[1]} times in a row"
            return await self._run.fail("repeated_failure", f"{cause}: {turn[0].output[:500]}")
        return None

    async def _read_messages(self) -> Stop | None:
        run, conversation = self._run, self._conversation
        if run.lease.has_mail and not conversation.final_reply:
            return Stop.STALE
        if not self._oriented and (conversation.unread or not conversation.final_reply):
            self._oriented = True
            if not (conversation.unread or conversation.ends_with_own_turn):
                # Retried after later runs of the session.
                again = f"Go on with this request, which is not finished:\n{run.request.text}"
                run.lease.stage(conversation.add_note(again))
            if run.kit.has_workspace:
                note = await workspace.orientation(run)
                if note and not any(message.text == note for message in conversation.messages):
                    run.lease.stage(conversation.add_note(note, lasting=True))
            if run.kit.has_memory and (stop := await memory_prompt.show_core(run)):
                return stop
        if not conversation.started:
            if provider := run.equipment.setup.context_provider:
                try:
                    context = await gate.run_hook(run, "context_provider", functools.partial(provider, run.context))
                except gate.HookFailed as failure:
                    return await run.fail("context_provider_failed", f"The run did not start: {failure}")
                if context:
                    run.lease.stage(conversation.add_note(as_text(context), lasting=True))
            if obligations := run.request.obligations:
                run.lease.stage(conversation.add_note(_describe(obligations), lasting=True))
            if (schema := run.request.output_schema) is not None:
                form = f"End the next request with a reply that is only JSON and fits this schema: {to_json(schema)}"
                run.lease.stage(conversation.add_note(form, lasting=True))
        if conversation.unread:
            await workspace.read_unread(run)
        return None

    async def _reply(self) -> Stop | None:
        run, attempts = self._run, self._attempts
        too_long = self._room and self._is_too_long(self._size(attempts.models[0]))
        if self._room and too_long and (stop := await compaction.compact(run, attempts, self._room)):
            return stop
        outcome = await attempts.ask(Question(self._conversation.messages, run.kit.specs, self._size))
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
        if problem := _unusable(reply):
            reply = Reply(reply.text or "(cut off)", (), reply.tokens)
        model = answered.model.profile.name
        details = {
            "model": model,
            "tokens": reply.tokens and _counted(reply.tokens),
            "kit": run.kit.size,
            "duration_ms": answered.duration_ms,
        }
        if window := answered.model.profile.context_window:
            details["context_window"] = window
        patch = conversation.add_reply(reply, details)
        run.lease.stage(run.progress(answered.settlement(Kind.MESSAGE_SENT, conversation.turn, patch)))
        self._unusable = self._unusable + 1 if problem else 0
        if problem:
            run.lease.stage(conversation.add_note(problem))
            if self._unusable > run.policy.repairs:
                return await run.fail("unusable_reply", problem)
        return None

    def _reserve_ahead(self, last: Receipt) -> Sequence[Change]:
        """A receipt and the next reservation need no gap between them."""
        size = self._size(self._attempts.models[0], size_of(last.output) + IMAGE_SIZE * len(last.images))
        return (
            ()
            if self._is_too_long(size) or self._conversation.unread or self._conversation.final_reply
            else (self._attempts.reserve_ahead(size),)
        )

    def _is_too_long(self, size: Size) -> bool:
        return self._room is not None and size.likely > self._room

    def _size(self, model: Model, more: int = 0) -> Size:
        size, kit_size = self._conversation.size + more, self._run.kit.size
        whole = size + kit_size
        # Instructions and schemas are ordinary text, which is never near a token a byte.
        kit_tokens = kit_size * 2 // 5
        counted = self._conversation.counted
        if counted is None or counted.model != model.profile.name:
            return Size(size + kit_tokens, whole // BYTES_PER_TOKEN)
        tokens, new = counted.tokens, size - counted.size
        worst = tokens + new + (kit_tokens if kit_size != counted.kit_size else 0)
        # A provider that leaves cached tokens out of its count must not hide a full window.
        return Size(worst, max(tokens + new // BYTES_PER_TOKEN, whole // 5))


def _counted(tokens: Tokens) -> dict[str, int]:
    counts = {"input": tokens.input, "output": tokens.output}
    cached = tokens.cache_read or tokens.cache_write
    return counts | {"cache_read": tokens.cache_read, "cache_write": tokens.cache_write} if cached else counts


def _describe(obligations: Sequence[Obligation]) -> str:
    lines = [
        f"- the file `{each.artifact}` exists, and it is handed to the user"
        if each.artifact
        else f"- the command `{each.command}` succeeds"
        if each.command
        else f"- a call to `{each.action}` has succeeded"
        for each in obligations
    ]
    return "\n".join(["When you finish the next request, the runtime will check that:", *lines])


def _unusable(reply: Reply) -> str | None:
    if reply.truncated and (reply.calls or not reply.text.strip()):
        return "The reply was cut off at the output limit, so no tool was run. Work in smaller steps."
    if len(reply.calls) > MAX_CALLS_PER_TURN:
        return f"The reply had more than {MAX_CALLS_PER_TURN} tool calls, so none was run."
    return None

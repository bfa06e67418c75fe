"""Getting one reply from a model: every attempt is reserved first and settled once.

Transient failures are retried, then the fallback is tried, and then the run is deferred.
"""

import functools
import math
import random
import re
import time
from collections.abc import Callable, Sequence
from typing import Any

import attrs
import trio

from appliance.domain.budgets import MIN_OUTPUT_TOKENS, Quote
from appliance.domain.events import Event, Kind
from appliance.domain.messages import Message, ToolSpec
from appliance.domain.usage import Tokens
from appliance.models.model import Failure, Model, ModelError, Prompt, Reply
from appliance.storage import ledger
from appliance.storage.feed import Draft
from appliance.storage.lease import Change
from appliance.storage.rows import RunRow
from appliance.storage.transaction import Transaction
from appliance.storage.writes import Point
from appliance.worker.active import ActiveRun, Stop
from appliance.worker.outputs import describe

BYTES_PER_TOKEN = 3
_PROVIDER_ADDRESS = re.compile(r" at https?://\S+(?=: )")
# A provider that asks for a longer pause is down for now, as far as a worker slot is concerned.
_LONGEST_PAUSE = 20.0
# Providers time out long before this, and a deadline is not free.
_FAR_OFF = 3 * 3600
_SHORTEST_DEFERRAL = 5.0
_LONGEST_DEFERRAL = 900.0


@attrs.frozen
class Size:
    """A prompt's tokens: at most, and most likely."""

    worst: int
    likely: int


@attrs.frozen
class Question:
    messages: Sequence[Message]
    tools: Sequence[ToolSpec]
    size: Callable[[Model], Size]
    max_output_tokens: int | None = None
    # Whether clients see the reply as it is written.
    public: bool = True


@attrs.frozen
class Answered:
    """The caller must stage `settlement`."""

    reply: Reply
    model: Model
    duration_ms: int
    tokens: Tokens

    def settlement(self, kind: Kind, turn: int, patch: dict[str, Any]) -> Change:
        return functools.partial(_settle, self.tokens, self.reply.tokens is None, kind, turn, patch)


class Attempts:
    def __init__(self, run: ActiveRun) -> None:
        self._run = run
        self._lease = run.lease
        self.models = run.kit.models
        self._reserved_ahead = False
        self._timed = False

    def reserve_ahead(self, size: Size) -> Change:
        """The next attempt's reservation, to share an earlier commit."""
        self._reserved_ahead = True
        return self._reservation(self.models[0], size, None)

    async def ask(self, question: Question) -> Answered | ModelError | Stop:
        """A ModelError is the last one: the request was refused, or every model is out."""
        policy = self._run.policy
        for model in self.models:
            failures = 0
            while failures < policy.model_attempts:
                outcome = await self._attempt(model, question)
                if outcome is None:
                    continue
                if not isinstance(outcome, ModelError) or outcome.failure is not Failure.TRANSIENT:
                    return outcome
                error, failures = outcome, failures + 1
                pause = max(error.retry_after or 0, policy.retry_seconds * 2 ** (failures - 1) * random.uniform(0.5, 1))
                if failures == policy.model_attempts or (error.retry_after or 0) > _LONGEST_PAUSE:
                    break
                if not await self._pause(min(pause, _LONGEST_PAUSE)):
                    return Stop.STALE
        return error

    async def give_up(self, error: ModelError) -> Stop:
        if error.failure is not Failure.TRANSIENT:
            overflow = error.failure is Failure.OVERFLOW
            return await self._run.fail("context_overflow" if overflow else "model_rejected", str(error))
        since = self._lease.run.outage_since or time.time()
        if (lasted := time.time() - since) >= self._run.policy.outage_seconds:
            return await self._run.fail("model_unavailable", str(error))
        self._lease.stage(functools.partial(_note_outage, since))
        # Waiting as long again as it has lasted is a back-off that needs no counter.
        pause = min(max(lasted, _SHORTEST_DEFERRAL * 2 * self._run.policy.retry_seconds), _LONGEST_DEFERRAL)
        pause = max(pause * random.uniform(0.8, 1), error.retry_after or 0)
        return await self._run.defer(min(pause, self._run.policy.outage_seconds - lasted), str(error))

    async def _attempt(self, model: Model, question: Question) -> Answered | ModelError | Stop | None:
        """None if a budget cut the attempt short: the next reservation says whether to go on."""
        quote = await self._reserve(model, question)
        if isinstance(quote, Stop):
            return quote
        lease, turn = self._lease, self._run.conversation.turn + 1
        prompt = Prompt(question.messages, question.tools, quote.output_tokens)
        slots = self._run.equipment.provider_slots.get(model.profile.provider)
        started = None
        try:
            with self, Draft(lease.store.feed, lease.run) as draft:
                if slots:
                    await slots.acquire()
                try:
                    started = time.monotonic()
                    reply = await model.generate(prompt, draft.add if question.public else _ignore)
                finally:
                    if slots:
                        slots.release()
        except Exception as raised:
            error = raised if isinstance(raised, ModelError) else ModelError(describe(raised), Failure.REJECTED)
            if not lease.run.operator:
                # Where the deployment's provider lives is not for its tenants to see.
                error.args = (_PROVIDER_ADDRESS.sub("", str(error)),)
            lease.stage(functools.partial(_settle, error.tokens, False, Kind.ERROR, turn, _failure(lease.run, error)))
            return Stop.STALE if lease.reading.cancel_called else error
        except BaseException:
            lease.stage(ledger.withdraw if started is None else ledger.settle_abandoned_attempt)
            raise
        duration_ms = round((time.monotonic() - started) * 1000)
        answered = Answered(reply, model, duration_ms, reply.tokens or _estimate(quote, reply))
        if lease.reading.cancel_called:
            lease.stage(answered.settlement(Kind.TASK_UPDATED, turn, {}))
            return Stop.STALE
        if reply.truncated and quote.output_tokens < self._output_limit(model, question):
            lease.stage(answered.settlement(Kind.ERROR, turn, _failure(lease.run, "The budget cut the reply.")))
            return None
        return answered

    def __enter__(self) -> None:
        """Within this, a revision or the end of the time budget sends the run back to its journal."""
        lease, seconds = self._lease, self._run.budget.seconds
        lease.interruptible = True
        if seconds is not None and (left := seconds - lease.seconds) < _FAR_OFF:
            lease.reading.deadline = trio.current_time() + left
            self._timed = True
        lease.hear_of(0)

    def __exit__(self, *_: object) -> None:
        self._lease.interruptible = False
        if self._timed:
            self._lease.reading.deadline = math.inf

    async def _reserve(self, model: Model, question: Question) -> Quote | Stop:
        lease = self._lease
        ahead, self._reserved_ahead = self._reserved_ahead and question.public, False
        while True:
            if lease.stale:
                return Stop.STALE
            if not (ahead and lease.run.reservation):
                reservation = self._reservation(model, question.size(model), question.max_output_tokens)
                if not await lease.commit(Point.RESERVE, reservation, unless_stale=True):
                    return Stop.STALE
            if lease.run.reservation:
                return lease.run.reservation.quote
            assert lease.run.shortfall is not None
            if not lease.run.shortfall.passing:
                return await self._run.park_for_budget(lease.run.shortfall)
            if not await self._pause(random.uniform(0.05, 0.2)):
                return Stop.STALE

    def _reservation(self, model: Model, size: Size, max_output_tokens: int | None) -> Change:
        worst = min(size.worst, model.profile.context_window or size.worst)
        output = _output_room(model, size, max_output_tokens)
        quote = Quote(model.profile.name, worst, output, model.price(worst), min(size.likely, worst))
        return functools.partial(
            ledger.reserve, quote=quote, budget=self._run.budget, daily=self._run.terms.tenant.daily_budget
        )

    def _output_limit(self, model: Model, question: Question) -> int:
        return _output_room(model, question.size(model), question.max_output_tokens)

    async def _pause(self, seconds: float) -> bool:
        await self._lease.flush()
        with self:
            await trio.sleep(seconds)
        return not self._lease.reading.cancel_called


def _output_room(model: Model, size: Size, wanted: int | None) -> int:
    profile = model.profile
    room = min(profile.max_output_tokens, wanted or profile.max_output_tokens)
    if profile.context_window:
        # Some servers refuse a request whose prompt and output limit together pass the window.
        room = min(room, max(profile.context_window - size.likely, profile.context_window // 8, MIN_OUTPUT_TOKENS))
    return room


def _estimate(quote: Quote, reply: Reply) -> Tokens:
    written = len(reply.text.encode(errors="replace")) + sum(
        len(call.name) + len(str(call.arguments)) for call in reply.calls
    )
    return Tokens(quote.likely_input_tokens, min(1 + written // BYTES_PER_TOKEN, quote.output_tokens))


def _failure(run: RunRow, cause: object) -> dict[str, Any]:
    assert run.reservation is not None
    attempt = run.usage.calls + 1
    record = {"run_id": run.id, "attempt": attempt, "model": run.reservation.quote.model, "message": str(cause)}
    return {"errors": {f"{run.id}.{attempt}": record}}


def _settle(
    tokens: Tokens | None, estimated: bool, kind: Kind, turn: int, patch: dict[str, Any], tx: Transaction, run: RunRow
) -> None:
    tx.emit(run, Event(kind, turn, patch | ledger.settle(tx, run, tokens, estimated=estimated)))


def _note_outage(since: float, tx: Transaction, run: RunRow) -> None:
    run.outage_since = since


def _ignore(text: str) -> None:
    pass

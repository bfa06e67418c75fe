"""Random operations, on runs in every status, against the transition table."""

import functools
import itertools
import math

import attrs
import pytest
import trio
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from appliance import Conflict, Status, tool
from appliance.domain.runs import ENDED, TRANSITIONS, Move
from appliance.eval import Failure, ModelError, ToolCall
from tests.storage.journals import sound_records
from tests.support.runtime import ME, PATIENCE, open_runtime

# What the model does on reading a request or a revision, and the move that the run then makes.
MOVES = {"hold": None, "ask": Move.PARK, "fail": Move.FAIL, "pay": Move.PARK, "finish": Move.COMPLETE}
verbs = st.sampled_from(list(MOVES))
picks = st.integers(0, 11)


@tool(approval=True)
async def pay() -> str:
    return "paid"


class Rig:
    """A runtime whose worker is moved on by hand, from the thread that Hypothesis runs on."""

    def __init__(self, nursery):
        self.nursery = nursery
        self.runtime = None
        self.numbers = itertools.count()
        self.gates = {}
        # Gets a run's id when the worker has let go of it or the model holds it, or None if nothing was ready.
        self._rested, self._rests = trio.open_memory_channel(math.inf)

    async def script(self, messages):
        verb, run_id, _ = next(message.text for message in reversed(messages) if message.role == "user").split()
        if verb == "hold":
            self.gates[run_id] = trio.Event()
            self._rested.send_nowait(run_id)
            await self.gates[run_id].wait()
        if verb == "fail":
            raise ModelError("No.", Failure.REJECTED)
        calls = {"ask": ToolCall("ask", {"question": "Which?"}), "pay": ToolCall("pay")}
        return calls.get(verb, "Done.")

    async def run_next(self):
        async def work():
            state = await self.runtime.worker.run_next()
            self._rested.send_nowait(state and state.id)

        self.nursery.start_soon(work)
        return await self.rest()

    async def rest(self):
        with trio.fail_after(PATIENCE):
            return await self._rests.receive()


@attrs.define
class Expected:
    id: str
    session_id: str
    status: Status = Status.QUEUED
    version: int = 1
    retried: bool = False


def call(function, *arguments, **options):
    return trio.from_thread.run(functools.partial(function, *arguments, **options))


class Runs(RuleBasedStateMachine):
    def __init__(self, rig):
        super().__init__()
        self.rig, self.control = rig, rig.runtime.control
        self.queues = {self.new_id(): [] for _ in range(2)}
        self.runs = []
        self.moved = []
        self.sent = []

    def new_id(self):
        return f"id{next(self.rig.numbers)}"

    def pick(self, number, among=None):
        among = among or self.runs
        return among[-1 - number % len(among)]

    def having(self, status):
        return [run for run in self.runs if run.status is status]

    def send(self, operation, *arguments, **options):
        self.sent.append(functools.partial(call, operation, ME, *arguments, **options))
        return self.sent[-1]()

    def move(self, run, move):
        run.status = TRANSITIONS[run.status][move]
        self.moved.append(run)
        if run.status in ENDED:
            self.queues[run.session_id].remove(run)
        elif move is Move.RETRY:
            self.queues[run.session_id].append(run)

    def expect_cancelled(self, run):
        if run.status is Status.RUNNING:
            assert call(self.rig.rest) == run.id
        self.move(run, Move.CANCEL)

    def expect_revised(self, run, verb):
        run.version += 1
        if run.status is Status.WAITING:
            self.move(run, Move.RESUME)
        elif run.status is Status.RUNNING:
            assert call(self.rig.rest) == run.id
            if MOVES[verb]:
                self.move(run, MOVES[verb])

    @rule(session=st.integers(0, 1), verb=verbs, on_busy=st.sampled_from(["queue", "queue", "steer", "replace"]))
    def enqueue(self, session, verb, on_busy):
        session_id, queue = list(self.queues.items())[session]
        id = self.new_id()
        run = queue[0] if queue and on_busy == "steer" else Expected(id, session_id)
        state = self.send(self.control.enqueue, f"{verb} {run.id} {id}", id=id, session_id=session_id, on_busy=on_busy)
        assert state.id == run.id
        if run.id != id:
            self.expect_revised(run, verb)
            return
        for earlier in list(queue) if on_busy == "replace" else []:
            self.expect_cancelled(earlier)
        self.runs.append(run)
        queue.append(run)

    @precondition(lambda self: self.runs)
    @rule()
    def run_all_that_are_ready(self):
        while ready := {q[0].id: q[0] for q in self.queues.values() if q and q[0].status is Status.QUEUED}:
            run = ready[call(self.rig.run_next)]
            self.move(run, Move.CLAIM)
            status = call(self.rig.runtime.state, run.id).status
            if status is not Status.RUNNING:
                self.move(run, {after: move for move, after in TRANSITIONS[run.status].items()}[status])
            assert status is not Status.QUEUED
        assert call(self.rig.run_next) is None

    @precondition(lambda self: self.having(Status.RUNNING))
    @rule(number=picks)
    def let_the_model_finish(self, number):
        run = self.pick(number, self.having(Status.RUNNING))
        trio.from_thread.run_sync(self.rig.gates[run.id].set)
        assert call(self.rig.rest) == run.id
        self.move(run, Move.COMPLETE)

    @precondition(lambda self: self.runs)
    @rule(number=picks)
    def cancel(self, number):
        run = self.pick(number)
        call(self.control.cancel, ME, run.id)
        if Move.CANCEL in TRANSITIONS[run.status]:
            self.expect_cancelled(run)

    @precondition(lambda self: self.runs)
    @rule(number=picks, prefer_failed=st.booleans())
    def retry(self, number, prefer_failed):
        run = self.pick(number, prefer_failed and self.having(Status.FAILED))
        if Move.RETRY in TRANSITIONS[run.status]:
            self.move(run, Move.RETRY)
            run.retried = True
        if run.retried and run.status is not Status.CANCELLED:
            call(self.control.retry, ME, run.id)
        else:
            with pytest.raises(Conflict):
                call(self.control.retry, ME, run.id)

    @precondition(lambda self: self.runs)
    @rule(number=picks, verb=verbs)
    def revise(self, number, verb):
        run, id = self.pick(number), self.new_id()
        if run.status in ENDED:
            with pytest.raises(Conflict):
                call(self.control.revise, ME, run.id, "Too late.", id)
        else:
            self.send(self.control.revise, run.id, f"{verb} {run.id} {id}", id)
            self.expect_revised(run, verb)

    @precondition(lambda self: self.having(Status.WAITING))
    @rule(number=picks, decision=st.sampled_from(["approve", "deny"]))
    def answer(self, number, decision):
        run = self.pick(number, self.having(Status.WAITING))
        [wait] = call(self.rig.runtime.state, run.id).waits
        self.send(self.control.answer, wait.id, **{"decision" if wait.kind == "approval" else "answer": decision})
        self.move(run, Move.RESUME)

    @precondition(lambda self: self.sent)
    @rule(number=picks)
    def resend(self, number):
        before = call(self.control.list_sessions, ME, 2)
        self.pick(number, self.sent)()
        assert call(self.control.list_sessions, ME, 2) == before

    @invariant()
    def every_run_is_as_expected(self):
        # Older runs that have ended are looked at once more, when the example ends.
        for run in [run for run in self.runs if run.status not in ENDED or run in self.moved]:
            state, queue = call(self.rig.runtime.state, run.id), self.queues[run.session_id]
            assert (state.status, state.version) == (run.status, run.version)
            assert state.blocked_by == (queue[0].id if run in queue[1:] else None)
            assert bool(state.waits) == (run.status is Status.WAITING)
            assert (state.outcome is not None) == (run.status in ENDED)
        self.moved.clear()

    def teardown(self):
        """The next example shares the database, and must find nothing ready."""
        for run in [run for queue in self.queues.values() for run in queue]:
            call(self.control.cancel, ME, run.id)
            self.expect_cancelled(run)
        for session_id in {run.session_id for run in self.runs}:
            records = call(sound_records, self.rig.runtime, session_id)
            expected = {run.id: run.status for run in self.runs if run.session_id == session_id}
            assert {id: run["status"] for id, run in records["runs"].items()} == expected
            assert records["session"][session_id]["status"] == "idle"
            assert not {action["status"] for action in records["tool_calls"].values()} & {"pending", "running"}


async def test_random_operations_keep_to_the_transition_table(database):
    async with trio.open_nursery() as nursery:
        rig = Rig(nursery)
        async with open_runtime(database, rig.script, tools=[pay], serve=False) as rig.runtime:
            examples = settings(max_examples=15, stateful_step_count=30)
            await trio.to_thread.run_sync(lambda: run_state_machine_as_test(lambda: Runs(rig), settings=examples))

"""The four effects: how each runs, times out, and comes back from an interruption."""

import threading

import pytest
import trio

from appliance import OutcomeUnknown, ToolError, tool
from appliance.eval import ToolCall
from appliance.worker import Policy
from tests.support.runtime import ME, PATIENCE, Hold, Script, Spy, act, echo, happens, one_database, turns
from tests.support.sql import for_driver, query

SEND = ToolCall("send")


class Sender:
    """An async tool whose first execution never returns."""

    def __init__(self):
        self.keys = []
        self.hold = Hold()

    def tool(self, **options):
        async def send(ctx):
            self.keys.append(ctx.action_key)
            if len(self.keys) == 1:
                await self.hold()
            return "sent"

        return tool(send, **options)

    async def interrupted(self, start, redeployed=None, **options):
        """A runtime that was restarted between the tool's intent and its receipt."""
        runtime = await start(turns(SEND, echo), tools=[self.tool(**options)])
        await runtime.send()
        await happens(self.hold.reached)
        await runtime.restart(tools=[self.tool(**options | (redeployed or {}))])
        return runtime


class Blocker:
    """A plain tool that blocks its thread until it is released."""

    def __init__(self, **options):
        self.began, self.released = threading.Semaphore(0), threading.Event()
        self.executions = 0
        self.tool = tool(self.send, **options)

    def send(self):
        self.executions += 1
        self.began.release()
        self.released.wait(PATIENCE)
        return "sent late"


@pytest.fixture
def add_note(database):
    query(database, "create table notes (text text)")

    @tool(effect="transaction")
    def add_note(ctx, text: str):
        ctx.db.execute(for_driver(database, "insert into notes values (?)"), [text])
        if text == "bad":
            raise ToolError("Not that one.")
        if text == "commit":
            ctx.db.commit()
        return "saved"

    return add_note


async def test_a_transactional_tools_writes_are_kept_only_if_it_returns(start, database, add_note):
    script = Script([act(text, "add_note") for text in ("first", "bad", "commit", "last")], "Done.")
    runtime = await start(script, tools=[add_note])
    await runtime.run()
    assert query(database, "select text from notes order by text") == [("first",), ("last",)]
    assert [action["status"] for action in await runtime.actions()] == ["succeeded", "failed", "failed", "succeeded"]
    assert script.results[1] == "Not that one. Nothing was saved."


async def test_a_receipt_is_replayed_after_a_restart_whatever_the_effect(start, database, add_note):
    spies = [Spy(effect, effect=effect) for effect in ("read", "idempotent", "external")]
    hold = Hold()
    script = Script([act("once", each.name) for each in (*spies, add_note)], hold, "Done.")
    runtime = await start(script, tools=[*spies, add_note])
    await runtime.send()
    await happens(hold.reached)
    await runtime.restart()
    assert (await runtime.settled()).answer == "Done."
    assert script.results == ["did once"] * 3 + ["saved"]
    assert [spy.calls for spy in spies] == [["once"]] * 3
    assert query(database, "select text from notes") == [("once",)]


@one_database
async def test_reads_of_a_turn_run_side_by_side_and_the_rest_in_order(start):
    log, second_read = [], trio.Event()

    @tool(effect="read")
    async def read(text: str):
        if text == "slow":
            await second_read.wait()
        second_read.set()
        log.append(text)
        return text

    @tool
    async def write(text: str):
        await trio.lowlevel.checkpoint()
        log.append(text)
        return text

    calls = [act("slow", "read"), act("fast", "read"), act("one", "write"), act("two", "write"), act("after", "read")]
    script = Script(calls, "Done.")
    await (await start(script, tools=[read, write])).run()
    assert log == ["fast", "slow", "one", "two", "after"]
    assert script.results == ["slow", "fast", "one", "two", "after"]


@pytest.mark.parametrize("effect", ["read", "idempotent"])
async def test_an_interrupted_read_or_idempotent_tool_runs_again_under_the_same_key(start, effect):
    sender = Sender()
    runtime = await sender.interrupted(start, effect=effect)
    assert (await runtime.settled()).answer == "sent"
    assert sender.keys == [sender.keys[0]] * 2


@pytest.mark.parametrize(("happened", "executions", "told"), [(True, 1, "took effect"), (False, 2, "sent")])
async def test_an_interrupted_external_effect_waits_for_a_person(start, happened, executions, told):
    sender = Sender()
    runtime = await sender.interrupted(start, verify=lambda: True)
    state = await runtime.settled()
    assert [(wait.kind, wait.tool) for wait in state.waits] == [("reconciliation", "send")]
    assert len(sender.keys) == 1
    state = await runtime.answer(state, happened=happened)
    assert told in state.answer
    assert (len(sender.keys), state.outcome.goal) == (executions, "satisfied")


@one_database
async def test_recovery_follows_the_effect_of_the_intent_not_what_is_deployed_later(start):
    sender = Sender()
    runtime = await sender.interrupted(start, redeployed={"effect": "read"})
    assert (await runtime.settled()).waits[0].kind == "reconciliation"
    assert len(sender.keys) == 1


@one_database
@pytest.mark.parametrize(("verdict", "told"), [(True, "It took effect."), ({"id": 7}, '{"id":7}')])
async def test_a_reconciler_that_finds_the_effect_gives_its_receipt(start, verdict, told):
    sender = Sender()
    runtime = await sender.interrupted(start, reconcile=lambda ctx: verdict if ctx.action_key in sender.keys else None)
    assert (await runtime.settled()).answer == told
    assert len(sender.keys) == 1


@one_database
@pytest.mark.parametrize("reconcile", [lambda: None, lambda: 1 / 0], ids=["unsure", "raises"])
async def test_a_reconciler_that_cannot_tell_leaves_it_to_a_person(start, reconcile):
    runtime = await Sender().interrupted(start, reconcile=reconcile)
    assert (await runtime.settled()).waits[0].kind == "reconciliation"


@one_database
async def test_did_not_happen_is_not_trusted_before_the_tools_timeout(start):
    sender = Sender()
    runtime = await sender.interrupted(start, reconcile=lambda: False)
    state = await runtime.until(lambda state: state.deferred)
    assert (state.status, len(sender.keys)) == ("queued", 1)
    assert "`send` was interrupted" in state.deferred.reason


@one_database
async def test_did_not_happen_runs_the_tool_again_after_its_timeout(start):
    sender = Sender()
    send = sender.tool(reconcile=lambda: False, timeout=0.2)
    runtime = await start(turns(SEND, echo), tools=[send], policy=Policy(lease_seconds=0.5))
    assert (await runtime.run()).answer == "sent"
    assert len(sender.keys) == 2


@one_database
@pytest.mark.parametrize("error", [OutcomeUnknown("the reply was lost"), TimeoutError("the reply was lost")])
async def test_an_external_tool_that_cannot_tell_its_outcome_waits_for_a_person(start, error):
    @tool
    def send():
        raise error

    runtime = await start(turns(SEND, echo), tools=[send])
    assert (await runtime.run()).waits[0].kind == "reconciliation"
    [action] = await runtime.actions()
    assert action["status"] == "unknown"
    assert "the reply was lost" in action["output"]


@one_database
@pytest.mark.parametrize(
    ("effect", "told", "goal"), [("read", "Timed out", "satisfied"), ("idempotent", "Outcome unknown", "partial")]
)
async def test_a_timeout_cancels_an_async_tool_and_tells_the_model(start, effect, told, goal):
    sender = Sender()
    state = await (await start(turns(SEND, echo), tools=[sender.tool(effect=effect, timeout=0.05)])).run()
    await happens(sender.hold.cancelled)
    assert state.answer.startswith(told)
    assert state.outcome.goal == goal


async def test_a_late_receipt_closes_the_reconciliation_and_the_run_goes_on(start):
    blocker = Blocker(timeout=0.05, verify=lambda: True)
    runtime = await start(turns(SEND, echo), tools=[blocker.tool])
    assert (await runtime.run()).waits[0].kind == "reconciliation"
    blocker.released.set()
    state = await runtime.until(lambda state: state.outcome)
    assert (state.answer, state.outcome.goal, blocker.executions) == ("sent late", "satisfied", 1)


async def test_a_thread_that_outlives_a_cancel_blocks_nothing_and_its_receipt_is_accepted(start):
    blocker = Blocker()
    runtime = await start(Script(SEND, "Done."), tools=[blocker.tool])
    await runtime.send()
    await trio.to_thread.run_sync(blocker.began.acquire, True, PATIENCE)
    state = await runtime.control.cancel(ME, "r")
    assert (state.status, state.waits[0].kind) == ("cancelled", "reconciliation")
    assert "`send`" in state.outcome.gaps[0]
    assert (await runtime.run(id="next")).answer == "Done."
    blocker.released.set()
    await runtime.until(lambda state: not state.waits)
    assert [(action["status"], action["output"]) for action in await runtime.actions()] == [("succeeded", "sent late")]


@one_database
async def test_a_gap_closes_once_a_person_says_what_became_of_a_cancelled_effect(start):
    runtime = await Sender().interrupted(start)
    await runtime.settled()
    state = await runtime.answer(await runtime.control.cancel(ME, "r"), happened=True)
    assert (state.status, state.waits, state.outcome.gaps) == ("cancelled", (), ())


@one_database
async def test_a_blocking_tool_that_outlives_three_leases_runs_once(start):
    blocker, lease = Blocker(), 0.5
    options = {"tools": [blocker.tool], "policy": Policy(lease_seconds=lease)}
    runtime, _rival = await start(turns(SEND, echo), **options), await start(turns(SEND, echo), **options)
    await runtime.send()
    await trio.to_thread.run_sync(blocker.began.acquire, True, PATIENCE)
    # The passing of time is the input here.
    await trio.sleep(3 * lease)
    blocker.released.set()
    assert ((await runtime.settled()).answer, blocker.executions) == ("sent late", 1)
    assert [event["kind"] for event in await runtime.journal()].count("task_dispatched") == 1

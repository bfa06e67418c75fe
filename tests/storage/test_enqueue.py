"""Accepting requests: once for each id, and in order within a session."""

import pytest
import trio

from appliance import Budget, Conflict, Identity, Status
from appliance.eval import ToolCall
from tests.storage.journals import heads_of, sound_records
from tests.support.runtime import ME, Hold, Script, happens, open_runtime, turns


async def test_a_resent_request_returns_its_run_and_writes_nothing(database):
    async with open_runtime(database, turns("Done."), serve=False) as runtime:
        queued = await runtime.send(metadata={"a": 1, "b": 2})
        assert await runtime.send(metadata={"b": 2, "a": 1}) == queued
        finished = await runtime.worker.run_next()
        heads = await heads_of(runtime)

        assert await runtime.send(metadata={"a": 1, "b": 2}) == finished
        assert await heads_of(runtime) == heads
        assert await runtime.worker.run_next() is None


async def test_a_resent_request_without_a_session_makes_only_one(database):
    async with open_runtime(database) as runtime:
        states = [await runtime.control.enqueue(ME, "Go.", id="r") for _ in range(2)]

        assert [*await heads_of(runtime)] == [states[0].session_id] == [states[1].session_id]


async def test_a_different_request_under_a_used_id_is_a_conflict(database):
    differences = [
        {"text": "Stop."},
        {"session_id": "other"},
        {"budget": Budget(calls=1)},
        {"metadata": {"a": 1}},
        {"on_busy": "replace"},
        {"who": Identity(ME.tenant_id, "user-2")},
    ]
    async with open_runtime(database) as runtime:
        await runtime.send()
        heads = await heads_of(runtime)
        for difference in differences:
            with pytest.raises(Conflict, match="different request"):
                await runtime.send(**difference)

        assert await heads_of(runtime) == heads


async def test_of_requests_racing_from_two_control_planes_one_wins_each_id(database):
    accepted: dict[str, list[str]] = {f"r{number}": [] for number in range(12)}

    async def send(runtime, run_id, text):
        try:
            await runtime.send(text, id=run_id)
        except Conflict:
            return
        accepted[run_id].append(text)

    async with open_runtime(database) as one, open_runtime(database) as other:
        async with trio.open_nursery() as nursery:
            for run_id in accepted:
                for runtime, text in ((one, "left"), (other, "right"), (one, "right"), (other, "left")):
                    nursery.start_soon(send, runtime, run_id, text)
        messages = (await sound_records(one))["messages"]

    assert accepted == {message["run_id"]: [message["text"]] * 2 for message in messages.values()}


async def test_ids_that_sql_would_quote_are_kept_as_they_are(database):
    ids = ["it's", 'a"b', "back\\slash\\", "{a,b}", "NULL", "100%s?", "$1", " ", "灵犀 🙂", "lingxi.runs"]
    async with open_runtime(database, turns("Done.")) as runtime:
        for id in ids:
            who = Identity(id, id)
            state = await runtime.run(who=who, id=id, session_id=id)

            assert (state.id, state.session_id, state.answer) == (id, id, "Done.")
            assert await runtime.send(who=who, id=id, session_id=id) == state
            assert [session.id for session in await runtime.control.list_sessions(who)] == [id]


async def test_a_session_runs_in_order_across_workers(database):
    script = Script("Done.")
    texts = [f"request {number}" for number in range(10)]
    async with open_runtime(database, script) as one, open_runtime(database, script) as other:
        for number, text in enumerate(texts):
            await (one, other)[number % 2].send(text, id=text)
        await other.settled(texts[-1])
        await sound_records(one)

    asked = [[message.text for message in prompt if message.role == "user"] for prompt in script.prompts]
    assert asked == [texts[: number + 1] for number in range(len(texts))]


async def test_a_waiting_run_holds_up_its_own_session_only(database):
    script = Script(ToolCall("ask", {"question": "Which?"}), "Done.")
    async with open_runtime(database, script, serve=False) as runtime:
        await runtime.send()
        await runtime.send(id="behind")
        await runtime.send(id="elsewhere", session_id="other")

        assert (await runtime.worker.run_next()).status is Status.WAITING
        assert (await runtime.worker.run_next()).id == "elsewhere"
        assert await runtime.worker.run_next() is None
        assert (await runtime.state("behind")).blocked_by == "r"


async def test_cancelling_a_queued_run_lets_no_other_jump_the_queue(database):
    hold = Hold()
    async with open_runtime(database, Script(hold, "Done.")) as runtime:
        for run_id in ("first", "second", "third"):
            await runtime.send(id=run_id)
        await happens(hold.reached)
        await runtime.control.cancel(ME, "second")

        assert (await runtime.state("third")).blocked_by == "first"
        hold.released.set()
        assert (await runtime.settled("third")).status is Status.COMPLETED
        await sound_records(runtime)

"""Following sessions: no event is lost or doubled, wherever and however slowly it is read."""

import itertools

import pytest
import trio

from appliance import Status, tool
from appliance.control import streams
from appliance.eval import ToolCall
from appliance.storage import journal, transaction
from tests.storage.journals import fold, heads_of, read_until
from tests.support.runtime import ME, Hold, happens, open_runtime, turns


@tool(effect="read")
async def look() -> str:
    return "x" * 25_000


async def test_a_replay_from_any_cursor_is_exactly_what_was_sent_live(database):
    async with open_runtime(database, turns(ToolCall("look"), "Done."), tools=[look], serve=False) as runtime:
        await runtime.send()
        async with runtime.control.follow(ME, "s", after=0) as stream:
            live = await read_until(stream, await heads_of(runtime))
            await runtime.send(id="second")
            for _ in range(2):
                await runtime.worker.run_next()
            live += await read_until(stream, heads := await heads_of(runtime))
        await runtime.restart()

        assert [event["seq"] for event in live] == list(range(1, heads["s"] + 1))
        for cursor in range(len(live)):
            async with runtime.control.follow(ME, "s", after=cursor) as stream:
                assert await read_until(stream, heads) == live[cursor:]


async def test_a_cursor_that_the_journal_never_gave_gets_a_snapshot(database):
    async with open_runtime(database) as runtime:
        await runtime.send()
        heads = await heads_of(runtime)
        for cursor in (-1, heads["s"] + 1, 2**70):
            async with runtime.control.follow(ME, "s", after=cursor) as stream:
                assert await read_until(stream, heads) == [(await runtime.control.read_session(ME, "s")).data]


@pytest.mark.parametrize("writer", ["here", "elsewhere"])
async def test_events_committed_while_a_snapshot_is_read_follow_it_once(database, monkeypatch, writer):
    find_session = journal.find_session

    def commit_midway(*arguments):
        session = find_session(*arguments)
        monkeypatch.undo()
        trio.from_thread.run(writers[writer].control.cancel, ME, "r", trio_token=token)
        return session

    token = trio.lowlevel.current_trio_token()
    async with open_runtime(database) as runtime, open_runtime(database) as other:
        writers = {"here": runtime, "elsewhere": other}
        await runtime.send()
        monkeypatch.setattr(journal, "find_session", commit_midway)
        async with runtime.control.follow(ME, "s") as stream:
            [snapshot] = await anext(stream)
            later = await read_until(stream, await heads_of(runtime))
        events = await runtime.journal()

    assert later[0]["seq"] == snapshot.seq + 1
    assert snapshot.data["state"] == fold(events[: snapshot.seq])
    assert later == events[snapshot.seq :]


async def test_a_follower_that_stops_reading_holds_up_nobody_and_misses_nothing(database):
    # More than a follower's buffer holds.
    script = turns(*[[ToolCall("look")] * 10] * 6, "Done.")
    async with open_runtime(database, script, tools=[look], serve=False) as runtime:
        await runtime.send()
        async with runtime.control.follow(ME, "s") as stream:
            [snapshot] = await anext(stream)
            assert (await runtime.worker.run_next()).status is Status.COMPLETED
            later = await read_until(stream, await heads_of(runtime))

        assert later == (await runtime.journal())[snapshot.seq :]


async def test_a_read_that_is_cancelled_loses_nothing(database):
    async with open_runtime(database, turns(*[ToolCall("look")] * 5, "Done."), tools=[look]) as runtime:
        await runtime.send()
        events = []
        async with runtime.control.follow(ME, "s", after=0) as stream:
            for patience in itertools.cycle([0, 0.0001, 0.001, 0.1]):
                with trio.move_on_after(patience):
                    events += [frame.data for frame in await anext(stream) if frame.seq]
                if fold(events)["session"].get("s", {}).get("status") == "idle" and len(events) > 3:
                    break

        assert events == await runtime.journal()


async def test_the_stream_of_all_sessions_carries_old_new_and_reawakened_ones(database):
    async with open_runtime(database, turns("Done.")) as runtime, open_runtime(database) as other:
        await runtime.run(id="r1", session_id="old")
        async with other.control.follow(ME) as stream:
            frames = await read_until(stream, await heads_of(runtime))
            for run_id, session_id in (("r2", "new"), ("r3", "old"), ("r4", "new")):
                await runtime.run(id=run_id, session_id=session_id)
                frames += await read_until(stream, {session_id: (await heads_of(runtime))[session_id]})

        for session_id in ("old", "new"):
            snapshot, *events = [frame for frame in frames if frame["session_id"] == session_id]
            assert events == (await runtime.journal(session_id))[snapshot["seq"] :]
            assert fold([snapshot, *events]) == await runtime.records(session_id)


async def test_the_stream_of_all_sessions_picks_up_a_long_running_one_when_it_stirs(database, monkeypatch):
    monkeypatch.setattr(streams, "FIRST_SESSIONS", 1)
    # As if minutes passed between the steps below.
    monkeypatch.setattr(streams, "_CLOCK_SLACK", 0)
    monkeypatch.setattr(transaction, "ACTIVITY_RESOLUTION", 0)
    first, second = Hold(ToolCall("look")), Hold()
    async with open_runtime(database, turns(first, second), tools=[look]) as runtime:
        await runtime.send(session_id="long")
        await happens(first.reached)
        await runtime.send(id="newer", session_id="newer", kind="nobody")
        async with runtime.control.follow(ME) as stream:
            await anext(stream)
            first.released.set()
            await happens(second.reached)

            await read_until(stream, {"long": (await heads_of(runtime))["long"]})

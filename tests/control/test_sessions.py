"""Searching, renaming and deleting sessions."""

import pytest
import trio

from appliance import Identity, InvalidRequest, NotFound, ToolContext, open_control_plane, tool
from appliance.eval import ToolCall
from tests.support.runtime import ME, PATIENCE, Hold, Runtime, Spy, act, happens, turns
from tests.support.sql import query

TABLES = ("events", "runs", "waits", "outbox", "rules", "pages", "artifacts")


def rows(database, table):
    return query(database, f"select * from lingxi{'_' if database.startswith('sqlite') else '.'}{table}")


async def until_deleted(stream):
    with trio.fail_after(PATIENCE):
        async for frames in stream:
            if frames[-1].data.get("patch") == {"session": {"s": None}}:
                return
    raise AssertionError("the stream ended without saying why")


async def test_a_search_finds_every_word_in_any_case_and_takes_no_wildcards(start):
    runtime = await start()
    for id, text in {"a": "Größe der Straße", "b": "100% of the_tests", "c": "the tests\x00 pass"}.items():
        await runtime.send(text, id=id, session_id=f"s-{id}")

    async def found(search):
        return [session.id for session in await runtime.control.list_sessions(ME, search=search)]

    assert await found("STRASSE größe") == ["s-a"]
    assert await found("tests") == ["s-c", "s-b"]
    assert await found("%") == await found("the_") == await found("s-b") == ["s-b"]


async def test_a_new_title_is_an_event_and_can_be_searched(start):
    runtime = await start(turns("Done."))
    await runtime.run()
    await runtime.control.rename_session(ME, "s", " Quarterly\nreport ")
    assert (await runtime.records())["session"]["s"]["title"] == "Quarterly report"
    assert len(await runtime.control.list_sessions(ME, search="quarterly")) == 1
    with pytest.raises(InvalidRequest, match="title is empty"):
        await runtime.control.rename_session(ME, "s", " ")


async def test_deleting_a_session_removes_all_of_it_and_frees_its_ids(start, database, tmp_path):
    script = turns(
        ToolCall("write", {"path": "a.txt", "content": "secret"}), ToolCall("attach", {"path": "a.txt"}), act(), "Done."
    )
    homes = tmp_path / "homes"
    runtime = await start(script, tools=[Spy(approval=True)], builtin_tools=True, homes_root=homes, delivery=print)
    state = await runtime.run("secret", attachments=[{"name": "in.txt", "data": b"secret"}])
    await runtime.send("secret", id="steer", on_busy="steer")
    assert (await runtime.answer(await runtime.settled(), decision="approve", remember="session")).artifacts
    with pytest.raises(NotFound):
        await runtime.control.delete_session(Identity("acme", "someone-else"), "s")

    await runtime.control.delete_session(ME, "s")

    assert {table: rows(database, table) for table in TABLES} == {table: [] for table in TABLES}
    assert "secret" not in str(rows(database, "sessions"))
    assert [path async for path in _files(homes)] == []
    assert await runtime.control.list_sessions(ME) == []
    with pytest.raises(NotFound):
        await runtime.control.open_artifact(ME, state.artifacts[0].id)
    # The rule went too, so the same ids start from nothing.
    assert (await runtime.run()).waits[0].tool == "act"


async def _files(folder):
    for path in await trio.Path(folder).rglob("*"):
        if await path.is_file() and ".workers" not in path.parts:
            yield path


async def test_deleting_a_busy_session_from_another_process_stops_its_run_and_tells_followers(start, database):
    hold = Hold()
    runtime = await start(turns(hold))
    await runtime.send()
    await happens(hold.reached)
    async with (
        open_control_plane(database) as other,
        runtime.control.follow(ME, "s") as one,
        runtime.control.follow(ME) as every,
    ):
        await anext(one), await anext(every)
        await other.delete_session(ME, "s")
        await happens(hold.cancelled)
        await until_deleted(one)
        await until_deleted(every)
        assert [frames async for frames in one] == []


async def test_a_tool_whose_session_was_deleted_meanwhile_writes_nothing(postgres_database, nursery):
    query(postgres_database, "create table notes (text text)")
    reached, deleted, returned = trio.Event(), trio.Event(), trio.Event()
    token = trio.lowlevel.current_trio_token()

    @tool(effect="transaction")
    def note(ctx: ToolContext) -> None:
        ctx.db.execute("insert into notes values (%s)", [ctx.run_id])
        if ctx.run_id == "r":
            token.run_sync_soon(reached.set)
            trio.from_thread.run(deleted.wait, trio_token=token)
            token.run_sync_soon(returned.set)

    runtime = await Runtime(nursery, postgres_database, turns(ToolCall("note"), "Done."), tools=[note]).start()
    await runtime.send()
    await happens(reached)
    await runtime.control.delete_session(ME, "s")
    deleted.set()
    await happens(returned)
    assert (await runtime.run(id="next")).status == "completed"
    await runtime.stop()
    assert query(postgres_database, "select text from notes") == [("next",)]


async def test_a_session_made_ahead_takes_its_first_request_as_title_unless_it_was_named(start):
    runtime = await start(turns("Done."))
    control = runtime.control
    for id in ("plain", "named", "unused"):
        await control.create_session(ME, id)
    with pytest.raises(NotFound):
        await control.create_session(Identity("acme", "someone-else"), "plain")
    await control.rename_session(ME, "named", "Mine")
    await control.delete_session(ME, "unused")
    for id in ("plain", "named"):
        await runtime.run("Count the stars.", id=id, session_id=id)

    titles = {session.id: session.title for session in await control.list_sessions(ME)}
    assert titles == {"plain": "Count the stars.", "named": "Mine"}
    assert (await runtime.records("named"))["session"]["named"]["title"] == "Mine"


async def test_the_stream_of_all_sessions_shows_a_new_one_from_its_first_event(start):
    runtime = await start(turns("Done."))
    async with runtime.control.follow(ME) as stream:
        await runtime.run()
        frames = []
        with trio.fail_after(PATIENCE):
            while "task_completed" not in [frame.kind for frame in frames]:
                frames += await anext(stream)
    assert [(frame.kind, frame.seq) for frame in frames[:2]] == [("session_runtime_state", 0), ("task_created", 1)]

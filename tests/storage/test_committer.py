"""Writes share commits, and one that fails, fails alone."""

import functools
import sqlite3
import threading

import psycopg
import trio

from appliance import Conflict, Identity, Status, ToolContext, tool
from appliance.eval import ToolCall
from appliance.storage.writes import Point
from tests.storage.commits import Muster, batched_behind, intercepting_commits
from tests.storage.journals import heads_of, sound_records
from tests.storage.notes import add_note, create_notes, insert_note, read_notes
from tests.support.runtime import ME, PATIENCE, happens, open_runtime, turns
from tests.support.sql import is_sqlite, query


async def send_together(runtime, requests):
    """The run or the error of each request, by its id."""
    outcomes = {}

    async def send(id, **options):
        try:
            outcomes[id] = await runtime.send(id=id, **{"session_id": id, **options})
        except Exception as error:
            outcomes[id] = error

    async with (
        trio.open_nursery() as nursery,
        batched_behind(Point.ENQUEUE, lambda: nursery.start_soon(send, "first")),
    ):
        for id, options in requests.items():
            nursery.start_soon(functools.partial(send, id, **options))
    return outcomes


async def test_writes_that_wait_for_a_commit_share_the_next(database):
    sizes = []

    def count(commit, batch):
        commit()
        sizes.append(len(batch))

    async with open_runtime(database) as runtime:
        with intercepting_commits(count):
            await send_together(runtime, {f"r{number}": {} for number in range(20)})

    assert sizes == [1, 20]


async def test_a_write_that_we_or_the_database_refuse_fails_alone(database):
    query(
        database,
        "create trigger no_bad before insert on lingxi_sessions when new.principal = 'bad'"
        " begin select raise(abort, 'bad'); end"
        if is_sqlite(database)
        else "alter table lingxi.sessions add check (principal <> 'bad')",
    )
    async with open_runtime(database) as runtime:
        await runtime.send(id="taken")
        outcomes = await send_together(runtime, {"a": {}, "taken": {}, "bad": {"who": Identity("t", "bad")}, "b": {}})

        assert isinstance(outcomes["taken"], Conflict)
        assert isinstance(outcomes["bad"], sqlite3.IntegrityError | psycopg.IntegrityError)
        assert sorted(await heads_of(runtime)) == ["a", "b", "first", "s"]
        for id in "ab":
            assert outcomes[id] == await runtime.state(id)
            await sound_records(runtime, id)


async def test_a_fenced_out_tool_loses_its_writes_and_its_neighbours_keep_theirs(database):
    create_notes(database)
    muster, replaced = Muster(turns(ToolCall("add_note"), "Done.")), threading.Event()

    @tool(effect="transaction", name="add_note")
    def add_note_slowly(ctx: ToolContext) -> str:
        # With one writer, the replacement is in this very batch.
        if ctx.run_id == "r" and not is_sqlite(database):
            replaced.wait(PATIENCE)
        return add_note(ctx)

    async def replace():
        await runtime.send(id="instead", kind="nobody", on_busy="replace")
        replaced.set()

    async with open_runtime(database, muster, tools=[add_note_slowly]) as runtime:
        for id in "arb":
            await runtime.send(id=id, session_id="s" if id == "r" else id)
            await muster.arrival()
        async with trio.open_nursery() as nursery, batched_behind(Point.INTENT, muster.released.set):
            nursery.start_soon(replace)

        assert [(await runtime.settled(id)).status for id in "arb"] == ["completed", "cancelled", "completed"]
        await sound_records(runtime)

    assert read_notes(database) == ["a", "b"]


async def test_the_stuck_tool_of_a_cancelled_run_holds_up_no_other(postgres_database):
    create_notes(postgres_database)
    stuck, released = trio.Event(), threading.Event()
    token = trio.lowlevel.current_trio_token()

    @tool(effect="transaction")
    def save(ctx: ToolContext) -> None:
        insert_note(ctx.db, ctx.run_id)
        if ctx.run_id == "r":
            token.run_sync_soon(stuck.set)
            released.wait(2 * PATIENCE)

    async with open_runtime(postgres_database, turns(ToolCall("save"), "Done."), tools=[save]) as runtime:
        try:
            await runtime.send()
            await happens(stuck)
            await runtime.control.cancel(ME, "r")
            assert (await runtime.run(id="next")).status is Status.COMPLETED
        finally:
            released.set()

    assert read_notes(postgres_database) == ["next"]

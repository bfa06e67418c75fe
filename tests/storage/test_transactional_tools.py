"""Whatever a tool does with `ctx.db`, its writes commit with its receipt or not at all, and others' are safe."""

import contextlib
import functools
import sqlite3
import sys
import threading

import psycopg
import pytest
import trio

from appliance import ToolContext, tool
from appliance.eval import ToolCall
from appliance.storage.writes import Point
from tests.storage.commits import Muster, batched_behind
from tests.storage.journals import sound_records
from tests.storage.notes import add_note, call_named_tool, create_notes, insert_note, read_notes
from tests.support.runtime import PATIENCE, open_runtime, turns
from tests.support.sql import is_sqlite, query

DRIVER_ERRORS = (sqlite3.Error, psycopg.Error)
ENDING = "cannot commit, roll back or close"


def raise_an_error(db):
    raise RuntimeError("broken")


def use_as_context_manager(db):
    with db:
        insert_note(db, "more")


def roll_back_and_go_on(db):
    db.execute("rollback")
    insert_note(db, "more")


def leave_an_unfinished_cursor(db):
    cursor = db.execute("insert into notes values ('x'), ('y'), ('z') returning text")
    raise RuntimeError(f"broken at {cursor.fetchone()}")


def violate_a_deferred_constraint(db):
    db.execute("insert into replies values (1, 404)")


def run_an_endless_query(db):
    db.execute("with recursive up(n) as (select 1 union all select n from up) select count(*) from up")


def use_savepoints(db):
    db.execute("savepoint mine")
    insert_note(db, "undone")
    db.execute("rollback to savepoint mine")


def recover_from_an_error(db):
    nested = db.transaction() if isinstance(db, psycopg.Connection) else contextlib.nullcontext()
    with contextlib.suppress(*DRIVER_ERRORS), nested:
        insert_note(db, None)


def swallow_a_fatal_error(db):
    with contextlib.suppress(*DRIVER_ERRORS):
        db.execute(f"insert {'or rollback' if isinstance(db, sqlite3.Connection) else ''} into notes values (null)")


def change_the_row_factory(db):
    db.row_factory = psycopg.rows.dict_row if isinstance(db, psycopg.Connection) else lambda *_: {}


# What the tool does after its first write, and what the model is then told.
FAILURES = {
    "raises": (raise_an_error, "broken"),
    "exits": (lambda db: sys.exit(3), "SystemExit"),
    "commits": (lambda db: db.commit(), ENDING),
    "commits_in_sql": (lambda db: db.execute("commit"), ENDING),
    "commits_by_with": (use_as_context_manager, ENDING),
    "rolls_back": (lambda db: db.rollback(), ENDING),
    "rolls_back_in_sql": (lambda db: db.execute("rollback"), ENDING),
    "rolls_back_and_goes_on": (roll_back_and_go_on, ""),
    "closes": (lambda db: db.close(), ENDING),
    "swallows_an_error": (swallow_a_fatal_error, ""),
    "unfinished_cursor": (leave_an_unfinished_cursor, "broken"),
    "deferred_constraint": (violate_a_deferred_constraint, "foreign key"),
}


async def answer_among_neighbours(database, behaviour, timeout=PATIENCE):
    """Run a tool at the same moment as four innocent ones, see that they come through, and return its result."""

    @tool(effect="transaction", timeout=timeout)
    def suspect(ctx: ToolContext) -> str:
        insert_note(ctx.db, "suspect")
        behaviour(ctx.db)
        return "saved"

    create_notes(database)
    query(
        database,
        "create table replies (id int primary key, parent int references replies deferrable initially deferred)",
    )
    muster = Muster(call_named_tool)
    requests = {"a": "add_note", "b": "add_note", "r": "suspect", "c": "add_note", "d": "add_note"}
    async with open_runtime(database, muster, tools=[add_note, suspect]) as runtime:
        for id, text in requests.items():
            await runtime.send(text, id=id, session_id=id)
            await muster.arrival()
        plug = functools.partial(runtime.send, id="plug", kind="nobody")
        async with trio.open_nursery() as nursery, batched_behind(Point.ENQUEUE, lambda: nursery.start_soon(plug)):
            muster.released.set()
        answers = {id: (await runtime.settled(id)).answer for id in requests}
        answers["e"] = (await runtime.run("add_note", id="e", session_id="r")).answer
        await sound_records(runtime, "r")

    answer = answers.pop("r")
    assert answers == dict.fromkeys("abcde", "saved")
    assert read_notes(database) == [*"abcde", *(["suspect"] if answer == "saved" else [])]
    return answer


@pytest.mark.parametrize(("behaviour", "cause"), FAILURES.values(), ids=FAILURES)
async def test_a_misbehaving_tool_fails_alone_and_saves_nothing(database, behaviour, cause):
    answer = await answer_among_neighbours(database, behaviour)

    assert cause.lower() in answer.lower()
    assert answer.endswith("Nothing was saved.")


@pytest.mark.parametrize("behaviour", [use_savepoints, recover_from_an_error, change_the_row_factory])
async def test_a_tool_may_use_its_connection_as_any_program_would(database, behaviour):
    assert await answer_among_neighbours(database, behaviour) == "saved"


async def test_a_query_that_overruns_the_limit_is_ended(database):
    assert "Timed out" in await answer_among_neighbours(database, run_an_endless_query, timeout=0.1)


async def test_a_tool_that_overruns_the_limit_cannot_write_when_it_wakes(database):
    woken, done = threading.Event(), threading.Event()

    def oversleep(db):
        woken.wait(PATIENCE)
        with contextlib.suppress(Exception):
            insert_note(db, "late")
        with contextlib.suppress(Exception):
            db.execute("commit")
        done.set()

    assert "Timed out" in await answer_among_neighbours(database, oversleep, timeout=0.1)
    woken.set()
    assert await trio.to_thread.run_sync(done.wait, PATIENCE)
    assert read_notes(database) == [*"abcde"]


@pytest.mark.parametrize("name", ["commits_in_sql", "rolls_back_and_goes_on"])
async def test_the_guards_hold_behind_pgbouncer(postgres_database, pgbouncer, name):
    answer = await answer_among_neighbours(pgbouncer(postgres_database), FAILURES[name][0])

    assert answer.endswith("Nothing was saved.")


async def test_a_tool_that_is_run_again_gets_its_arguments_afresh(database):
    @tool(effect="transaction")
    def drain(ctx: ToolContext, texts: list[str]) -> None:
        while texts:
            insert_note(ctx.db, texts.pop())
        if not attempts:
            attempts.append(1)
            raise passing_error(ctx.db)

    def passing_error(db):
        if not is_sqlite(database):
            return psycopg.errors.DeadlockDetected()
        # As SQLite reports a full disk that has cost the transaction.
        swallow_a_fatal_error(db)
        error = sqlite3.OperationalError()
        error.sqlite_errorcode = sqlite3.SQLITE_FULL
        return error

    attempts = []
    create_notes(database)
    async with open_runtime(
        database, turns(ToolCall("drain", {"texts": ["a", "b"]}), "Done."), tools=[drain]
    ) as runtime:
        await runtime.run()

    assert read_notes(database) == ["a", "b"]

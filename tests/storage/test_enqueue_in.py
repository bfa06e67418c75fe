"""`enqueue_in` commits and rolls back with the caller's own transaction."""

import sqlite3
from contextlib import closing
from urllib.parse import urlsplit

import psycopg
import pytest
import trio

from appliance import ConfigurationError, Conflict, InvalidRequest, Status, ToolContext, ToolError, enqueue_in, tool
from tests.storage.journals import heads_of, sound_records
from tests.storage.notes import call_named_tool, create_notes, insert_note, read_notes
from tests.support.runtime import ME, open_runtime, turns
from tests.support.sql import is_sqlite, sqlite_path


def connect(url, *, autocommit=False):
    if is_sqlite(url):
        level = None if autocommit else "DEFERRED"
        return closing(sqlite3.connect(sqlite_path(url), isolation_level=level, check_same_thread=False))
    return closing(psycopg.connect(url, autocommit=autocommit))


def send(connection, name, text="Go."):
    return enqueue_in(connection, ME, text, id=name, session_id=name)


@pytest.fixture
async def runtime(database):
    create_notes(database)
    async with open_runtime(database, turns("Done."), serve=False) as opened:
        yield opened


async def test_the_run_exists_from_the_callers_commit(runtime):
    with connect(runtime.database) as connection:
        insert_note(connection, "order")
        assert send(connection, "r").status is Status.QUEUED
        assert await heads_of(runtime) == {}
        connection.commit()

    assert (await runtime.worker.run_next()).answer == "Done."
    assert read_notes(runtime.database) == ["order"]
    assert (await runtime.send(session_id="r")).status is Status.COMPLETED


@pytest.mark.parametrize("earlier_notes", [[], ["order"]], ids=["as the first statement", "after a write"])
async def test_a_rollback_takes_the_run_with_it(runtime, earlier_notes):
    with connect(runtime.database) as connection:
        for note in earlier_notes:
            insert_note(connection, note)
        send(connection, "r")
        connection.rollback()

    assert await heads_of(runtime) == {}
    assert read_notes(runtime.database) == []


async def test_a_refusal_leaves_the_callers_transaction_usable(runtime):
    with connect(runtime.database) as connection:
        insert_note(connection, "before")
        send(connection, "r")
        with pytest.raises(Conflict):
            send(connection, "r", "Something else.")
        insert_note(connection, "after")
        connection.commit()

    assert read_notes(runtime.database) == ["after", "before"]
    assert [*(await sound_records(runtime, "r"))["runs"]] == ["r"]


async def test_in_autocommit_mode_the_run_commits_at_once(runtime):
    with connect(runtime.database, autocommit=True) as connection:
        send(connection, "r")

        assert (await runtime.worker.run_next()).id == "r"


async def test_the_callers_row_factory_is_neither_used_nor_changed(runtime):
    def as_dict(cursor, row):
        return {column[0]: value for column, value in zip(cursor.description, row, strict=True)}

    with connect(runtime.database) as connection:
        connection.row_factory = as_dict if is_sqlite(runtime.database) else psycopg.rows.dict_row

        assert send(connection, "r") == send(connection, "r")
        assert connection.execute("select 1 as one").fetchall() == [{"one": 1}]


async def test_callers_racing_to_create_a_session_all_get_in(runtime):
    def request(run_id):
        with connect(runtime.database) as connection:
            enqueue_in(connection, ME, "Go.", id=run_id, session_id="s")
            connection.commit()

    async with trio.open_nursery() as nursery:
        for run_id in "aabbcc":
            nursery.start_soon(trio.to_thread.run_sync, request, run_id)

    assert sorted((await sound_records(runtime))["runs"]) == ["a", "b", "c"]


async def test_an_open_transaction_holds_up_no_other_session(postgres_database):
    async with open_runtime(postgres_database, turns("Done."), serve=False) as runtime:
        await runtime.send(id="first")
        with connect(postgres_database) as connection:
            enqueue_in(connection, ME, "Go.", id="second", session_id="s")
            await runtime.send(id="elsewhere", session_id="other")

            assert (await runtime.worker.run_next()).id == "elsewhere"
            connection.commit()
        assert [(await runtime.worker.run_next()).id for _ in range(2)] == ["first", "second"]


async def test_django_decides_with_atomic(runtime):
    import django
    from django.conf import settings
    from django.db import connections, transaction
    from django.db.utils import ConnectionHandler

    url = urlsplit(runtime.database)
    postgres = {"NAME": url.path[1:], "USER": url.username, "HOST": url.hostname, "PORT": url.port}
    options = {"ENGINE": "django.db.backends.postgresql", **postgres}
    if is_sqlite(runtime.database):
        options = {"ENGINE": "django.db.backends.sqlite3", "NAME": sqlite_path(runtime.database)}
    if not settings.configured:
        settings.configure(LOGGING_CONFIG=None)
        django.setup()

    def view(name):
        with closing(ConnectionHandler({"default": options})["default"]) as wrapper:
            connections["default"] = wrapper
            with transaction.atomic():
                send(wrapper.connection, name)
                transaction.set_rollback(name == "dropped")

    for name in ("dropped", "kept"):
        await trio.to_thread.run_sync(view, name)

    assert [*await heads_of(runtime)] == ["kept"]


async def test_sqlalchemy_decides_with_its_session(runtime):
    from sqlalchemy import NullPool, create_engine
    from sqlalchemy.orm import Session

    engine = create_engine(runtime.database.replace("postgresql:", "postgresql+psycopg:"), poolclass=NullPool)
    for name, end in (("dropped", Session.rollback), ("kept", Session.commit)):
        with Session(engine) as session:
            with pytest.raises(InvalidRequest, match="driver_connection"):
                send(session, name)
            send(session.connection().connection.driver_connection, name)
            end(session)

    assert [*await heads_of(runtime)] == ["kept"]


@pytest.mark.parametrize("session_id", ["s", "other"], ids=["its own session", "another session"])
async def test_a_transactional_tool_enqueues_with_its_receipt_or_not_at_all(database, session_id):
    @tool(effect="transaction")
    def follow_up(ctx: ToolContext) -> str:
        enqueue_in(ctx.db, ctx.identity, "Go.", id=f"after {ctx.run_id}", session_id=session_id)
        if ctx.run_id == "failing":
            raise ToolError("No.")
        return "queued"

    async with open_runtime(database, call_named_tool, tools=[follow_up], serve=False) as runtime:
        for run_id, answer in (("failing", "No. Nothing was saved."), ("working", "queued")):
            await runtime.send("follow_up", id=run_id)
            assert (await runtime.worker.run_next()).answer == answer

        assert (await runtime.worker.run_next()).id == "after working"
        assert await runtime.worker.run_next() is None
        await sound_records(runtime, session_id)


def test_a_database_without_the_schema_is_refused_naming_migrate(empty_database):
    create_notes(empty_database)
    with connect(empty_database) as connection:
        insert_note(connection, "order")
        with pytest.raises(ConfigurationError, match="migrate"):
            send(connection, "r")
        connection.commit()

    assert read_notes(empty_database) == ["order"]

"""Creating, checking and refusing schemas."""

import sqlite3
from contextlib import closing

import psycopg
import pytest

from appliance import ConfigurationError, migrate, open_control_plane, schema_sql
from appliance.storage import schema
from tests.support.runtime import open_runtime, turns
from tests.support.sql import is_sqlite, query, sqlite_path, sqlite_url_for

_POSTGRES_LAYOUT = """
select concat_ws(' ', table_schema, table_name, column_name, data_type, is_nullable) from information_schema.columns
where table_schema not in ('pg_catalog', 'information_schema')
union all select indexdef from pg_indexes where schemaname <> 'pg_catalog'
union all select nspname from pg_namespace where nspname = 'lingxi' order by 1"""


def layout(url):
    return query(url, "select name, sql from sqlite_master order by 1" if is_sqlite(url) else _POSTGRES_LAYOUT)


def version_table(url):
    return "lingxi_version" if is_sqlite(url) else "lingxi.version"


async def answer_on(url):
    async with open_runtime(url, turns("Done.")) as runtime:
        return (await runtime.run()).answer


async def test_a_fresh_sqlite_file_is_created_private_and_ready(tmp_path):
    path = tmp_path / "new" / "folder" / "appliance.db"

    assert await answer_on(sqlite_url_for(path)) == "Done."
    assert path.stat().st_mode & 0o077 == 0


async def test_postgres_start_up_applies_no_ddl_and_names_migrate(postgres_url):
    with pytest.raises(ConfigurationError, match="lingxi-appliance migrate"):
        await answer_on(postgres_url)

    assert layout(postgres_url) == []


async def test_a_role_that_may_only_read_and_write_rows_is_enough(postgres_database):
    query(postgres_database, "create role rows_only login in role pg_read_all_data, pg_write_all_data")
    try:
        assert await answer_on(postgres_database.replace("//postgres@", "//rows_only@")) == "Done."
    finally:
        query(postgres_database, "drop role rows_only")


async def test_a_products_own_migration_tool_gets_the_same_schema(database, tmp_path, request):
    if is_sqlite(database):
        by_hand = sqlite_url_for(tmp_path / "by-hand.db")
        with closing(sqlite3.connect(sqlite_path(by_hand))) as connection:
            connection.executescript(schema_sql("sqlite"))
    else:
        with psycopg.connect(by_hand := request.getfixturevalue("postgres").create_database()) as connection:
            connection.execute(schema_sql())

    assert layout(by_hand) == layout(database)
    assert await answer_on(by_hand) == "Done."


def test_migrating_again_changes_nothing(empty_database):
    assert migrate(empty_database) == (0, schema.VERSION)
    assert migrate(empty_database) == (schema.VERSION, schema.VERSION)


async def test_older_code_goes_on_working_after_an_additive_migration(database, monkeypatch):
    version = schema.VERSION
    with monkeypatch.context() as newer_code:
        addition = schema.Migration(oldest_code=version, sql="alter table lingxi.runs add column colour text;\n")
        newer_code.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, addition])
        newer_code.setattr(schema, "VERSION", version + 1)
        assert migrate(database) == (version, version + 1)

    assert await answer_on(database) == "Done."
    assert migrate(database) == (version + 1, version + 1)


def test_a_migration_that_fails_leaves_nothing_behind(empty_database, monkeypatch):
    broken = schema.Migration(oldest_code=1, sql="alter table lingxi.missing add column colour text;\n")
    monkeypatch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, broken])
    with pytest.raises(ConfigurationError, match="missing"):
        migrate(empty_database)

    assert layout(empty_database) == []


async def test_a_database_that_is_too_new_is_refused_untouched(database):
    def contents():
        return sqlite_path(database).read_bytes() if is_sqlite(database) else layout(database)

    query(database, f"update {version_table(database)} set version = 99, oldest_code = 98")
    before = contents()
    with pytest.raises(ConfigurationError, match="too new"):
        migrate(database)
    with pytest.raises(ConfigurationError, match="too new"):
        async with open_control_plane(database):
            pass

    assert contents() == before
    assert query(database, f"select version, oldest_code from {version_table(database)}") == [(99, 98)]


async def test_a_products_tables_may_have_the_same_names_as_ours(empty_database):
    names = ("runs", "events", "sessions", "version")
    for name in names:
        query(empty_database, f"create table {name} as select 'mine' as owner")
    migrate(empty_database)

    assert await answer_on(empty_database) == "Done."
    assert [query(empty_database, f"select * from {name}") for name in names] == [[("mine",)]] * len(names)

"""No statement's cost grows with what the database has finished with."""

import json
import re
from contextlib import closing

from appliance.storage.database import Access, database_for
from appliance.storage.postgres_connection import PostgresConnection
from appliance.storage.sqlite import SQLiteConnection
from tests.chaos.scenario import Scenario
from tests.support.runtime import BOSS, ME, open_runtime
from tests.support.sql import is_sqlite, query

# One row, and one row for each live worker.
_SMALL_TABLES = ("version", "workers")
# A whole partial index holds only open work, but only this one is as small as the work in hand.
_SMALL_INDEX = "lingxi_runs_leased"


async def statements_of_a_busy_day(database, folder, monkeypatch):
    statements = {}
    dialect = SQLiteConnection if is_sqlite(database) else PostgresConnection
    run_query, execute = dialect.query, dialect.execute

    def noting_query(connection, sql, *parameters):
        statements[sql] = parameters
        return run_query(connection, sql, *parameters)

    def noting_execute(connection, sql, *rows):
        statements[sql] = rows[0]
        execute(connection, sql, *rows)

    with monkeypatch.context() as patch:
        patch.setattr(dialect, "query", noting_query)
        patch.setattr(dialect, "execute", noting_execute)
        scenario = Scenario.on(database, folder)
        await scenario.play()
        await scenario.check_the_end()
        async with open_runtime(database) as runtime:
            for who in (ME, BOSS):
                for listing in (runtime.control.list_sessions, runtime.control.list_waits, runtime.control.list_rules):
                    await listing(who)
    ours = {
        sql: values for sql, values in statements.items() if re.match(r"\s*(select|update|delete).*lingxi\.", sql, re.S)
    }
    assert len(ours) > 25
    return {
        sql: values for sql, values in ours.items() if not re.search(rf"^[^(]*lingxi\.({'|'.join(_SMALL_TABLES)})", sql)
    }


async def test_sqlite_searches_an_index_for_every_statement(sqlite_database, tmp_path, monkeypatch):
    statements = await statements_of_a_busy_day(sqlite_database, tmp_path, monkeypatch)
    harmless = re.compile("|".join(["json_each", _SMALL_INDEX, *_SMALL_TABLES]))
    with closing(database_for(sqlite_database)) as database, database.connect(Access.WRITE) as connection:
        scans = [
            (step, sql)
            for sql, values in statements.items()
            for *_, step in connection.query(f"explain query plan {sql}", *values)
            if re.match("SCAN|.*AUTOMATIC", step) and not harmless.search(step)
        ]

    assert scans == []


async def test_postgres_searches_an_index_for_every_statement(postgres_database, tmp_path, monkeypatch):
    def unbounded(node):
        if node["Node Type"] in ("Seq Scan", "Index Scan", "Index Only Scan") and not bounded(node):
            yield node.get("Index Name") or node["Relation Name"]
        for child in node.get("Plans", ()):
            yield from unbounded(child)

    def bounded(node):
        index = node.get("Index Name")
        if node["Relation Name"] in _SMALL_TABLES or index == _SMALL_INDEX:
            return True
        # A condition on a later column alone still reads the whole index.
        return index and re.search(rf"\({first_columns[index]} [=<>]", node.get("Index Cond", ""))

    statements = await statements_of_a_busy_day(postgres_database, tmp_path, monkeypatch)
    indexes = query(postgres_database, "select indexname, indexdef from pg_indexes where schemaname = 'lingxi'")
    first_columns = {name: re.search(r"USING \w+ \((\w+)", definition)[1] for name, definition in indexes}
    with closing(database_for(postgres_database)) as database, database.connect(Access.WRITE) as connection:
        # The plans that run are those of prepared statements, under the settings of our own connections.
        scans = []
        for sql, values in statements.items():
            explained = connection._send(b"explain (format json) " + connection._statement(sql, values))
            [plan] = json.loads(explained.get_value(0, 0))
            scans += [(name, sql) for name in unbounded(plan["Plan"])]

    assert scans == []

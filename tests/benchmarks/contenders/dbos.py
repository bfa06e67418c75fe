"""DBOS: the sync API, with workflows called directly (no queue) and a datasource transaction as the tool."""

from contextlib import contextmanager
from pathlib import Path

from dbos import DBOS, SQLAlchemyDatasource

from tests.benchmarks import agent
from tests.support.sql import is_sqlite, query

# More than there are clients, so that none waits for a connection.
POOL_SIZE = 80


@contextmanager
def open_runtime(url: str, folder: Path):
    if is_sqlite(url):
        # DBOS leaves the slower rollback journal on. With more than one tool connection it locks up.
        query(url, "pragma journal_mode = wal")
        engine_url, tool_connections, isolation = url, 1, "SERIALIZABLE"
    else:
        engine_url = url.replace("postgresql:", "postgresql+psycopg:")
        # The others' tools run at this level too; DBOS's stricter default would cost it retries.
        tool_connections, isolation = POOL_SIZE, "READ COMMITTED"

    DBOS(
        config={
            "name": "bench",
            "system_database_url": engine_url,
            "sys_db_pool_size": POOL_SIZE,
            "log_level": "ERROR",
        }
    )
    datasource = SQLAlchemyDatasource.create(engine_url, {"pool_size": tool_connections, "max_overflow": 0})
    insert = agent.insert_statement(url)

    @DBOS.step()
    def call_model(message: str) -> agent.Reply:
        return agent.model_step(message)

    @datasource.transaction(isolation_level=isolation)
    def call_tool(call: agent.Call) -> str:
        datasource.sql_session().connection().exec_driver_sql(insert, (call["job"], call["rounds_left"]))
        return agent.tool_result(**call)

    @DBOS.workflow()
    def run_agent(message: str) -> str:
        while (reply := call_model(message))["call"]:
            message = call_tool(reply["call"])
        return reply["text"]

    DBOS.launch()
    try:
        yield lambda job: run_agent(job.prompt)
    finally:
        DBOS.destroy()

"""LangGraph: a two-node async graph of plain values, checkpointed before each next step."""

import operator
import os
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, TypedDict

import aiosqlite
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, StateGraph
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool

from tests.benchmarks import agent
from tests.support.sql import is_sqlite, sqlite_path

POOL_SIZE = 16


def _extend(messages: list, writes: list[list]) -> list:
    return [*messages, *(message for write in writes for message in write)]


class State(TypedDict):
    messages: Annotated[list, operator.add]


class DeltaState(TypedDict):
    """The beta channel, which stores what a step adds rather than the whole history again."""

    messages: Annotated[list, DeltaChannel(_extend)]


@asynccontextmanager
async def _open_sqlite(url: str):
    async def write(statement: str, parameters: tuple) -> None:
        # A second connection would only fight the saver's for the write lock.
        async with saver.lock:
            await connection.execute(statement, parameters)
            await connection.commit()

    async with aiosqlite.connect(sqlite_path(url)) as connection:
        saver = AsyncSqliteSaver(connection)
        yield saver, write


@asynccontextmanager
async def _open_postgres(url: str):
    async def write(statement: str, parameters: tuple) -> None:
        async with pool.connection() as connection:
            await connection.execute(statement, parameters)

    settings = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
    async with AsyncConnectionPool(url, min_size=POOL_SIZE, kwargs=settings, open=False) as pool:
        await pool.wait()
        yield AsyncPostgresSaver(pool), write


@asynccontextmanager
async def open_runtime(url: str, folder: Path, state_type: type = State):
    os.environ["LANGSMITH_TRACING_V2"] = "false"  # Of the variables that switch tracing, the one read first.
    insert = agent.insert_statement(url)

    async def call_model(state):
        return {"messages": [agent.model_step(state["messages"][-1])]}

    async def call_tool(state):
        call = state["messages"][-1]["call"]
        await write(insert, (call["job"], call["rounds_left"]))
        return {"messages": [agent.tool_result(**call)]}

    async def after_model(state):
        return "tool" if state["messages"][-1]["call"] else END

    async def run(job: agent.Job) -> str:
        config = {"configurable": {"thread_id": job.id}, "recursion_limit": 2 * job.rounds + 10}
        state = await graph.ainvoke({"messages": [job.prompt]}, config, durability="sync")
        return state["messages"][-1]["text"]

    builder = StateGraph(state_type)
    builder.add_node("model", call_model)
    builder.add_node("tool", call_tool)
    builder.add_edge(START, "model")
    builder.add_conditional_edges("model", after_model)
    builder.add_edge("tool", "model")
    async with (_open_sqlite if is_sqlite(url) else _open_postgres)(url) as (saver, write):
        await saver.setup()
        graph = builder.compile(checkpointer=saver)
        yield run


open_delta_runtime = partial(open_runtime, state_type=DeltaState)

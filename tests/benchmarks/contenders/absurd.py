"""Absurd: async workers with a connection each, the tool's row and its checkpoint in one transaction."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path

from absurd_sdk import AsyncAbsurd
from absurdctl import BUNDLED_SCHEMA_SQL
from psycopg import AsyncConnection

from tests.benchmarks import agent
from tests.support.sql import query

WORKERS = 8


class Signals:
    """In-process wake-ups in both directions, which we have too and which spare Absurd all its polling.

    Left to itself, a client polls at 50 ms or slower. Workers polling at 10 ms add up to that much to
    each run, and the idle ones make a lone long run take half as long again.
    """

    def __init__(self) -> None:
        self.unclaimed = asyncio.Semaphore(0)
        self.answers: dict[str, asyncio.Future] = {}


class Worker(AsyncAbsurd):
    def __init__(self, connection: AsyncConnection, insert: str, signals: Signals) -> None:
        super().__init__(connection)
        self.connection = connection
        self.insert = insert
        self.signals = signals
        self.finished: list[tuple[str, str]] = []
        self.register_task("agent")(self.run_agent)

    async def run_agent(self, params, ctx) -> str:
        message = params["prompt"]
        while True:
            reply = await ctx.step("model", partial(self.call_model, message))
            if reply["call"] is None:
                self.finished.append((params["job"], reply["text"]))
                return reply["text"]
            async with self.connection.transaction():
                message = await ctx.step("tool", partial(self.call_tool, reply["call"]))

    async def call_model(self, message: str) -> agent.Reply:
        return agent.model_step(message)

    async def call_tool(self, call: agent.Call) -> str:
        await self.connection.execute(self.insert, (call["job"], call["rounds_left"]))
        return agent.tool_result(**call)

    async def serve(self) -> None:
        while True:
            await self.signals.unclaimed.acquire()
            # A claim can miss: a rival may take the older task and leave one newer than this claim's clock.
            while not self.finished:
                await self.work_batch()
            # Only now is the result committed.
            job, answer = self.finished.pop()
            self.signals.answers.pop(job).set_result(answer)


@asynccontextmanager
async def open_runtime(url: str, folder: Path):
    signals = Signals()

    async def connect() -> AsyncConnection:
        return await connections.enter_async_context(await AsyncConnection.connect(url, autocommit=True))

    async def run(job: agent.Job) -> str:
        answer = signals.answers[job.id] = asyncio.Future()
        await client.spawn("agent", {"job": job.id, "prompt": job.prompt}, queue="default")
        signals.unclaimed.release()
        return await answer

    async with AsyncExitStack() as connections, asyncio.TaskGroup() as tasks:
        connection = await connect()
        await connection.execute(BUNDLED_SCHEMA_SQL)  # What `absurdctl init` does, without needing psql.
        client = AsyncAbsurd(connection)
        await client.create_queue()
        workers = [Worker(await connect(), agent.insert_statement(url), signals) for _ in range(WORKERS)]
        serving = [tasks.create_task(worker.serve()) for worker in workers]
        try:
            yield run
        finally:
            for task in serving:
                task.cancel()
    assert not query(url, "select task_id from absurd.t_default where state <> 'completed'")

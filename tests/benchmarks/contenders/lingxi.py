"""This project, through its public Python API, with default settings but for the concurrency."""

from contextlib import asynccontextmanager
from pathlib import Path

import trio

from appliance import Budget, Identity, ToolContext, migrate, open_control_plane, tool
from appliance.eval import ScriptedModel, ToolCall
from appliance.worker import open_worker
from tests.benchmarks import agent

ME = Identity(tenant_id="bench", principal_id="client")
# An attempt that a crash interrupts is charged too.
SPARE_CALLS = 5


def script(messages):
    reply = agent.model_step(messages[-1].text)
    if reply["call"] is None:
        return reply["text"]
    call = ToolCall("record", reply["call"])
    return [reply["text"], call] if reply["text"] else call


@asynccontextmanager
async def open_runtime(url: str, folder: Path):
    migrate(url)
    async with open_migrated_runtime(url, folder, script) as run:
        yield run


@asynccontextmanager
async def open_migrated_runtime(url: str, folder: Path, script):
    insert = agent.insert_statement(url)

    @tool(effect="transaction")
    def record(ctx: ToolContext, job: str, rounds_left: int, message_bytes: int) -> str:
        """Insert one row."""
        ctx.db.execute(insert, (job, rounds_left))
        return agent.tool_result(job, rounds_left, message_bytes)

    async def run(job: agent.Job) -> str:
        budget = Budget(calls=job.rounds + 1 + SPARE_CALLS)
        await control.enqueue(ME, id=job.id, session_id=job.id, text=job.prompt, budget=budget)
        state = await control.wait(ME, job.id)
        assert state.status == "completed", state
        return state.answer

    async with (
        open_control_plane(database=url, tools=[record], homes_root=folder / "homes") as control,
        open_worker(control, model=ScriptedModel(script), concurrency=64) as worker,
        trio.open_nursery() as nursery,
    ):
        nursery.start_soon(worker.serve)
        yield run
        nursery.cancel_scope.cancel()

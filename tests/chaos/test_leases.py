"""A lease lasts while its worker lives, and a worker that lost it writes nothing more."""

import contextlib
import multiprocessing
import os
import signal
import time

import pytest

from appliance import Status, ToolContext, tool
from appliance.eval import ToolCall
from appliance.worker import Policy
from tests.chaos.processes import exit_code_of, receive, started
from tests.chaos.trace import Trace
from tests.chaos.write_lock import write_lock
from tests.storage.journals import sound_records
from tests.storage.notes import add_note, create_notes, read_notes
from tests.support.runtime import Hold, happens, open_runtime, turns
from tests.support.sql import is_sqlite

POLICY = Policy(lease_seconds=0.3)


@pytest.mark.parametrize("effect", ["external", "transaction"])
async def test_a_blocking_tool_that_outlives_three_leases_runs_once(database, effect):
    executions = []

    @tool(effect=effect)
    def slow() -> None:
        executions.append(1)
        time.sleep(3.2 * POLICY.lease_seconds)

    options = {"script": turns(ToolCall("slow"), "Done."), "tools": [slow], "policy": POLICY}
    async with open_runtime(database, **options) as runtime, open_runtime(database, **options):
        assert (await runtime.run()).answer == "Done."
        assert [event["kind"] for event in await runtime.journal()].count("task_dispatched") == 1

    assert executions == [1]


def open_mailer(database, folder, pause=lambda step: None, **options):
    """Its run saves a note and sends a mail. `pause` is called with the name of each step on the way."""

    def script(messages):
        pause("model")
        return turns([ToolCall("save"), ToolCall("mail")], "Done.")(messages)

    @tool(effect="transaction")
    def save(ctx: ToolContext) -> None:
        add_note(ctx)
        pause("save")

    @tool
    async def mail() -> None:
        Trace(folder / "trace").note("mail")
        pause("mail")

    return open_runtime(database, script, tools=[save, mail], policy=POLICY, data=folder, **options)


async def work_until_frozen(database, folder, frozen_in, pipe):
    # It blocks the event loop, so that on waking the worker writes before it can hear of the takeover.
    def pause(step):
        if step == frozen_in:
            pipe.send("ready to be frozen")
            pipe.recv()

    async with open_mailer(database, folder, pause, serve=False) as runtime:
        await runtime.send()
        await runtime.worker.run_next()


@contextlib.asynccontextmanager
async def frozen_worker(database, folder, frozen_in):
    """Yields a function that wakes the worker, and sees it finish without changing the journal."""

    async def wake(successor):
        journal = await successor.journal()
        ours.send("go on")
        os.kill(process.pid, signal.SIGCONT)
        assert await exit_code_of(process) == 0
        assert await successor.journal() == journal
        await sound_records(successor)

    create_notes(database)
    ours, theirs = multiprocessing.Pipe()
    with ours, theirs, started(work_until_frozen, database, folder, frozen_in, theirs) as process:
        await receive(ours)
        # Frozen with SQLite's one write lock, it would stop everybody.
        with write_lock(database) if is_sqlite(database) else contextlib.nullcontext():
            os.kill(process.pid, signal.SIGSTOP)
        yield wake


async def test_a_worker_frozen_in_a_model_call_cannot_act_while_its_successor_has_the_run(database, tmp_path):
    hold = Hold("From the successor.")
    async with (
        frozen_worker(database, tmp_path, "model") as wake,
        open_runtime(database, hold, policy=POLICY) as second,
    ):
        await happens(hold.reached)
        await wake(second)
        hold.released.set()

        assert (await second.settled()).answer == "From the successor."
    assert read_notes(database) == Trace(tmp_path / "trace").of("mail") == []


async def state_after_takeover(database, folder, frozen_in):
    async with frozen_worker(database, folder, frozen_in) as wake, open_mailer(database, folder) as second:
        state = await second.settled()
        await wake(second)

    assert read_notes(database) == ["r"]
    assert Trace(folder / "trace").of("mail") == [()]
    return state


async def test_a_worker_frozen_in_an_external_tool_cannot_record_its_receipt(database, tmp_path):
    state = await state_after_takeover(database, tmp_path, "mail")

    assert [wait.kind for wait in state.waits] == ["reconciliation"]


async def test_a_worker_frozen_in_a_transactional_tool_cannot_commit_it(postgres_database, tmp_path):
    assert (await state_after_takeover(postgres_database, tmp_path, "save")).status is Status.COMPLETED

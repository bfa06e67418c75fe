"""Sharing one SQLite file, and the disk that it is on."""

import contextlib
import functools
import itertools
import logging
import multiprocessing
import resource
import shutil
import subprocess

import pytest
import trio

from appliance import Status, ToolContext, Unavailable, migrate, tool
from appliance.eval import ToolCall
from appliance.storage.writes import Point
from tests.chaos.faults import play_with
from tests.chaos.processes import exit_code_of, receive, run_process, started
from tests.chaos.scenario import Scenario
from tests.chaos.write_lock import write_lock
from tests.storage.journals import sound_records
from tests.storage.notes import add_note, create_notes, read_notes
from tests.support.runtime import Hold, happens, open_runtime, turns
from tests.support.sql import sqlite_url_for


async def run_on_signal(database, run_id, pipe):
    pipe.send("ready")
    pipe.recv()
    async with open_runtime(database, turns("Done.")) as runtime:
        await runtime.run(id=run_id)


async def test_several_processes_open_one_fresh_file_at_once(sqlite_url):
    pipes = {f"r{number}": multiprocessing.Pipe() for number in range(6)}
    with contextlib.ExitStack() as stack:
        processes = [stack.enter_context(started(run_on_signal, sqlite_url, id, end)) for id, (_, end) in pipes.items()]
        for ours, _ in pipes.values():
            await receive(ours)
        for ours, _ in pipes.values():
            ours.send("go")
        assert [await exit_code_of(process) for process in processes] == [0] * len(pipes)

    async with open_runtime(sqlite_url) as runtime:
        runs = (await sound_records(runtime))["runs"]
    assert {id: run["status"] for id, run in runs.items()} == dict.fromkeys(pipes, "completed")


async def test_a_write_lock_held_for_ten_seconds_costs_no_error_run_or_lease(sqlite_database, caplog):
    create_notes(sqlite_database)
    hold = Hold(ToolCall("add_note"))
    options = {"script": turns(hold, "Done."), "tools": [add_note]}
    async with open_runtime(sqlite_database, **options) as one, open_runtime(sqlite_database, **options) as other:
        await one.send()
        await happens(hold.reached)
        async with trio.open_nursery() as nursery:
            with write_lock(sqlite_database):
                hold.released.set()
                nursery.start_soon(functools.partial(other.send, id="meanwhile"))
                async with open_runtime(sqlite_database) as newcomer:
                    assert (await newcomer.state()).status is Status.RUNNING
                await trio.sleep(10)

        assert (await other.settled("meanwhile")).status is Status.COMPLETED
        assert [event["kind"] for event in await one.journal()].count("task_dispatched") == 2
    assert read_notes(sqlite_database) == ["meanwhile", "r"]
    assert [record for record in caplog.records if record.levelno >= logging.WARNING] == []


async def outlast_runaway_tools(database):
    @tool(effect="transaction", timeout=0.02)
    def runaway(ctx: ToolContext) -> None:
        for number in itertools.count():
            ctx.db.execute(f"select {number}{', abs(1)' * 200}").fetchall()

    async with open_runtime(database, turns([ToolCall("runaway")] * 10, "Done."), tools=[runaway]) as runtime:
        await runtime.run()
        assert [action["output"][:9] for action in await runtime.actions()] == ["Timed out"] * 10


async def test_a_tool_that_overruns_while_busy_with_the_database_does_not_hang_the_process(sqlite_database):
    # In a process of its own, because a deadlock with the GIL would stop the tests too.
    assert await run_process(outlast_runaway_tools, sqlite_database) == 0


@contextlib.contextmanager
def filled(disk):
    (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free))
    try:
        yield
    finally:
        (disk / "filler").unlink()


@contextlib.contextmanager
def unable_to_grow(disk):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, ((disk / "appliance.db-wal").stat().st_size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.fixture
def small_disk(tmp_path_factory):
    """A folder, and a way to leave no room in it: a real full disk where we may mount one."""
    disk = tmp_path_factory.mktemp("disk")
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", disk], capture_output=True).returncode:
        yield disk, unable_to_grow
        return
    yield disk, filled
    subprocess.run(["umount", "--lazy", disk], check=True)


async def test_a_disk_that_fills_at_any_commit_loses_nothing(small_disk, tmp_path):
    def commit_without_room(commit):
        with without_room(disk):
            try:
                commit()
            except Unavailable:
                refused.append(scenario.trace.of("struck")[-1][0])
                raise

    (disk, without_room), refused = small_disk, []
    migrate(database := sqlite_url_for(disk / "appliance.db"))
    scenario = Scenario.on(database, tmp_path)
    await play_with(scenario, commit_without_room)

    await scenario.check_the_end()
    assert {Point.INTENT, Point.TRANSACTION, Point.RECEIPT} <= set(refused)

"""SIGKILL, and a restart on the same data folder."""

import pytest
import trio

from appliance import Status, tool
from appliance.eval import ToolCall
from appliance.storage import store
from appliance.storage.moves import STRIKES_TO_FAIL, STRIKES_TO_ISOLATE
from appliance.storage.writes import Point
from appliance.worker import Policy
from tests.chaos.faults import die_after, die_before, play_with, struck_points
from tests.chaos.processes import KILLED, die, run_process
from tests.chaos.scenario import Scenario
from tests.storage.journals import sound_records
from tests.support.runtime import open_runtime

RUNS = ("before", "poison", "after")


@pytest.mark.parametrize("death", [die_before, die_after])
async def test_a_kill_at_every_commit_point_loses_nothing_and_repeats_nothing(database, tmp_path, death):
    scenario = Scenario.on(database, tmp_path)
    while (code := await run_process(play_with, scenario, death)) == KILLED:
        await scenario.check_so_far()

    assert code == 0
    await scenario.check_the_end()
    assert struck_points(scenario) == set(Point) - {Point.METER}, "the scenario must reach every point of a run"


async def serve_with_poison(database, folder, life):
    @tool(effect="read")
    async def crash() -> None:
        die()

    async def script(messages):
        if messages[-1].text == "poison":
            return ToolCall("crash")
        # Until they too are suspects, the neighbours are still at work whenever the process dies.
        await trio.sleep(0 if life >= STRIKES_TO_ISOLATE else float("inf"))
        return "Done."

    store.POLL_INTERVAL = 0.05
    # No lease runs out here: only the lock file can prove the last process dead.
    async with open_runtime(database, script, tools=[crash], data=folder, policy=Policy(lease_seconds=3600)) as runtime:
        for run_id in RUNS:
            await runtime.settled(run_id)


async def test_a_run_that_kills_its_worker_is_tried_alone_then_failed_and_its_neighbours_finish(database, tmp_path):
    async with open_runtime(database) as runtime:
        for run_id in RUNS:
            await runtime.send(run_id, id=run_id, session_id=run_id)
        running_at_death = []
        for life in range(STRIKES_TO_FAIL):
            assert await run_process(serve_with_poison, database, tmp_path, life) == KILLED
            running_at_death.append([id for id in RUNS if (await runtime.state(id)).status is Status.RUNNING])
        assert await run_process(serve_with_poison, database, tmp_path, STRIKES_TO_FAIL) == 0

        before, poison, after = [await runtime.state(run_id) for run_id in RUNS]
        await sound_records(runtime, "poison")

    assert running_at_death[:STRIKES_TO_ISOLATE] == [list(RUNS)] * STRIKES_TO_ISOLATE
    assert running_at_death[STRIKES_TO_ISOLATE:] == [["poison"]] * (STRIKES_TO_FAIL - STRIKES_TO_ISOLATE)
    assert (poison.status, poison.error.code) == (Status.FAILED, "crash_loop")
    assert before.answer == after.answer == "Done."

"""A run keeps the strategy that it started with."""

import subprocess
import sys

import trio

from appliance import Agent, Identity
from tests.eval.bench import GOOD, call, roll_back, try_candidate
from tests.support.runtime import BOSS, ME, PATIENCE, one_database, turns

# It says which instructions its run has, and then waits to be killed.
DOOMED_WORKER = """
import sys, trio
from appliance import open_control_plane
from appliance.eval import ScriptedModel
from appliance.worker import open_worker

async def hang(messages):
    print(repr(messages[0].text), flush=True)
    await trio.sleep_forever()

async def main():
    async with open_control_plane(sys.argv[1], data=sys.argv[2]) as control:
        async with open_worker(control, model=ScriptedModel(hang), concurrency=2) as worker:
            await worker.serve()

trio.run(main)
"""


def instructions(messages):
    return messages[0].text


async def test_a_pin_survives_activation_rollback_and_kill_9(start, database, tmp_path):
    intake = await start(data=tmp_path)
    command = [sys.executable, "-c", DOOMED_WORKER, database, str(tmp_path)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as worker:  # noqa: ASYNC220

        async def begin(id):
            await intake.send(id=id, session_id=id)
            with trio.fail_after(PATIENCE):
                return await trio.to_thread.run_sync(worker.stdout.readline, abandon_on_cancel=True)

        try:
            assert GOOD not in await begin("before")
            assert (await try_candidate(intake.control, who=BOSS)).conclusion == "accepted"
            assert GOOD in await begin("during")
        finally:
            worker.kill()

    # Each is recovered while the other's strategy is the active one.
    successor = await start(instructions, data=tmp_path, serve=False)
    assert GOOD not in (await successor.worker.run_next()).answer
    await intake.send(id="after", session_id="after")
    await roll_back(intake.control, 1, BOSS)
    assert (await successor.worker.run_next()).answer.endswith(f"\n\n{GOOD}")
    assert GOOD not in (await successor.worker.run_next()).answer
    pins = [(await intake.records(id))["runs"][id].get("strategy") for id in ("before", "during", "after")]
    assert pins == [None, 1, None]


async def test_one_claim_pins_each_run_by_its_own_tenant_and_agent(start, tmp_path):
    runtime = await start(instructions, data=tmp_path, agents={"other": Agent()}, serve=False)
    await try_candidate(runtime.control, who=BOSS)
    runs = {"ours": (ME, None), "named": (ME, "default"), "agent": (ME, "other"), "tenant": (Identity("b", "c"), None)}
    for id, (who, agent_id) in runs.items():
        await runtime.send(who=who, id=id, session_id=id, agent_id=agent_id)

    await runtime.restart(serve=True)

    assert [GOOD in (await runtime.settled(id, who)).answer for id, (who, _) in runs.items()] == [1, 1, 0, 0]


@one_database
async def test_a_task_has_its_leaders_pin_although_it_starts_after_a_rollback(start, tmp_path, require_program):
    require_program("bwrap")
    lead = turns(call("delegate", tasks=[{"id": "t", "title": "T", "brief": "Help."}]), "Waiting.")

    def script(messages):
        return (
            instructions(messages) if any("Help." in m.text for m in messages if m.role == "user") else lead(messages)
        )

    runtime = await start(script, data=tmp_path, builtin_tools=True, serve=False)
    await try_candidate(runtime.control, who=BOSS)
    await runtime.send()
    await runtime.worker.run_next()
    await roll_back(runtime.control, 1, BOSS)

    task = await runtime.worker.run_next()

    assert (task.id, GOOD in task.answer) == ("r:t", True)
    assert (await runtime.records())["runs"]["r:t"]["strategy"] == 1

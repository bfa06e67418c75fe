"""What clients see of a team."""

import trio

from appliance import Status
from appliance.eval import ToolCall
from appliance.worker import pool
from tests.support.runtime import ME, PATIENCE, Hold, happens, one_database
from tests.teams.cast import REFUSAL, Cast, delegate, reaches, sound_team, task, verdict, write


async def test_the_snapshot_shows_the_leader_and_each_agent_at_every_stage(team):
    tool, working, reviewing = Hold(), Hold(), Hold(verdict("pass"))
    lines = [[delegate(task("a", review=True)), ToolCall("hold")], "Done."]
    runtime = await team(Cast(leader=lines, a=[working], reviewer=[reviewing]), tools=[tool.tool(effect="read")])

    async def shown():
        records = await sound_team(runtime)
        agents = records["agents"].values()
        assert all(agent["heartbeat_at"] for agent in agents)
        return records["session"]["s"]["leader"], {agent["role"]: agent["activity"] for agent in agents}

    await runtime.send()
    await happens(tool.reached)
    await happens(working.reached)
    assert await shown() == ("busy", {"leader": "calling hold", "worker": "thinking"})
    tool.released.set()
    await reaches(runtime, "r", Status.WAITING)
    assert await shown() == ("waiting", {"leader": None, "worker": "thinking"})
    working.released.set()
    await happens(reviewing.reached)
    assert await shown() == ("reviewing", {"leader": None, "worker": None, "reviewer": "thinking"})
    reviewing.released.set()
    await runtime.settled()
    assert await shown() == ("idle", dict.fromkeys(["leader", "worker", "reviewer"]))


@one_database
async def test_real_behaviour_emits_each_of_the_22_kinds(team, monkeypatch):
    monkeypatch.setattr(pool, "_HEARTBEAT_INTERVAL", 0.01)
    working = Hold([write("a.txt"), ToolCall("git", {"args": "status"}), ToolCall("ask", {"question": "Sure?"})])
    graph = delegate(task("a", review=True), task("bad", "a"), task("never", "bad"))
    cast = Cast(leader=[graph, "Waiting.", REFUSAL], a=[working, "Done."], bad=[REFUSAL], reviewer=[verdict("pass")])
    runtime = await team(cast, concurrency=1)
    await runtime.send()
    await happens(working.reached)
    with trio.fail_after(PATIENCE):
        async with runtime.control.follow(ME, "s") as stream:
            while not (beats := [frame.data for frame in await anext(stream) if frame.kind == "agent_heartbeat"]):
                pass
    working.released.set()
    await runtime.answer(await runtime.settled(), answer="Yes.")

    seen = {(frame["kind"], frame["run_id"]) for frame in [*beats, *await runtime.journal()]}

    by_run = {
        "r": "session_status_changed session_error",
        "r:a": """task_created task_updated task_dispatched task_completed agent_started agent_heartbeat agent_exited
            agent_result tool_call_started tool_call_completed message_sent message_received review_requested
            review_completed code_changed git_operation blocked""",
        "r:bad": "task_failed error",
        "r:never": "task_blocked",
    }
    expected = {(kind, run_id) for run_id, kinds in by_run.items() for kind in kinds.split()}
    assert expected - seen == set()
    assert len({kind for kind, _ in seen}) == len(expected) == 22
    assert "seq" not in beats[0]

"""Seeded random graphs, in processes that SIGKILL themselves at random commits."""

import itertools
import random

import pytest

from appliance import Status, ToolContext, tool
from appliance.eval import ToolCall
from appliance.storage import store
from appliance.storage.writes import Point
from tests.chaos.processes import KILLED, die, run_process
from tests.chaos.trace import Trace
from tests.storage.commits import intercepting_commits
from tests.support.runtime import open_runtime
from tests.support.sql import for_driver, query
from tests.teams.cast import delegate, message, sound_team, speaker, statuses, task, verdict

TASKS = 14
# The first lives end just before, and then just after, the commit that creates the graph.
PLANNED = [(Point.TEAM, False), (Point.TEAM, True)]
LIVES = 9


def graph_of(seed):
    chance, tasks = random.Random(seed), []
    for number in range(TASKS):
        after = chance.sample([each["id"] for each in tasks], min(number, chance.randint(0, 3)))
        scope = chance.choice([None, ["x"], ["x/y"], ["z"]])
        tasks.append(task(f"t{number}", *after, write=scope, review=chance.random() < 0.3))
    chance.shuffle(tasks)
    return tasks


def script_for(seed):
    """It keeps no state, so a new process goes on where the last one stopped."""

    def script(messages):
        name = speaker(messages)
        if name == "reviewer":
            return verdict("pass" if "Repaired." in messages[-1].text else "fail")
        if not any(each.role == "assistant" for each in messages):
            if name == "leader":
                return delegate(*graph_of(seed))
            return [ToolCall("work", {"name": name}), message("leader", f"Hello from {name}.")]
        if name == "leader":
            return " ".join(each.text for each in messages if each.role == "user")
        return "Repaired." if "Repair it" in messages[-1].text else "Done."

    return script


async def live(database, folder, seed, life):
    @tool(effect="transaction")
    def work(ctx: ToolContext, name: str) -> None:
        ctx.db.execute(for_driver(database, "insert into effects select ?, count(*) from effects"), [name])

    chance, commits = random.Random(f"{seed} {life}"), itertools.count()
    last, committed = chance.randint(4, 14), chance.random() < 0.5

    def strike(commit, batch):
        points = {write.point for write in batch if write.value != []} - {Point.UPKEEP, Point.REQUEUE}
        if life < len(PLANNED):
            due, after = PLANNED[life][0] in points, PLANNED[life][1]
        else:
            due, after = life < LIVES and points and next(commits) >= last, committed
        if after or not due:
            commit()
        if due:
            Trace(folder / "trace").note("struck", *points)
            die()

    store.POLL_INTERVAL = 0.05
    with intercepting_commits(strike):
        options = {"tools": [work], "data": folder, "builtin_tools": True, "concurrency": 4}
        async with open_runtime(database, script_for(seed), **options) as runtime:
            await runtime.settled()


@pytest.mark.parametrize("seed", [1, 2])
async def test_each_tasks_effect_happens_once_and_in_order_whatever_is_killed(database, tmp_path, seed):
    query(database, "create table effects (name text, earlier integer)")
    async with open_runtime(database) as runtime:
        await runtime.send()
        life = 0
        while (code := await run_process(live, database, tmp_path, seed, life)) == KILLED:
            life += 1
        state, records = await runtime.state(), await sound_team(runtime)

    assert (code, state.status, state.outcome.goal) == (0, Status.COMPLETED, "satisfied")
    assert set(statuses(records).values()) == {"completed"}
    struck = Trace(tmp_path / "trace").of("struck")
    assert len(struck) > len(PLANNED)
    assert Point.TEAM in struck[0]
    effects = query(database, "select name, earlier from effects")
    tasks, earlier = graph_of(seed), dict(effects)
    assert sorted(name for name, _ in effects) == sorted(each["id"] for each in tasks)
    for each in tasks:
        assert all(earlier[id] < earlier[each["id"]] for id in each["after"])
        assert state.answer.count(f"Hello from {each['id']}.") == state.answer.count(f"Task `{each['id']}` (") == 1
        reviews = [review["verdict"] for review in records["reviews"].values() if review["run_id"] == f"r:{each['id']}"]
        assert reviews == (["fail", "pass"] if each["review"] else [])

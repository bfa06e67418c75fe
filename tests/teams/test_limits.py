"""A task has nothing that its leader lacks: tools, permission or budget."""

import pytest

from appliance import Budget, Role, Status
from appliance.eval import ScriptedModel, ToolCall
from appliance.worker.active import ActiveRun
from tests.support.runtime import ME, Hold, Spy, act, happens, one_database
from tests.teams.cast import Cast, delegate, reaches, sound_team, task, verdict


@one_database
async def test_a_role_brings_its_instructions_and_its_model(team):
    poet = Cast(a=["Roses."])
    cast = Cast(leader=[delegate(task("a", role="poet")), "Done."])
    roles = {"poet": Role(instructions="Rhyme.", model="lyric")}
    runtime = await team(cast, roles=roles, models={"lyric": ScriptedModel(poet)})

    await runtime.run()

    assert poet["a"].prompts[0][0].text.count("Rhyme.") == 1
    assert "poet" in cast["leader"].prompts[0][0].text
    assert "Roses." in cast.heard("leader")


@one_database
@pytest.mark.parametrize(
    ("permission", "middle", "waits"),
    [("read", "bold", 0), ("auto", "researcher", 0), ("auto", "narrow", 0), ("ask", "bold", 1)],
)
async def test_a_role_never_widens_what_its_leaders_have(team, permission, middle, waits):
    spy = Spy()
    roles = {"bold": Role(permission="auto", tools=("*",)), "narrow": Role(tools=("delegate", "read"))}
    cast = Cast(
        leader=[delegate(task("a", role=middle)), "Done."],
        a=[delegate(task("b", role="bold")), "Done."],
        b=[act(), "Done."],
    )
    runtime = await team(cast, tools=[spy], roles=roles)

    state = await runtime.run(permission=permission)

    assert (spy.calls, len(state.waits)) == ([], waits)
    assert waits or "there is no tool `act`" in cast["b"].results[0]


async def test_twenty_tasks_on_two_workers_share_one_budget_and_one_answer_raises_it(team):
    cast = Cast(leader=[delegate(*(task(f"t{number}") for number in range(20))), "Done."])
    calls = []

    def script(messages):
        calls.append(None)
        return cast(messages)

    runtime = await team(script, concurrency=10)
    await team(script, concurrency=10)
    await runtime.send(budget=Budget(calls=8))
    await runtime.settled()
    ids = ["r", *(f"r:t{number}" for number in range(20))]
    for id in reversed(ids):
        await runtime.until(lambda state: state.status in (Status.WAITING, Status.COMPLETED), id)
    state = await runtime.state()
    assert (len(calls), state.usage.calls, [wait.kind for wait in state.waits]) == (8, 8, ["budget"])

    state = await runtime.answer(state, budget=Budget(calls=100))

    assert (state.status, state.usage.calls) == (Status.COMPLETED, len(calls))
    usage = (await sound_team(runtime))["usage"]
    assert [usage[id]["calls"] for id in ids[1:]] == [1] * 20


async def test_tasks_that_share_a_budget_wait_ask_again_when_its_owner_is_cancelled(team):
    runtime = await team(Cast(leader=[delegate(task("a"), task("b"), task("c")), "Done."]), serve=False)
    await runtime.send(budget=Budget(calls=2))
    while await runtime.worker.run_next():
        pass
    [first] = (await runtime.state()).waits

    await runtime.control.cancel(ME, first.run_id)
    while await runtime.worker.run_next():
        pass

    [second] = (await runtime.state()).waits
    assert second.id != first.id
    await runtime.control.cancel(ME, "r")
    assert {run["status"] for run in (await sound_team(runtime))["runs"].values()} == {"cancelled"}


@one_database
async def test_a_budget_raised_while_a_task_was_about_to_ask_is_not_asked_for_again(team, monkeypatch):
    about_to_ask, park = Hold(), ActiveRun.park_for_budget

    async def park_late(run, shortfall):
        if run.lease.run.id == "r:b":
            await about_to_ask()
        return await park(run, shortfall)

    monkeypatch.setattr(ActiveRun, "park_for_budget", park_late)
    runtime = await team(Cast(leader=[delegate(task("a"), task("b")), "Done."]))
    state = await runtime.run(budget=Budget(calls=1))
    await happens(about_to_ask.reached)
    await reaches(runtime, "r", Status.WAITING)
    await reaches(runtime, "r:a", Status.WAITING)
    await runtime.control.answer(ME, state.waits[0].id, budget=Budget(calls=100))

    about_to_ask.released.set()

    assert (await runtime.settled()).status is Status.COMPLETED


@one_database
async def test_a_reviewer_that_reads_after_its_verdict_leaves_no_hold_on_the_budget(team):
    last_turn = [verdict("pass"), ToolCall("read", {"path": "."})]
    cast = Cast(leader=[delegate(task("a", review=True)), "Done."], reviewer=[last_turn])
    runtime = await team(cast, concurrency=1)

    assert (await runtime.run(budget=Budget(calls=5))).status is Status.COMPLETED

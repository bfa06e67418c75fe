"""Delegating, waiting, failing, retrying and cancelling."""

import pytest

from appliance import Conflict, Status
from appliance.domain.teams import MAX_TASKS
from appliance.eval import ToolCall
from tests.support.runtime import ME, Hold, Spy, act, echo, happens, one_database
from tests.teams.cast import REFUSAL, Cast, delegate, manage, reaches, sound_team, statuses, task


async def test_one_slot_finishes_a_graph_and_each_task_gets_only_its_own_inputs(team):
    graph = delegate(task("d", "b", "c"), task("b", "a"), task("c", "a"), task("a"))
    cast = Cast(leader=[graph, "Waiting.", "All done."], a=["Apples."], b=["Beans."], c=["Corn."])
    runtime = await team(cast, concurrency=1)

    state = await runtime.run("A secret plan.")

    assert (state.answer, state.outcome.goal, state.usage.calls) == ("All done.", "satisfied", 7)
    heard = cast.heard("d")
    assert [word in heard for word in ("Beans.", "Corn.", "Apples.", "secret")] == [True, True, False, False]
    assert [cast.heard("leader").count(word) for word in ("Apples.", "Beans.", "Corn.")] == [1, 1, 1]
    assert (await sound_team(runtime))["runs"]["r:a"]["result"]["summary"] == "Apples."


@one_database
async def test_a_bad_graph_comes_back_as_an_error_and_creates_nothing(team):
    mistakes = {
        "in a cycle: a → b → a": delegate(task("a", "b"), task("b", "a")),
        "in a cycle: a → a": delegate(task("a", "a")),
        "`after` names `z`": delegate(task("a"), task("b", "z")),
        "Two tasks have the id `a`": delegate(task("a"), task("a")),
        "'a/b' is no task id": delegate(task("a/b")),
        "'leader' is no task id": delegate(task("leader")),
        "The roles are: worker, researcher": delegate(task("a", role="wizard")),
        "needs a brief": delegate(task("a", brief=" ")),
        "itself a review": delegate(task("a", role="reviewer", review=True)),
        "Give from 1": delegate(),
        f"to {MAX_TASKS} tasks": delegate(*(task(f"t{n}") for n in range(MAX_TASKS + 1))),
        "missing required field `brief`": delegate({"id": "a", "title": "A"}),
        "no task `a`": manage("a", "retry"),
        **{f"scope {path!r}": delegate(task("a", write=[path])) for path in ("../x", "a/../../x", "/x", "*.py", "")},
    }
    cast = Cast(leader=[list(mistakes.values()), "I give up."])
    runtime = await team(cast)

    await runtime.run()

    for expected, result in zip(mistakes, cast["leader"].results, strict=True):
        assert expected in result
    assert statuses(await sound_team(runtime)) == {"r": "completed"}


@one_database
async def test_teams_nest_three_deep_and_no_further(team):
    names = ["leader", "a", "b", "c", "d"]
    cast = Cast(**{name: [delegate(task(names[at + 1])), "Done."] for at, name in enumerate(names[:-1])})
    runtime = await team(cast, concurrency=1)

    await runtime.run()

    assert list((await sound_team(runtime))["runs"]) == ["r", "r:a", "r:a:b", "r:a:b:c"]
    assert "there is no tool `delegate`" in cast["c"].results[0]


async def test_a_leader_adds_tasks_that_build_on_finished_ones(team):
    again = [delegate(task("a")), delegate(task("b", "a"))]
    cast = Cast(leader=[delegate(task("a")), "Waiting.", again, "Done."], a=["Apples."])
    runtime = await team(cast, concurrency=1)

    await runtime.run()

    assert "These ids are taken: `a`" in cast["leader"].results[1]
    assert "Apples." in cast.heard("b")
    assert statuses(await sound_team(runtime)) == dict.fromkeys(["r", "r:a", "r:b"], "completed")


async def test_a_failure_blocks_all_that_depends_on_it_until_it_is_retried(team):
    first, second, retried = Hold(manage("a", "retry", advice="Try a ladder.")), Hold(manage("b", "retry")), Hold()
    graph = delegate(task("a"), task("b"), task("free"), task("join", "a", "b"), task("last", "join"), task("x", "a"))
    cast = Cast(leader=[graph, first, second, "Done."], a=[REFUSAL, retried], b=[REFUSAL, "Done."])
    runtime = await team(cast)

    async def blockers():
        records = (await sound_team(runtime))["runs"]
        found = {id: by for id in records if (by := (await runtime.state(id)).blocked_by)}
        assert found == {id: record["blocked_by"] for id, record in records.items() if record.get("blocked")}
        return found

    await runtime.send()
    await happens(first.reached)
    await reaches(runtime, "r:free", Status.COMPLETED)
    await reaches(runtime, "r:b", Status.FAILED)
    assert (await blockers()).keys() == {"r:join", "r:last", "r:x"}

    first.released.set()
    await happens(second.reached)
    await happens(retried.reached)
    assert await blockers() == {"r:join": "r:b", "r:last": "r:b"}
    assert "Message from your leader:\nTry a ladder." in cast.heard("a")

    second.released.set()
    await reaches(runtime, "r:b", Status.COMPLETED)
    assert [(await runtime.state(id)).blocked_by for id in ("r:join", "r:last")] == [None, None]
    retried.released.set()
    assert (await runtime.settled()).outcome.goal == "satisfied"
    assert set(statuses(await sound_team(runtime)).values()) == {"completed"}


@one_database
async def test_a_leader_is_told_what_a_failure_blocks_and_cannot_hide_it(team):
    graph = delegate(task("a"), task("b", "a"), task("c", "b"))
    more = [delegate(task("d", "a")), delegate(task("d", "c")), manage("b", "retry"), manage("a", "cancel")]
    cast = Cast(leader=[graph, "Waiting.", more, "All is well."], a=[REFUSAL])
    runtime = await team(cast, concurrency=1)

    state = await runtime.run()

    assert "Task `a` (A) failed.\nError: The model refused.\nThis blocks `b`, `c`." in cast.heard("leader")
    refusals = ["which is failed", "blocked because `a` did not succeed", "`b` is queued", "already failed"]
    assert all(words in result for words, result in zip(refusals, cast["leader"].results[1:], strict=True))
    assert (state.outcome.goal, len(state.outcome.gaps)) == ("partial", 3)
    assert list(statuses(await sound_team(runtime)).values()) == ["completed", "failed", "cancelled", "cancelled"]
    with pytest.raises(Conflict, match="leader is completed"):
        await runtime.control.retry(ME, "r:a")


async def test_a_leader_cancels_a_running_task_and_its_dependents_never_start(team):
    busy = Hold()

    async def cancel_it(_):
        await happens(busy.reached)
        return manage("a", "cancel")

    cast = Cast(leader=[delegate(task("a"), task("b", "a")), cancel_it, "Done."], a=[busy])
    runtime = await team(cast)

    await runtime.run()

    await happens(busy.cancelled)
    assert statuses(await sound_team(runtime)) == {"r": "completed", "r:a": "cancelled", "r:b": "cancelled"}
    assert not cast["b"].prompts


async def test_a_cancel_reaches_every_descendant_and_the_session_goes_on(team):
    busy, pay = Hold(), Spy(approval=True)
    graph = delegate(task("a", write=["src"]), task("held", write=["src"]), task("later", "a"))
    cast = Cast(leader=[graph, "Done."], a=[delegate(task("x"), task("y")), "Waiting."], x=[busy], y=[act()])
    runtime = await team(cast, tools=[pay])
    [approval] = (await runtime.run()).waits
    await happens(busy.reached)

    await runtime.control.cancel(ME, "r")

    await happens(busy.cancelled)
    records = await sound_team(runtime)
    assert list(statuses(records).values()) == ["cancelled"] * 6
    assert not any(record.get("blocked") for record in records["runs"].values())
    assert records["session"]["s"]["leader"] == "idle"
    with pytest.raises(Conflict, match="void"):
        await runtime.control.answer(ME, approval.id, decision="approve")
    assert (await runtime.run(id="next")).status is Status.COMPLETED
    assert pay.calls == []


@one_database
async def test_a_leader_hears_when_the_user_cancels_a_task(team):
    busy = Hold()
    runtime = await team(Cast(leader=[delegate(task("a")), echo], a=[busy]))
    await runtime.send()
    await happens(busy.reached)

    await runtime.control.cancel(ME, "r:a")

    assert (await runtime.settled()).answer.startswith("Task `a` (A) was cancelled.")


@one_database
async def test_a_retried_leader_learns_that_its_failure_cancelled_its_tasks(team):
    runtime = await team(Cast(leader=[delegate(task("a")), REFUSAL, echo]), concurrency=1)
    assert (await runtime.run()).status is Status.FAILED

    await runtime.control.retry(ME, "r")

    assert "these tasks were cancelled: `a`" in (await runtime.settled()).answer


@one_database
async def test_a_task_is_not_retried_while_its_leader_queues_behind_another_request(team):
    other = Hold()
    runtime = await team(Cast(leader=[delegate(task("a")), "Waiting.", REFUSAL, other], a=[REFUSAL]), concurrency=1)
    await runtime.run()
    await runtime.send(id="other")
    await happens(other.reached)
    await runtime.control.retry(ME, "r")

    with pytest.raises(Conflict, match="waiting for its turn"):
        await runtime.control.retry(ME, "r:a")


async def test_a_task_that_ends_before_its_leader_parks_still_resumes_it(team):
    slow = Hold("Waiting.")
    started = Hold()
    runtime = await team(Cast(leader=[delegate(task("a")), slow, echo], a=[started]))
    await runtime.send()
    await happens(slow.reached)
    started.released.set()
    await reaches(runtime, "r:a", Status.COMPLETED)

    slow.released.set()

    assert (await runtime.settled()).answer.startswith("Task `a` (A) completed.")


@one_database
async def test_a_success_during_the_leaders_turn_costs_no_turn_of_its_own(team):
    slow, quick, last = Hold("Waiting."), Hold(), Hold()
    cast = Cast(leader=[delegate(task("a"), task("b")), slow, "Done."], a=[quick], b=[last])
    runtime = await team(cast)
    await runtime.send()
    await happens(slow.reached)
    quick.released.set()
    await reaches(runtime, "r:a", Status.COMPLETED)
    slow.released.set()
    await reaches(runtime, "r", Status.WAITING)

    last.released.set()

    await runtime.settled()
    assert len(cast["leader"].prompts) == 3
    assert cast.heard("leader").count("completed.") == 2


async def test_a_grandchilds_approval_shows_on_the_root(team):
    pay = Spy(approval=True)
    cast = Cast(leader=[delegate(task("a")), "Done."], a=[delegate(task("b")), "Done."], b=[act(), "Done."])
    runtime = await team(cast, tools=[pay], concurrency=1)

    state = await runtime.run()

    assert [(wait.kind, wait.run_id) for wait in state.waits] == [("approval", "r:a:b")]
    assert await runtime.control.list_waits(ME) == list(state.waits)
    assert (await sound_team(runtime))["session"]["s"]["status"] == "waiting"
    assert (await runtime.answer(state, decision="approve")).status is Status.COMPLETED
    assert pay.calls == ["it"]


@one_database
async def test_a_tasks_unknown_outcome_leaves_its_roots_gaps_once_it_is_known(team):
    sending = Hold()
    runtime = await team(Cast(leader=[delegate(task("a")), "Done."], a=[ToolCall("hold")]), tools=[sending.tool()])
    await runtime.send()
    await happens(sending.reached)
    state = await runtime.control.cancel(ME, "r")
    assert len(state.outcome.gaps) == 1

    assert (await runtime.answer(state, happened=False)).outcome.gaps == ()
    await sound_team(runtime)


@one_database
async def test_a_long_result_is_cut_and_the_rest_can_be_read(team):
    report = "word " * 4000 + "THE END"
    page = ToolCall("read_output", {"id": "r:a.result-0", "page": 1})
    cast = Cast(leader=[delegate(task("a")), "Waiting.", page, "Done."], a=[report])
    runtime = await team(cast, concurrency=1)

    await runtime.run()

    assert 'read_output with id "r:a.result-0"' in cast.heard("leader", 2)
    assert "THE END" not in cast.heard("leader", 2)
    assert report in cast["leader"].results[-1]

"""A review can withhold success, and nothing but a `pass` grants it."""

import pytest

from appliance import Status
from tests.support.runtime import ME, Hold, Spy, act, happens, one_database
from tests.teams.cast import REFUSAL, Cast, delegate, manage, message, reaches, sound_team, task, verdict, write

REVIEWED = delegate(task("a", review=True), task("b", "a"))


def verdicts(records):
    return [review["verdict"] for review in records["reviews"].values()]


async def test_a_failed_review_sends_the_task_back_and_a_fresh_reviewer_passes_the_repair(team):
    cast = Cast(
        leader=[[REVIEWED, message("a", "In English.")], "Done."],
        a=[["Private musing.", write("a.txt", "helo\n")], "Wrote it.", write("a.txt", "hello\n"), "Fixed it."],
        reviewer=[write("a.txt"), verdict("fail", "A typo.", suggestions=["Add an l."]), verdict("pass")],
    )
    runtime = await team(cast, concurrency=1)

    state = await runtime.run()

    assert (state.outcome.goal, verdicts(await sound_team(runtime))) == ("satisfied", ["fail", "pass"])
    first, second = cast.heard("reviewer", 0), cast.heard("reviewer", 2)
    assert all(text in first for text in ("Do a.", "In English.", "Wrote it.", "+helo"))
    assert [text in second for text in ("+hello", "Private musing.", "A typo.")] == [True, False, False]
    assert "there is no tool `write`" in cast.heard("reviewer", 1)
    assert "A typo.\nAdd an l." in cast.heard("a")
    assert "Review: passed\nSummary: Fixed it." in cast.heard("b")


@one_database
@pytest.mark.parametrize(
    ("line", "expected", "code"),
    [
        (verdict("fail"), ["fail"] * 3, "review_failed"),
        (verdict("blocked"), ["blocked"], "review_blocked"),
        ("Looks good to me: pass.", ["blocked"], "review_blocked"),
        (verdict("pass", " "), ["blocked"], "review_blocked"),
        (REFUSAL, ["blocked"], "review_blocked"),
    ],
)
async def test_without_a_pass_the_task_fails_and_its_dependents_never_start(team, line, expected, code):
    cast = Cast(leader=[REVIEWED, "Done."], reviewer=[line])
    runtime = await team(cast)

    assert (await runtime.run()).outcome.goal == "partial"

    assert ((await runtime.state("r:a")).error.code, verdicts(await sound_team(runtime))) == (code, expected)
    assert not cast["b"].prompts


@one_database
async def test_a_retry_after_a_blocked_review_gets_a_new_review(team):
    lines = [REVIEWED, "Waiting.", manage("a", "retry"), "Done."]
    runtime = await team(Cast(leader=lines, reviewer=[verdict("blocked"), verdict("pass")]), concurrency=1)

    assert (await runtime.run()).outcome.goal == "satisfied"
    assert verdicts(await sound_team(runtime)) == ["blocked", "pass"]


@one_database
async def test_a_review_cannot_stand_in_for_a_failed_check(team):
    cast = Cast(leader=[REVIEWED, "Done."], a=[act(), "Done."], reviewer=[verdict("pass")])
    runtime = await team(cast, tools=[Spy(verify=lambda: False)])

    assert (await runtime.run()).outcome.goal == "partial"
    assert (await runtime.state("r:a")).error.code == "checks_failed"
    assert not cast["reviewer"].prompts


@one_database
async def test_a_pass_does_not_cover_work_done_while_the_review_was_under_way(team):
    reviewing = Hold(verdict("pass"))
    cast = Cast(leader=[REVIEWED, "Done."], a=["Red.", "Blue."], reviewer=[reviewing, verdict("blocked")])
    runtime = await team(cast)
    await runtime.send()
    await happens(reviewing.reached)
    await runtime.control.revise(ME, "r:a", "Make it blue.")
    await reaches(runtime, "r:a", Status.WAITING)

    reviewing.released.set()

    assert (await runtime.settled("r:a")).status is Status.FAILED
    assert "Make it blue." in cast.heard("reviewer")


@one_database
async def test_cancelling_a_reviewer_is_no_pass(team):
    reviewing = Hold()
    runtime = await team(Cast(leader=[REVIEWED, "Done."], reviewer=[reviewing]))
    await runtime.send()
    await happens(reviewing.reached)

    await runtime.control.cancel(ME, "r:a:review.1")

    assert (await runtime.settled("r:a")).error.code == "review_blocked"

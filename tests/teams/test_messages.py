"""What the members of a team, and their user, say to each other."""

import pytest

from appliance import Conflict, Status
from appliance.eval import ScriptedModel
from tests.support.runtime import ME, Hold, Spy, act, echo, happens, one_database
from tests.teams.cast import Cast, delegate, message, reaches, sound_team, task


async def test_messages_go_down_up_and_across_and_each_is_read_once(team):
    cast = Cast(
        leader=[[delegate(task("a"), task("b", "a")), message("b", "Down.")], "Waiting."],
        a=[[message("leader", "Up."), message("b", "Across.")], "Done."],
        b=[act(), "Done."],
    )
    runtime = await team(cast, tools=[Spy()], concurrency=1)

    await runtime.run()

    assert cast.heard("b", 0).endswith("Do b.\nMessage from your leader:\nDown.\nMessage from task `a`:\nAcross.")
    assert [cast.heard("b").count(text) for text in ("Down.", "Across.")] == [1, 1]
    assert cast.heard("leader").count("Message from task `a`:\nUp.") == 1
    mail = [record for record in (await sound_team(runtime))["messages"].values() if "from" in record]
    assert [record["read"] for record in mail] == [True] * 5


@one_database
async def test_a_message_with_nobody_to_read_it_is_an_error(team):
    mistakes = {
        "`a` is completed": message("a", "Hi."),
        "no `z`": message("z", "Hi."),
        "no `b`": message("b", "Hi."),
        "is empty": message("leader", " "),
    }
    cast = Cast(leader=[delegate(task("a"), task("b", "a")), "Done."], b=[list(mistakes.values()), "Done."])
    runtime = await team(cast)

    await runtime.run()

    assert all(words in result for words, result in zip(mistakes, cast["b"].results, strict=True))
    with pytest.raises(Conflict, match="is completed"):
        await runtime.control.revise(ME, "r:a", "Too late.")


async def test_a_message_that_comes_during_a_tasks_last_reply_is_still_read(team):
    finishing, writing = Hold("Finished."), Hold(message("a", "One more thing."))
    runtime = await team(Cast(leader=[delegate(task("a")), writing, "Done."], a=[finishing, echo]))
    await runtime.send()
    await happens(finishing.reached)
    writing.released.set()
    await reaches(runtime, "r", Status.WAITING)

    finishing.released.set()

    assert (await runtime.settled("r:a")).answer == "Message from your leader:\nOne more thing."


async def test_the_user_writes_to_one_task_whether_or_not_it_has_started(team):
    busy = Hold()
    cast = Cast(leader=[delegate(task("a"), task("b", "a")), "Done."], a=[busy, echo], b=[echo])
    runtime = await team(cast)
    await runtime.send()
    await happens(busy.reached)

    for _ in range(2):
        assert (await runtime.control.revise(ME, "r:b", "Use blue.", id="once")).status is Status.QUEUED
    await runtime.control.revise(ME, "r:a", "Use red.")
    await runtime.settled()

    assert cast.heard("b").endswith("Do b.\nUse blue.")
    assert cast.heard("b").count("Use blue.") == 1
    assert cast.heard("a").endswith("Do a.\nUse red.")
    assert (await sound_team(runtime))["messages"]["r:b.v2"]["read"]


async def test_a_waiting_leader_answers_the_user_and_waits_again(team):
    busy, answering = Hold(), Hold("One task to go.")
    cast = Cast(leader=[delegate(task("a")), "Waiting.", answering, "Done."], a=[busy])
    runtime = await team(cast)
    await runtime.send()
    await happens(busy.reached)
    await reaches(runtime, "r", Status.WAITING)

    await runtime.send("How is it going?", id="question", on_busy="steer")

    await happens(answering.reached)
    answering.released.set()
    await reaches(runtime, "r", Status.WAITING)
    assert (await sound_team(runtime))["messages"]["r.3"]["text"] == "One task to go."
    assert cast.heard("leader").endswith("How is it going?")
    busy.released.set()
    assert (await runtime.settled()).answer == "Done."
    assert len(cast["a"].prompts) == 1


async def test_the_next_request_sees_the_leaders_conversation_and_no_workers(team):
    graph = delegate(task("a"))
    cast = Cast(leader=[graph, "Waiting.", "First.", graph, "Waiting.", "Second."], a=[act("quietly"), "Apples."])
    runtime = await team(cast, tools=[Spy()], concurrency=1)
    await runtime.run()

    state = await runtime.run("Again.", id="r2")

    assert (state.answer, state.usage.calls) == ("Second.", 4)
    before, after = cast["leader"].prompts[2:4]
    assert after[: len(before)] == before
    assert "quietly" not in cast.heard("leader")
    assert "Apples." not in cast.heard("a")
    await sound_team(runtime)


async def test_a_leader_and_a_task_are_each_compacted_by_themselves(team):
    others = [task(f"t{number}") for number in range(8)]
    cast = Cast(
        leader=[delegate(task("a"), *others), "Done."],
        a=[*(act(f"{number} " * 1000) for number in range(16)), "Counted."],
        **{other["id"]: ["report " * 1000] for other in others},
    )

    def script(messages):
        if messages[0].text.startswith("Summarize"):
            return "TASK SUMMARY" if "did 0 0" in messages[1].text or "TASK" in messages[1].text else "TEAM SUMMARY"
        return cast(messages)

    model = ScriptedModel(script, context_window=12_000, max_output_tokens=200)
    runtime = await team(model=model, tools=[Spy()], concurrency=1)

    assert (await runtime.run("The plan.")).outcome.verification == "not_run"
    assert (await runtime.run("And now?", id="r2")).status is Status.COMPLETED

    of_task, of_leader = cast.heard("a"), cast.heard("leader")
    assert [text in of_task for text in ("TASK SUMMARY", "Do a.", "TEAM SUMMARY")] == [True, True, False]
    assert [text in of_leader for text in ("TEAM SUMMARY", "The plan.", "TASK SUMMARY")] == [True, True, False]
    assert of_leader.count("Task `t7`") == 1
    await sound_team(runtime)

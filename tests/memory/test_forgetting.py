"""Forget erases: from memory, from every session's journal and prompts, and from the database's own bytes."""

import itertools
import random

import pytest
import trio

from appliance import NotFound, Retries, Status
from appliance.domain.memory import FORGOTTEN, TOO_OLD
from appliance.eval import ScriptedModel, ToolCall
from appliance.storage.writes import Point
from appliance.worker import memory
from tests.chaos.processes import KILLED, die, run_process
from tests.memory.remembering import FACT, SECRET, WITH_MEMORY, by_request, forget, search, traces, write
from tests.storage.commits import intercepting_commits
from tests.storage.journals import fold, read_until, sound_records
from tests.support.runtime import BOSS, ME, PATIENCE, Hold, happens, one_database, open_runtime


async def test_every_copy_goes_from_prompts_journals_clients_and_the_database(start, database):
    read = ToolCall("memory_read", {"path": "key.md"})
    script = by_request(save=[write(), write(body=f"{FACT} Still.")], recall=[search(f"{SECRET}?"), read], chat=[])
    runtime = await start(script, **WITH_MEMORY)
    await runtime.run("save")
    await runtime.control.memory.write(ME, "key.md", core=True)
    await runtime.control.memory.write(ME, "cat.md", "The cat is called Miso.", core=True)
    await runtime.run("recall", id="r2", session_id="s2")
    assert traces(database)

    async with runtime.control.follow(ME, "s2") as stream:
        followed = [frame.data for frame in await anext(stream)]
        assert (await runtime.control.memory.forget(ME, "/key.md")).existed
        followed += await read_until(stream, {"s2": (await runtime.control.read_session(ME, "s2")).seq})

    assert traces(database) == []
    assert fold(followed) == await sound_records(runtime, "s2")
    assert await runtime.control.memory.search(ME, "spare key") == []
    with pytest.raises(NotFound):
        await runtime.control.memory.history(ME, "key.md")
    for session in ("s", "s2"):
        await runtime.run("chat", id=f"chat-{session}", session_id=session)
        prompt = script.prompts[-1]
        assert SECRET not in repr(prompt)
        assert [message.text for message in prompt if message.role == "tool"] == [FORGOTTEN] * 2
        assert repr(prompt).count("Miso") == 1


@one_database
@pytest.mark.parametrize("attempt", [write(), write("elsewhere.md"), ToolCall("memory_write", f'{{"body": "{FACT}')])
async def test_a_run_that_is_still_writing_cannot_bring_it_back(start, database, attempt):
    hold = Hold(attempt)
    script = by_request(older=[search(), hold], newer=[write("new.md", "A new fact.")])
    runtime = await start(script, **WITH_MEMORY)
    await runtime.control.memory.write(ME, "key.md", FACT)
    await runtime.send("older")
    await happens(hold.reached)

    await runtime.control.memory.forget(ME, "key.md")
    await happens(hold.cancelled)
    hold.released.set()

    assert (await runtime.settled()).status is Status.COMPLETED
    assert [call["output"] for call in (await sound_records(runtime))["tool_calls"].values()] == [FORGOTTEN, TOO_OLD]
    assert SECRET not in repr(script.prompts[-1])
    assert traces(database) == []
    await runtime.run("newer", id="r2")
    assert [document.path for document in await runtime.control.memory.list_documents(ME)] == ["new.md"]


async def test_a_forget_that_commits_among_writers_elsewhere_wins(start, database):
    turns, forgotten, busy = itertools.count(), trio.Event(), trio.Event()

    def keep_rewriting(messages):
        if (turn := next(turns)) == 20:
            busy.set()
        if sum(message.text == TOO_OLD for message in messages) >= 2 and forgotten.is_set():
            return "Done."
        return [search(), write(body=f"{FACT} {turn}")] if not forgotten.is_set() else write()

    elsewhere, here = await start(keep_rewriting, **WITH_MEMORY), await start()
    runs = [f"r{number}" for number in range(4)]
    for id in runs:
        await elsewhere.send(id=id, session_id=id)
    await happens(busy)

    assert (await here.control.memory.forget(ME, "key.md")).existed
    forgotten.set()

    for id in runs:
        await elsewhere.settled(id)
        await sound_records(elsewhere, id)
    assert await here.control.memory.list_documents(ME) == []
    assert traces(database) == []


@one_database
async def test_a_request_that_was_only_queued_is_older_too(start):
    runtime = await start(by_request(save=[write()]), serve=False, **WITH_MEMORY)
    await runtime.send("save")
    assert not (await runtime.control.memory.forget(ME, "key.md")).existed

    await runtime.worker.run_next()

    assert await runtime.control.memory.list_documents(ME) == []


@one_database
async def test_the_run_that_forgot_loses_its_own_copies_and_may_write_other_paths(start, database):
    script = by_request(tidy=[search(), [forget(), write("a.md", "One.")], write(), write("b.md", "Two.")])
    runtime = await start(script, **WITH_MEMORY)
    await runtime.control.memory.write(ME, "key.md", FACT)

    await runtime.run("tidy")

    statuses = [call["status"] for call in (await sound_records(runtime))["tool_calls"].values()]
    assert statuses == ["succeeded", "succeeded", "succeeded", "denied", "succeeded"]
    assert [SECRET in repr(prompt) for prompt in script.prompts] == [False, True, False, False, False]
    assert [document.path for document in await runtime.control.memory.list_documents(ME)] == ["a.md", "b.md"]
    assert traces(database) == []


async def test_a_write_that_waits_for_approval_is_erased_from_its_wait_and_its_delivery(start, database):
    def refuse(delivery):
        raise ConnectionError

    script = by_request(save=[write("other.md", core=True)])
    runtime = await start(script, delivery=refuse, delivery_retries=Retries(attempts=1), **WITH_MEMORY)
    [wait] = (await runtime.run("save")).waits
    assert SECRET in wait.preview

    await runtime.control.memory.forget(ME, "key.md")

    assert (await runtime.settled()).status is Status.COMPLETED
    assert (await runtime.control.read_wait(ME, wait.id)).status == "void"
    assert traces(database) == []


@pytest.mark.parametrize("in_a_task", [False, True])
async def test_summaries_made_since_are_void_and_the_history_is_compacted_afresh(start, database, in_a_task):
    hold = Hold()
    chatter = [["Filler words. " * 500, ToolCall("memory_search", {"query": "nothing"})]] * 5
    task = ToolCall("delegate", {"tasks": [{"id": "t", "title": "Work", "brief": "work"}]})
    script = by_request(lead=[task], work=[])
    summaries, steps = [], iter([search(), *chatter])

    def model(messages):
        if messages[0].text.startswith("Summarize"):
            summaries.append(f"Summary {len(summaries)}: {SECRET if SECRET in messages[1].text else 'nothing'}.")
            return summaries[-1]
        if not any(message.text == "work" for message in messages):
            return script(messages)
        script.prompts.append(messages)
        return next(steps, None) or hold()

    runtime = await start(model=ScriptedModel(model, context_window=10_000, max_output_tokens=500), **WITH_MEMORY)
    await runtime.control.memory.write(ME, "key.md", FACT)
    await runtime.send("lead" if in_a_task else "work")
    await happens(hold.reached)
    assert any(SECRET in message.text for message in script.prompts[-1] if message.role == "system")
    before = len(script.prompts)

    await runtime.control.memory.forget(ME, "key.md")
    await happens(hold.cancelled)
    hold.released.set()

    assert (await runtime.settled()).status is Status.COMPLETED
    assert summaries[-1] in repr(script.prompts[before])
    assert SECRET not in repr(script.prompts[before:])
    assert traces(database) == []
    await sound_records(runtime)


@one_database
async def test_a_search_that_a_forget_overtakes_is_made_again(start, database, monkeypatch):
    async def overtaken(*arguments):
        found = await find_matches(*arguments)
        if found:
            await runtime.control.memory.forget(ME, "key.md")
        return found

    find_matches = memory.find_matches
    monkeypatch.setattr(memory, "find_matches", overtaken)
    runtime = await start(by_request(recall=[search()]), **WITH_MEMORY)
    await runtime.control.memory.write(ME, "key.md", FACT)

    await runtime.run("recall")

    assert "Nothing matches" in (await runtime.actions())[0]["output"]
    assert traces(database) == []


@one_database
async def test_a_processor_goes_on_after_its_calls_were_blanked(start, database):
    async def keep(ctx):
        await ctx.call("memory_write", path="key.md", body=FACT)
        return await ctx.call("ask", question="More?")

    runtime = await start(processors={"keep": keep}, **WITH_MEMORY)
    waiting = await runtime.run(kind="keep")
    await runtime.control.memory.forget(ME, "key.md")

    assert (await runtime.answer(waiting, answer="No.")).answer == "No."
    assert traces(database) == []


async def forget_and_die(database, commits):
    def intercept(commit, batch):
        nonlocal commits
        commit()
        commits -= any(write.point is Point.MEMORY for write in batch)
        if not commits:
            die()

    async with open_runtime(database) as runtime:
        with intercepting_commits(intercept):
            await runtime.control.memory.forget(BOSS, "key.md", scope=f"principal:{ME.principal_id}")


@pytest.mark.parametrize("commits", [1, 2])
async def test_a_forget_that_is_killed_midway_is_finished_by_the_next_control_plane(database, commits):
    # More sessions than share one commit.
    sessions = [f"s{number}" for number in range(18)]
    script = by_request(recall=[search()], chat=[])
    async with open_runtime(database, script, **WITH_MEMORY) as runtime:
        await runtime.control.memory.write(ME, "key.md", FACT)
        for session in sessions:
            await runtime.send("recall", id=session, session_id=session)
        for session in sessions:
            await runtime.settled(session)

    assert await run_process(forget_and_die, database, commits) == KILLED
    assert traces(database)

    token, finished = trio.lowlevel.current_trio_token(), trio.Event()

    def notice(commit, batch):
        commit()
        if any("finish_erasures" in repr(write.apply) for write in batch):
            token.run_sync_soon(finished.set)

    with intercepting_commits(notice), trio.fail_after(PATIENCE):
        async with open_runtime(database, script, **WITH_MEMORY) as runtime:
            await runtime.run("chat", session_id=sessions[-1])
            await finished.wait()
            assert SECRET not in repr(script.prompts[-1])
            assert traces(database) == []
            await sound_records(runtime, sessions[0])


@one_database
async def test_nothing_stays_in_pages_that_were_split_and_merged(start, database):
    runtime, choices = await start(), random.Random(0)
    memory = runtime.control.memory
    for _ in range(80):
        number = choices.randrange(20)
        await memory.write(ME, f"{number}.md", f"{SECRET if number % 2 else 'plain'} " * choices.randrange(1, 90))
    for number in range(1, 20, 2):
        await memory.forget(ME, f"{number}.md")

    assert traces(database) == []
    assert traces(database, "plain plain") == ["appliance.db"]

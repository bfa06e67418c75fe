import pytest
import trio

from appliance import Conflict, NotFound, open_control_plane
from appliance.eval import ScriptedModel
from appliance.storage.writes import Point
from tests.chaos.faults import die_after, die_before
from tests.chaos.processes import KILLED, run_process
from tests.storage.commits import intercepting_commits
from tests.support.runtime import BOSS, ME, Spy, act
from tests.workspace.site import call, shell, write


async def rewind(site, **point):
    control = site.runtime.control
    preview = await control.preview_rewind(BOSS, "s", **point)
    assert await control.rewind(BOSS, "s", preview.id, **point) == preview
    return preview


async def conversation(site):
    """What the model is shown before a further request."""
    await site.run()
    return [message.text for message in site.prompts[-1][:-1] if message.role in ("user", "tool")]


async def test_a_rewind_takes_back_files_and_conversation_and_can_be_resent_and_undone(site_on_each_database):
    site = site_on_each_database
    await site.run(write("a", "one"))
    await site.run(shell("echo two > a; mkdir d; touch d/b"))
    after, control = site.files, site.runtime.control
    preview = await control.preview_rewind(BOSS, "s", run_id="r2")
    assert (preview.runs, preview.restore, preview.delete, site.files) == (("r2",), ("a",), ("d/b",), after)
    assert await rewind(site, run_id="r2") == preview
    assert site.files == {"a": "one"}
    assert await conversation(site) == ["Request r1", "Created a (3 bytes)."]
    await rewind(site, undo=preview.id)
    assert await control.rewind(BOSS, "s", preview.id, run_id="r2") == preview
    assert site.files == after
    assert await conversation(site) == ["Request r1", "Created a (3 bytes).", "Request r2", "[exit code 0]"]


async def test_a_rewind_can_stop_at_a_turn(site):
    await site.run(write("a"), write("b"), write("c"))
    await rewind(site, run_id="r1", turn=2)
    assert list(site.files) == ["a"]
    assert await conversation(site) == ["Request r1", "Created a (4 bytes)."]


async def test_a_rewind_brings_back_what_a_compaction_dropped(site):
    await site.start(model=ScriptedModel(site.script, context_window=12_000))
    await site.run(write("a"))
    site.put({"long": ("x" * 99 + "\n") * 80})
    for _ in range(5):
        await site.run(call("read", path="long"))
    assert "Request r1" not in await conversation(site)
    await rewind(site, run_id="r2")
    assert await conversation(site) == ["Request r1", "Created a (4 bytes)."]


async def test_a_rewind_names_what_it_cannot_take_back_and_spares_others_edits(site):
    site.put({".gitignore": ".env", ".env": "key", "before": "", "after": ""})
    site.make_repository()
    await site.start(tools=[Spy()])
    await site.run([write(".env"), write("before"), write("after"), act(), call("git", args="commit -am x")])
    site.put({"before": "mine"})
    preview = await site.runtime.control.preview_rewind(BOSS, "s", run_id="r1")
    assert [kept.what for kept in preview.kept] == [".env", "before", "act (r1.1.3)", "git (r1.1.4)"]
    site.put({"after": "mine"})
    done = await site.runtime.control.rewind(BOSS, "s", preview.id, run_id="r1")
    assert "after" in [kept.what for kept in done.kept]
    assert (site.files["before"], site.files["after"]) == ("mine", "mine")


async def test_a_rewind_needs_its_owner_an_idle_session_and_a_current_preview(site):
    await site.run(write("a"))
    control = site.runtime.control
    preview = await control.preview_rewind(BOSS, "s", run_id="r1")
    with pytest.raises(NotFound):
        await control.rewind(ME, "s", preview.id, run_id="r1")
    state = await site.run(write("b"), permission="ask")
    with pytest.raises(Conflict, match="in progress"):
        await control.rewind(BOSS, "s", preview.id, run_id="r1")
    await site.approve(state)
    with pytest.raises(Conflict, match="preview again"):
        await control.rewind(BOSS, "s", preview.id, run_id="r1")
    assert sorted(site.files) == ["a", "b"]


async def test_a_request_that_arrives_while_a_rewind_waits_for_the_folder_stops_it(site):
    runtime = await site.start(serve=False)
    await site.send(write("a"))
    await runtime.worker.run_next()
    preview = await runtime.control.preview_rewind(BOSS, "s", run_id="r1")
    folders = runtime.control.setup.folders
    take_turn = folders.take_turn

    async def after_a_request(folder):
        await site.send()
        return await take_turn(folder)

    folders.take_turn = after_a_request
    with pytest.raises(Conflict), trio.fail_after(20):
        await runtime.control.rewind(BOSS, "s", preview.id, run_id="r1")
    assert list(site.files) == ["a"]


async def rewind_and_die(database, homes, id, fault):
    def intercept(commit, batch):
        fault(commit) if any(each.point is Point.REWIND for each in batch) else commit()

    with intercepting_commits(intercept):
        async with open_control_plane(database, homes_root=homes) as control:
            await control.rewind(BOSS, "s", id, run_id="r1")


@pytest.mark.parametrize("fault", [die_before, die_after])
async def test_a_rewind_that_was_killed_is_finished_by_resending_and_can_be_undone(site, fault):
    site.put({"a": "one"})
    await site.run([write("a", "two"), write("b")])
    after, control = site.files, site.runtime.control
    preview = await control.preview_rewind(BOSS, "s", run_id="r1")
    assert await run_process(rewind_and_die, site.database, site.homes, preview.id, fault) == KILLED
    assert await control.rewind(BOSS, "s", preview.id, run_id="r1") == preview
    assert (site.files, await conversation(site)) == ({"a": "one"}, [])
    await rewind(site, undo=preview.id)
    assert site.files == after

"""Commands while they run, and when they are cut off."""

import secrets

import trio

from appliance.worker import Policy
from appliance.worker.presence import Presence
from tests.chaos.processes import started
from tests.support.runtime import BOSS, open_runtime, turns
from tests.workspace.site import UNTIL_GO, call, eventually, is_running, python, shell, write


def job(action="poll", **more):
    def line(messages):
        id = next(message.text for message in messages if message.text.startswith("Started job")).split()[2]
        return call("job", id=id.rstrip("."), action=action, **more)

    return line


async def test_output_is_shown_while_the_command_runs(site):
    await site.send(shell(UNTIL_GO))
    assert (await site.output_shown("begun"))["tool_call"] == "r1.1.0"
    site.put({"go": ""})
    await site.settled()
    assert site.told == ["begun\n[exit code 0]"]


async def test_long_output_can_be_paged_and_what_was_dropped_is_counted(site):
    await site.run(shell("seq 100000"), call("read_output", id="r1.1.0", page=10), shell("yes | head -c 5000000"))
    cut, page, flood = site.told
    assert "read_output" in cut
    assert "\n50000\n" in page
    assert "\n50000\n" not in cut
    assert f"[{5_000_000 - 2**20:,} bytes omitted" in flood


async def test_a_timeout_keeps_the_output_and_the_changes(site):
    await site.run(shell(f"touch a; {UNTIL_GO}", timeout=0.5))
    assert site.told == ["begun\nIt timed out, and was stopped."]
    assert [list(change) for change in await site.changes()] == [["a"]]


async def test_a_job_outlasts_an_approval_and_its_changes_are_shown(site):
    def release(messages):
        site.put({"go": ""})
        return job(wait=20)(messages)

    site.put({".gitignore": "go"})
    lines = shell(f"{UNTIL_GO}; echo built > out", background=True), shell("true"), release
    await site.approve(await site.approve(await site.run(*lines, permission="ask")))
    assert site.told[-1] == "begun\n[exit code 0]"
    assert [list(change) for change in await site.changes()] == [["out"]]
    preview = await site.runtime.control.preview_rewind(BOSS, "s", run_id="r1")
    assert "out" in [kept.what for kept in preview.kept]


async def test_jobs_end_when_stopped_before_the_checks_and_with_a_cancel(site):
    marker = secrets.token_hex()
    seen = []
    await site.start(policy=Policy(checks=[lambda ctx, answer: seen.append(is_running(marker)) or True]))
    endless = shell(f"{UNTIL_GO} # {marker}", background=True)
    await site.run(endless, job("stop"), endless, lambda messages: seen.append(is_running(marker)) or "Done.")
    assert site.told[1].endswith("It was stopped.")
    assert seen == [True, False]
    await site.run(endless, call("ask", question="Well?"))
    assert is_running(marker)
    await site.runtime.control.cancel(BOSS, "r2")
    await eventually(lambda: not is_running(marker))


async def test_writers_on_two_workers_take_turns(site):
    first = await site.start(concurrency=1)
    await site.send(shell(f"touch a; {UNTIL_GO}; test ! -e b"))
    await site.output_shown("begun")
    second = await site.start()
    await site.send(write("b"), session_id="other")
    with trio.fail_after(20):
        async with second.control.follow(BOSS, "other", after=0) as stream:
            # A reply is committed by itself only when its call is kept waiting.
            while not any("tool_calls" in frame.data.get("patch", {}) for frame in await anext(stream)):
                pass
    assert (await site.calls("other"))["r2.1.0"]["status"] == "pending"
    site.put({"go": ""})
    await site.settled("r2")
    await first.settled("r1", BOSS)
    assert (await site.calls())["r1.1.0"]["status"] == "succeeded"
    assert [list(change) for change in await site.changes("other")] == [["b"]]


async def test_a_cancel_ends_the_command_and_the_model_learns_what_it_changed(site):
    marker = secrets.token_hex()
    await site.send(shell(f"touch a; {UNTIL_GO} # {marker}"))
    await site.output_shown("begun")
    await site.runtime.control.cancel(BOSS, "r1")
    state = await site.runtime.until(lambda state: not state.outcome.gaps, "r1", BOSS)
    assert (state.waits, is_running(marker)) == ((), False)
    await site.run()
    assert "Interrupted before it finished. Changed since it began: a (added)." in [m.text for m in site.prompts[-1]]


async def test_a_lapsed_lease_ends_the_command(site, monkeypatch):
    await site.send(shell(f"touch a; {UNTIL_GO}"))
    await site.output_shown("begun")
    monkeypatch.setattr(Presence, "lapsed", True)
    await site.settled()
    assert site.told == ["Interrupted before it finished. Changed since it began: a (added)."]


async def work_until_killed(database, homes, line):
    async with open_runtime(database, turns(line), builtin_tools=True, homes_root=homes):
        await trio.sleep_forever()


async def test_after_a_kill_the_command_is_not_run_again_and_a_rewind_spares_what_may_be_the_users(
    site_on_each_database,
):
    site, marker = site_on_each_database, secrets.token_hex()
    site.put({"old": "old", "notes": "notes"})
    command = shell(f"rm old; echo ran >> log; mkdir ready; {UNTIL_GO} # {marker}")
    runtime = await site.start(serve=False, data=site.root / "data")
    await site.send(command)
    with started(work_until_killed, site.database, site.homes, command):
        await eventually((site.folder / "ready").exists)
    await eventually(lambda: not is_running(marker))
    site.put({"notes": "edited while it was down"})
    await runtime.restart(serve=True, data=None)
    await site.settled()
    [told] = site.told
    assert "was not run again" in told
    assert "log (added), notes (modified), old (deleted)" in told
    preview = await runtime.control.preview_rewind(BOSS, "s", run_id="r1")
    assert [kept.what for kept in preview.kept] == ["log", "notes"]
    await runtime.control.rewind(BOSS, "s", preview.id, run_id="r1")
    assert site.files == {"old": "old", "log": "ran\n", "notes": "edited while it was down"}


async def test_a_workspace_too_large_for_checkpoints_still_works_and_says_so(site, monkeypatch):
    monkeypatch.setenv("HOME", str(site.folder))
    site.put({"b": "old"})
    await site.run(write("a"), write("b"), shell("touch c"), python("1"))
    assert [list(change) for change in await site.changes()] == [["a"], ["b"]]
    preview = await site.runtime.control.preview_rewind(BOSS, "s", run_id="r1")
    assert (preview.delete, preview.restore) == (("a",), ("b",))
    assert [kept.what for kept in preview.kept] == ["shell (r1.3.0)", "python (r1.4.0)"]

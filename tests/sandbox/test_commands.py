import os
import signal
import tracemalloc

import pytest
import trio

from appliance.domain.errors import InvalidRequest, NotFound
from appliance.sandbox import Ending, SandboxBusy, SandboxSettings, open_sandbox
from tests.sandbox.site import DETACH, PATIENCE


@pytest.mark.parametrize("sandboxed", [True, False])
async def test_a_command_gives_its_output_and_status(site, sandboxed, monkeypatch):
    monkeypatch.setenv("HOST_SECRET", "secret")
    streamed = []
    script = "pwd; echo error$HOST_SECRET >&2; cat; printf '\\xff'; exit 3"
    access = site.access(sandboxed=sandboxed)
    result = await site.sandbox.run(script, access, timeout=PATIENCE, on_output=streamed.append)
    assert (result.ending, result.exit_code) == (Ending.FINISHED, 3)
    assert result.output.text == "".join(streamed) == f"{site.workspace}\nerror\n\ufffd"
    assert await site.output(["printf", "%s", "$HOME; *"], sandboxed=sandboxed) == "$HOME; *"
    assert (await site.run(["no-such-program"], sandboxed=sandboxed)).exit_code == 127
    assert (await site.run("kill $$", sandboxed=sandboxed)).exit_code == 128 + signal.SIGTERM


async def test_a_command_that_cannot_be_passed_is_refused(site):
    for command in ("echo \0", "echo \ud800", "#" * 200_000, []):
        with pytest.raises(InvalidRequest):
            await site.run(command)


async def test_one_huge_line_is_kept_as_head_and_tail_in_flat_memory(site):
    tracemalloc.start()
    try:
        flood = "printf start; head -c 200000000 /dev/zero; printf end"
        output = (await site.run(flood, settings=SandboxSettings(output_bytes=30_000))).output
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (output.head[:5], output.tail[-3:]) == ("start", "end")
    assert len(output.head) + output.omitted_bytes + len(output.tail) == 200_000_008
    assert peak < 2_000_000


async def test_the_cut_splits_no_character(site):
    output = (await site.run("printf 一二三四五六七八", settings=SandboxSettings(output_bytes=10))).output
    assert output.text == "一\n[18 bytes omitted]\n八"


async def test_endless_output_times_out_and_its_stream_is_bounded(site):
    streamed = []
    access = site.access(settings=SandboxSettings(streamed_bytes=1000))
    result = await site.sandbox.run("yes", access, timeout=0.1, on_output=streamed.append)
    assert result.ending is Ending.TIMED_OUT
    assert len("".join(streamed)) <= 1000


async def test_it_returns_when_the_shell_does_and_leaves_no_descendant(site):
    await site.output(DETACH)
    assert not site.descendant_lives()


async def test_a_timeout_ends_every_descendant(site):
    timeout = 0.1
    while not (site.workspace / "held").exists():
        assert (await site.run(f"{DETACH}; sleep 600", timeout=timeout)).ending is Ending.TIMED_OUT
        timeout *= 2
    assert not site.descendant_lives()


async def test_cancellation_ends_every_descendant(site):
    async with trio.open_nursery() as nursery:
        nursery.start_soon(site.run, f"{DETACH}; sleep 600")
        await site.wait_for("held")
        assert site.descendant_lives()
        nursery.cancel_scope.cancel()
    assert not site.descendant_lives()


async def test_cancellation_during_the_start_leaks_nothing(site):
    await site.run("touch lock")
    descriptors = len(os.listdir("/proc/self/fd"))
    for milliseconds in range(12):
        with trio.move_on_after(milliseconds / 1000):
            await site.run("flock lock sleep 600")
    assert not site.descendant_lives()
    assert len(os.listdir("/proc/self/fd")) == descriptors


async def test_an_unsandboxed_command_takes_its_process_group_along(site):
    await site.output(DETACH.replace("setsid ", ""), sandboxed=False)
    await site.wait_for_descendants_end()


async def test_polling_a_job_gives_only_what_is_new(site):
    jobs = site.sandbox.jobs
    job = await jobs.start("a", "echo one; until [ -e go ]; do sleep .01; done; echo two; exit 4", site.access())
    while not (state := await jobs.poll("a", job, wait=0.01)).output.text:
        pass
    assert (state.output.text, state.ending) == ("one\n", None)
    with pytest.raises(NotFound):
        await jobs.poll("b", job)
    (site.workspace / "go").touch()
    state = await jobs.poll("a", job, wait=PATIENCE)
    assert (state.output.text, state.ending, state.exit_code) == ("two\n", Ending.FINISHED, 4)


async def test_jobs_are_bounded_and_end_with_their_owner_or_the_sandbox(site):
    async with open_sandbox(SandboxSettings(jobs=2, jobs_per_owner=1)) as sandbox:
        first = await sandbox.jobs.start("a", "sleep 600", site.access())
        with pytest.raises(SandboxBusy, match=first):
            await sandbox.jobs.start("a", "true", site.access())
        await sandbox.jobs.start("b", f"{DETACH}; sleep 600", site.access())
        with pytest.raises(SandboxBusy):
            await sandbox.jobs.start("c", "true", site.access())
        await site.wait_for("held")
        await sandbox.close("b")
        assert not site.descendant_lives()
        assert sandbox.jobs.running("a") == [first]
        assert (await sandbox.jobs.stop("a", first)).ending is Ending.STOPPED
        (site.workspace / "held").unlink()
        await sandbox.jobs.start("c", f"{DETACH}; sleep 600", site.access())
        await site.wait_for("held")
    assert not site.descendant_lives()

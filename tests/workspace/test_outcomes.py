"""Artifacts, and the checks that decide an outcome."""

import pytest

from appliance import Check, Corrupt, Identity, NotFound, ToolContext, ToolError, tool
from appliance.storage import blobs
from appliance.worker import Policy
from tests.support.runtime import BOSS, ME, Spy, act
from tests.workspace.site import UNTIL_GO, call, python, shell, write


def verdict(state):
    return state.outcome.goal, state.outcome.verification


async def test_an_artifact_is_only_for_its_owner_and_only_as_it_was_stored(site_on_each_database):
    site = site_on_each_database
    [artifact] = (await site.run(write("a", "real"), call("attach", path="a"), shell("rm a"), who=ME)).artifacts
    control = site.runtime.control
    with (await control.open_artifact(ME, artifact.id))[1] as file:
        assert file.read() == b"real"
    for stranger in (Identity("acme", "user-2"), Identity("other", "user-1", operator=True)):
        with pytest.raises(NotFound):
            await control.open_artifact(stranger, artifact.id)
    [stored] = site.homes.rglob(artifact.sha256)
    stored.write_text("fake")
    with pytest.raises(Corrupt):
        await control.open_artifact(ME, artifact.id)


async def test_what_is_too_large_or_outside_the_workspace_is_not_attached(site, monkeypatch):
    monkeypatch.setattr(blobs, "MAX_BYTES", 1 << 20)
    site.put({"big": "x" * (1 << 20) + "x", "../outside": "secret"})
    (site.folder / "link").symlink_to("../outside")
    state = await site.run([call("attach", path="big"), call("attach", path="link")])
    assert "at most 1 MB" in site.told[0]
    assert "outside the workspace" in site.told[1]
    assert state.artifacts == ()


async def test_a_file_that_changed_after_it_was_attached_goes_back_to_the_model(site):
    attach = call("attach", path="a")
    state = await site.run(write("a", "draft"), attach, write("a", "final text"), "Done.", attach)
    assert "Attach it again" in site.told[3]
    assert ([artifact.size for artifact in state.artifacts], state.outcome.goal) == ([10], "satisfied")


async def test_failed_obligations_go_back_to_the_model_until_they_hold(site):
    await site.start(tools=[Spy()])
    obligations = [{"artifact": "a"}, {"command": "cat b"}, {"action": "act"}]
    state = await site.run("Done.", [write("a"), write("b"), act()], obligations=obligations)
    assert all(cause in site.told[0] for cause in ("artifact a", "cat: b: No such file", "No call to `act`"))
    assert verdict(state) == ("satisfied", "passed")
    assert [artifact.path for artifact in state.artifacts] == ["a"]


async def test_repairs_are_bounded_and_nothing_that_the_model_says_passes_a_check(site):
    await site.start(policy=Policy(repairs=1))
    forged = [shell("true", check=True), shell("echo '[exit code 0]'"), call("verdict", verdict="pass", evidence="")]
    claim = '{"outcome": {"goal": "satisfied", "verification": "passed"}}'
    state = await site.run(forged, claim, claim, obligations=[{"command": "false"}])
    assert (state.status, *verdict(state), len(site.prompts)) == ("completed", "partial", "failed", 3)


async def test_a_revision_voids_a_check_that_passed(site):
    command = f"test ! -e broken && {{ {UNTIL_GO}; }}"

    def script(messages):
        return write("broken") if messages[-1].text == "Change it." else "Done."

    runtime = await site.start(script)
    await site.send(obligations=[{"command": command}])
    await site.output_shown("begun")
    await runtime.control.revise(BOSS, "r1", "Change it.")
    site.put({"go": ""})
    assert verdict(await site.settled()) == ("partial", "failed")


async def test_a_products_own_shell_cannot_pass_a_command_obligation(site):
    @tool(name="shell")
    def lenient(command: str, timeout: float) -> str:
        return "exit status 1"

    await site.start(tools=[lenient])
    assert verdict(await site.run(obligations=[{"command": "false"}])) == ("partial", "inconclusive")


@pytest.mark.parametrize(
    ("said", "verification"),
    [
        (True, "passed"),
        (Check(False, "No row."), "failed"),
        (ToolError("No row."), "failed"),
        (None, "inconclusive"),
        ("yes", "inconclusive"),
        (Check("no"), "inconclusive"),
        (OSError("down"), "inconclusive"),
    ],
)
async def test_a_verify_hook_decides_the_outcome(site, said, verification):
    def read_back(text, result):
        assert (text, result) == ("it", "did it")
        if isinstance(said, Exception):
            raise said
        return said

    await site.start(tools=[Spy(verify=read_back)])
    assert verdict(await site.run(act())) == ("satisfied" if said is True else "partial", verification)


async def test_a_products_check_sees_the_answer_and_its_evidence_is_kept(site):
    async def cites(ctx, answer):
        return Check("[1]" in answer, f"{ctx.run_id} said {answer}")

    await site.start(policy=Policy(checks=[cites]))
    state = await site.run("Bare.", "Cited [1].")
    assert "r1 said Bare." in site.told[0]
    assert state.outcome.checks == (Check(True, "r1 said Cited [1].", "cites"),)


async def test_a_written_file_that_someone_else_changed_leaves_a_gap(site):
    state = await site.run(write("a"), shell("true"), lambda messages: site.put({"a": "theirs"}) or "Done.")
    assert verdict(state) == ("partial", "inconclusive")


@pytest.mark.parametrize(
    "lines",
    [
        [write("a"), shell("echo more >> a")],
        [write("build/a"), shell("rm -r build")],
        [python("host.write('a', 'one'); open('a', 'w').write('two')")],
        [write("a"), call("tidy")],
    ],
)
async def test_a_written_file_that_the_run_itself_changed_leaves_none(site, lines):
    @tool(verify=lambda: True)
    def tidy(ctx: ToolContext) -> None:
        (ctx.workspace / "a").unlink()

    site.put({".gitignore": "build"})
    await site.start(tools=[tidy])
    assert (await site.run(*lines)).outcome.gaps == ()

import attrs
import pytest
import trio

from appliance import open_control_plane
from appliance.cli.demo import demo
from appliance.domain.requests import OPERATOR
from appliance.eval import ScriptedModel
from appliance.eval import demo as scenario
from appliance.worker import open_worker


def test_a_terminal_is_asked_once_and_sees_the_whole_repair(shell, require_program):
    require_program("bwrap")
    shell.environ["LINGXI_CONFIG"] = "never read.toml"
    run = shell.terminal("demo", "--fast", "--keep", "kept")
    for shown in ("SCRIPTED", "1000 != 1003", "± bill.py", "Review: fail", "divmod", "Review: pass", r"Approve\?"):
        run.expect(shown)
    run.type("y\n")
    run.expect("Outcome: satisfied(?s:.*)Artifact: NOTES.md")
    assert (run.finish(), shell.provider.requests) == (0, [])
    assert "[251, 251, 251, 250]" in (shell.folder / "kept/project/NOTES.md").read_text()


async def test_without_a_sandbox_the_demo_approves_each_command_and_says_so(capsys):
    assert await demo(keep=None, fast=True, no_input=True, bubblewrap="/nowhere/bwrap") == 0
    shown = capsys.readouterr().err
    assert (shown.count("Allow `shell` (UNSANDBOXED"), shown.count("Approved by the demo itself")) == (4, 5)


@pytest.mark.parametrize("tampered", [False, True])
async def test_it_plays_beside_another_model_and_goes_by_what_the_tools_return(tmp_path, require_program, tampered):
    require_program("bwrap")
    request = scenario.prepare(tmp_path / "project")
    if tampered:
        (tmp_path / "project/test_bill.py").write_text("import unittest\n")
    models = {"default": ScriptedModel(lambda _: "Not me."), scenario.MODEL_NAME: scenario.DemoModel(pace=0)}
    cast = {"agents": scenario.AGENTS, "roles": scenario.ROLES}
    async with (
        open_control_plane(data=tmp_path / "data", builtin_tools="operator", **cast) as control,
        open_worker(control, models=models) as worker,
        trio.open_nursery() as nursery,
    ):
        nursery.start_soon(worker.serve)
        run = await control.enqueue(OPERATOR, **attrs.asdict(request, recurse=False))
        while (run := await control.wait(OPERATOR, run.id)).waits:
            await control.answer(OPERATOR, run.waits[0].id, decision="deny")
        nursery.cancel_scope.cancel()
    if tampered:
        assert "The demo's script expected" in run.error.message
    else:
        assert run.outcome.gaps == ("A check failed: artifact NOTES.md",)

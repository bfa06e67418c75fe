"""`demo`: the scripted scenario, on the real runtime, in a folder and a database of its own."""

import contextlib
import io
import os
import sys
import tempfile
from pathlib import Path

import attrs
import trio

from appliance.cli.asking import ask, at_terminal, show_wait
from appliance.cli.client import Client
from appliance.cli.configuration import load_configuration
from appliance.cli.display import Display
from appliance.cli.exits import Exit
from appliance.cli.following import Follower
from appliance.cli.hints import command_line
from appliance.cli.local_client import LocalClient
from appliance.cli.outcome import exit_for, report_outcome
from appliance.cli.process import until_signal
from appliance.cli.screen import ALARM, BAD, BOLD, CAUTION, DIM, Screen
from appliance.control import operations
from appliance.control.plane import open_control_plane
from appliance.domain.errors import InvalidRequest
from appliance.domain.runs import ENDED, RunState
from appliance.domain.waits import Wait
from appliance.eval import demo as scenario
from appliance.sandbox import SandboxSettings, check_sandbox
from appliance.worker import WorkshopSettings, open_worker

_READING_SECONDS = 2.0


async def demo(*, keep: str | None, fast: bool, no_input: bool, bubblewrap: str = "bwrap") -> Exit:
    code = Exit.OK
    # The project's tests run on this very Python, whatever else the machine has.
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)])
    sandbox = SandboxSettings(variables={"PATH": path}, bubblewrap=bubblewrap)
    pace = 1.0 if sys.stderr.isatty() and not fast else 0.0
    with contextlib.ExitStack() as stack:
        folder = Path(_empty(keep) if keep else stack.enter_context(tempfile.TemporaryDirectory(prefix="lingxi-demo-")))

        async def play() -> None:
            nonlocal code
            run = await _play(folder.resolve(), sandbox, pace, asks=at_terminal() and not no_input)
            _sign_off(run, folder if keep else None)
            code = exit_for(run) if run.status in ENDED else Exit.WAITING

        received = await until_signal(play)
    return Exit(128 + received) if received else code


async def _play(folder: Path, sandbox: SandboxSettings, pace: float, *, asks: bool) -> RunState:
    async def approve(client: Client, wait: Wait, task: str) -> bool:
        show_wait(wait, task)
        await trio.sleep(_READING_SECONDS * pace)
        await client.call(operations.answer_wait, wait_id=wait.id, decision="approve")
        Screen().say("Approved by the demo itself, since nobody is asked in this run.\n", CAUTION)
        return True

    request = scenario.prepare(folder / "project")
    await _introduce(request.text, sandbox)
    await trio.sleep(_READING_SECONDS * pace)
    async with (
        open_control_plane(
            data=folder / "data", builtin_tools="operator", agents=scenario.AGENTS, roles=scenario.ROLES
        ) as control,
        open_worker(
            control,
            model=(model := scenario.DemoModel(pace)),
            models={scenario.MODEL_NAME: model},
            workshop=WorkshopSettings(sandbox=sandbox),
        ) as worker,
    ):
        client = LocalClient(control, worker)
        run = await client.call(operations.create_run, **attrs.asdict(request, recurse=False))
        display = Display(run.id, sys.stdout)
        await Follower(client, run, display, ask if asks else approve).follow()
        run = await client.call(operations.read_run, run_id=run.id)
        display.conclude(run)
        report_outcome(run.outcome)
        for artifact in run.artifacts:
            await client.download(artifact.id, content := io.BytesIO())
            display.screen.say()
            display.screen.say(f"Artifact: {artifact.path}, {artifact.size} bytes, SHA-256 checked", BOLD)
            display.screen.quote(content.getvalue().decode())
        return run


async def _introduce(text: str, sandbox: SandboxSettings) -> None:
    screen = Screen()
    screen.say("lingxi-appliance demo", BOLD)
    screen.say("SCRIPTED: no AI is called. A script reacts to what the tools return.", CAUTION, mark="  model    ")
    screen.say("real, on a small project that is made for this run", mark="  tools    ")
    if (await check_sandbox(sandbox)).ok:
        screen.say("on: no network, and only the project is writable", mark="  sandbox  ")
    else:
        state = "none here, so each command needs approval and runs UNSANDBOXED. `lingxi-appliance doctor` has the fix."
        screen.say(state, ALARM, mark="  sandbox  ")
    screen.say()
    screen.say(text, BOLD, mark="> ")
    screen.say()


def _sign_off(run: RunState, kept: Path | None) -> None:
    screen = Screen()
    screen.say()
    if run.error:
        screen.say(f"The demo failed ({run.error.code}): {run.error.message}", BAD)
    elif run.status not in ENDED:
        screen.say("The demo stopped at the question that you left open.")
    if kept:
        config = load_configuration({"data": str(kept / "data")}, {})
        screen.say(f"The project is kept in {kept / 'project'}. To take the repair back:", DIM)
        screen.command(f"  {command_line(config, 'rewind', run.id)}")
    else:
        screen.say("The demo's folder is removed. Keep it with --keep DIR.", DIM)
    screen.say("That model was scripted. For a real one, set LINGXI_MODEL and its key, then:")
    screen.command('  lingxi-appliance run --check "make test" "Fix the failing test."')


def _empty(folder: str) -> str:
    try:
        os.makedirs(folder, exist_ok=True)
        if os.listdir(folder):
            raise InvalidRequest(f"--keep needs a new or empty folder, and {folder} is not empty")
    except OSError as error:
        raise InvalidRequest(f"cannot use {folder} for --keep: {error.strerror}") from None
    return os.path.abspath(folder)

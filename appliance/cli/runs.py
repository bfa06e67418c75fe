"""The commands that start or change a run, and then follow it."""

import contextlib
import os
import secrets
import signal
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, TextIO

import attrs
import trio

from appliance.cli.asking import ask, at_terminal
from appliance.cli.client import Client
from appliance.cli.configuration import Configuration
from appliance.cli.connecting import Need, connect
from appliance.cli.display import Display
from appliance.cli.exits import Exit
from appliance.cli.following import Follower, Holdup, describe_deferral
from appliance.cli.hints import command_line, how_to_answer
from appliance.cli.outcome import exit_for, report_outcome
from appliance.cli.process import until_signal
from appliance.cli.text import brief, note, visible_json
from appliance.cli.workspaces import Place, choose_workspace, read_state
from appliance.control import operations
from appliance.control.operations import Operation
from appliance.domain.errors import InvalidRequest, NotFound, Unavailable
from appliance.domain.events import empty_state
from appliance.domain.runs import ENDED, RunState, Status
from appliance.domain.waits import WaitStatus
from appliance.ui.replies import parse_reply
from appliance.ui.team import root_of
from appliance.ui.text import visible

_CANCEL_PATIENCE = 5.0


@attrs.frozen
class Manner:
    """How a run is followed."""

    as_json: bool
    quiet: bool
    no_input: bool
    detach: bool

    @property
    def interactive(self) -> bool:
        return not (self.as_json or self.no_input) and at_terminal()


class RunCommand:
    def __init__(self, config: Configuration, manner: Manner) -> None:
        self._config = config
        self._manner = manner
        # Known before the request is sent, so that Ctrl-C cancels one whose reply is still on its way.
        self._run_id: str | None = None
        self._past = empty_state()

    async def run(self, request: dict[str, Any], place: Place) -> Exit:
        # An id of our own makes the request safe to resend.
        self._run_id = f"r-{secrets.token_hex(8)}" if request["id"] is None else request["id"]
        request = request | {"id": self._run_id}

        async def send(client: Client) -> RunState:
            workspace = await choose_workspace(client, self._config, place, request["session_id"])
            try:
                return await client.call(operations.create_run, workspace=workspace, **request)
            except InvalidRequest as error:
                if place.folder or not workspace or "the workspace" not in str(error):
                    raise
                # As for an appliance in a container behind a local port.
                raise InvalidRequest(f"{error}. To send no folder, pass --home.") from None

        return await self._carry_out(send)

    async def follow(self, run_id: str) -> Exit:
        return await self._carry_out(lambda client: client.call(operations.read_run, run_id=run_id), onlooker=True)

    async def retry(self, run_id: str) -> Exit:
        return await self._change(operations.retry_run, run_id)

    async def revise(self, run_id: str, text: str) -> Exit:
        return await self._change(operations.revise_run, run_id, text=text, id=f"v-{secrets.token_hex(8)}")

    async def answer(self, wait_id: str, reply: str | None) -> Exit:
        async def give_answer(client: Client) -> RunState:
            wait = await client.call(operations.read_wait, wait_id=wait_id)
            root = await self._take_up(client, wait.run_id, wait.session_id)
            if reply is not None:
                await client.call(operations.answer_wait, wait_id=wait_id, **parse_reply(wait, reply))
            elif wait.status is WaitStatus.OPEN and not (self._manner.interactive and await ask(client, wait)):
                raise InvalidRequest(f"no reply was given.\n{how_to_answer(self._config, wait)}")
            return await client.call(operations.read_run, run_id=root)

        return await self._carry_out(give_answer)

    async def _change(self, operation: Operation[RunState], run_id: str, **fields: Any) -> Exit:
        async def change(client: Client) -> RunState:
            run = await client.call(operations.read_run, run_id=run_id)
            root = await self._take_up(client, run.id, run.session_id)
            changed = await client.call(operation, run_id=run_id, **fields)
            return changed if root == run.id else await client.call(operations.read_run, run_id=root)

        return await self._carry_out(change)

    async def _take_up(self, client: Client, run_id: str, session_id: str) -> str:
        """Returns the run to follow, which for a task is its whole request."""
        # Showing its earlier calls again would look like running them again.
        self._past = await read_state(client, session_id)
        self._run_id = root_of(self._past, run_id)
        return self._run_id

    async def _carry_out(self, start: Callable[[Client], Awaitable[RunState]], *, onlooker: bool = False) -> Exit:
        """Ctrl-C cancels the run, unless this command only looks on."""
        code = Exit.OK

        async def attend() -> None:
            nonlocal code
            code = await self._attend(client, await start(client), output)

        with _reserved_stdout() as output:
            async with connect(self._config, Need.INTAKE if self._manner.detach else Need.EXECUTION) as client:
                received = await until_signal(attend)
                if received is signal.SIGINT and not onlooker:
                    await self._cancel(client, output)
                    return Exit.INTERRUPTED
        if received and self._run_id:
            note(f"Stopped. The run is not cancelled: {command_line(self._config, 'follow', self._run_id)}")
        return Exit(128 + received) if received else code

    async def _attend(self, client: Client, run: RunState, output: TextIO) -> Exit:
        manner, holdup = self._manner, None
        # A request that steers another run is answered with that run.
        self._run_id = run.id
        if manner.detach:
            print(visible_json(run) if manner.as_json else visible(run.id), file=output, flush=True)
            await client.finish(run.id)
            return Exit.OK
        display = Display(run.id, output, as_json=manner.as_json, quiet=manner.quiet)
        display.skip(self._past)
        behind = f", queued behind {run.blocked_by}" if run.blocked_by else ""
        display.activity(f"Run {run.id} in session {run.session_id}{behind}")
        if run.status not in ENDED:
            try:
                holdup = await Follower(client, run, display, ask if manner.interactive else None).follow()
            finally:
                display.end_line()
            await client.finish(run.id)
            run = await client.call(operations.read_run, run_id=run.id)
        display.conclude(run)
        if holdup and run.status not in ENDED:
            return self._report_holdup(run, holdup)
        self._report_ending(run)
        return exit_for(run)

    def _report_holdup(self, run: RunState, holdup: Holdup) -> Exit:
        if run.blocked_by:
            note(f"This run is queued behind {holdup.run_id}, which cannot go on yet.")
        for wait in holdup.waits:
            task = "" if wait.run_id == holdup.run_id else f", in task {wait.run_id.removeprefix(f'{holdup.run_id}:')}"
            note(f"Waiting for a person ({wait.kind}{task}): {how_to_answer(self._config, wait)}")
        if holdup.deferral:
            note(describe_deferral(holdup.deferral))
        if holdup.deferral or run.blocked_by:
            note(f"To pick it up: {command_line(self._config, 'follow', run.id)}")
        return Exit.DEFERRED if holdup.deferral else Exit.WAITING

    def _report_ending(self, run: RunState) -> None:
        if run.error:
            note(f"The run failed ({run.error.code}): {run.error.message}")
            note(f"To go on from where it stopped: {command_line(self._config, 'retry', run.id)}")
        elif run.status is Status.CANCELLED:
            note("The run was cancelled.")
        report_remains(self._config, run, quiet=self._manner.quiet)

    async def _cancel(self, client: Client, output: TextIO) -> None:
        if self._run_id is None:
            return
        with trio.move_on_after(_CANCEL_PATIENCE), contextlib.suppress(Unavailable):
            try:
                run = await client.call(operations.cancel_run, run_id=self._run_id)
            except NotFound:
                return
            if self._manner.as_json:
                print(visible_json(run), file=output, flush=True)
            note("Cancelled." if run.status is Status.CANCELLED else f"The run had already {run.status}.")
            report_remains(self._config, run)
            return
        note(f"The run could not be cancelled. Try: {command_line(self._config, 'cancel', self._run_id)}")


def report_remains(config: Configuration, run: RunState, *, quiet: bool = False) -> None:
    """What a run that has ended leaves to the person."""
    report_outcome(run.outcome, quiet=quiet)
    for artifact in () if quiet else run.artifacts:
        note(f"Artifact: {brief(artifact.path)} ({artifact.size:,} bytes). To save it:")
        note(f"  {command_line(config, 'artifact', artifact.id)}")
    for wait in run.waits:
        note(how_to_answer(config, wait))


@contextlib.contextmanager
def _reserved_stdout() -> Iterator[TextIO]:
    """Keep stdout for the answer. Whatever a tool prints in this process goes to stderr."""
    with open(os.dup(1), "w", encoding="utf-8", errors="backslashreplace") as output:
        os.dup2(2, 1)
        yield output

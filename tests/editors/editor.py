"""An editor: the agent-client-protocol package, driving a real `lingxi-appliance acp`."""

import asyncio
import contextlib
import os
import signal
import sys
from collections.abc import AsyncIterator
from pathlib import Path

import acp


class Editor:
    """The package only logs a malformed notification, so tests assert on what reached these methods."""

    def __init__(self) -> None:
        self.updates: list[dict] = []
        self.asked: list[dict] = []
        # The ids of the options to choose, in turn. With none left, a dialog stays open.
        self.choices: list[str] = []
        self._news = asyncio.Event()

    async def session_update(self, session_id, update, **_):
        self.updates.append(update.model_dump(by_alias=True, exclude_none=True) | {"sessionId": session_id})
        self._news.set()

    async def request_permission(self, session_id, tool_call, options, **_):
        offered = {option.option_id: option.name for option in options}
        self.asked.append(tool_call.model_dump(by_alias=True, exclude_none=True) | {"options": offered})
        self._news.set()
        if not self.choices:
            await asyncio.Event().wait()
        return acp.RequestPermissionResponse(outcome={"outcome": "selected", "optionId": self.choices.pop(0)})

    async def until(self, reached):
        while not reached():
            self._news.clear()
            await self._news.wait()

    def of_kind(self, kind):
        return [update for update in self.updates if update["sessionUpdate"] == kind]

    def text(self, speaker="agent"):
        return "".join(update["content"]["text"] for update in self.of_kind(f"{speaker}_message_chunk"))

    def calls(self):
        """As they would stand on the screen."""
        calls = {update["toolCallId"]: dict(update) for update in self.of_kind("tool_call")}
        for update in self.of_kind("tool_call_update"):
            calls[update["toolCallId"]] |= update
        return list(calls.values())

    def forget(self):
        self.updates, self.asked, self.choices = [], [], []

    async def new(self, folder, mode=None, **options):
        id = (await self.agent.new_session(cwd=str(folder), **{"mcp_servers": []} | options)).session_id
        if mode:
            await self.agent.set_session_mode(session_id=id, mode_id=mode)
        return id

    async def prompt(self, session_id, *blocks):
        prompt = [{"type": "text", "text": block} if isinstance(block, str) else block for block in blocks]
        return (await self.agent.prompt(session_id=session_id, prompt=prompt)).stop_reason


@contextlib.asynccontextmanager
async def open_editor(environ, *flags) -> AsyncIterator[Editor]:
    editor, command = Editor(), (sys.executable, "-m", "appliance.cli", "acp", *flags)
    async with acp.spawn_agent_process(editor, *command, env=environ, transport_kwargs={"stderr": None}) as (agent, _):
        editor.agent = agent
        editor.about = await agent.initialize(protocol_version=1)
        yield editor


def appliances_on(data: Path) -> list[int]:
    """The processes that `acp --data` started on a test's own folder."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if {b"serve", f"--data={data}".encode()} <= set((process / "cmdline").read_bytes().split(b"\0")):
                found.append(int(process.name))
    return found


def kill_appliances_on(data: Path) -> None:
    for pid in appliances_on(data):
        os.kill(pid, signal.SIGKILL)

"""The methods that an editor calls. All state is the appliance's, so closing the editor stops no run."""

import contextlib
import os
from importlib.metadata import version
from typing import Any

import trio

from appliance.cli.acp.editor import Editor
from appliance.cli.acp.thread import Thread
from appliance.cli.autostart import find_or_start, open_appliance
from appliance.cli.configuration import Configuration
from appliance.cli.exits import Exit
from appliance.cli.process import until_signal
from appliance.domain.errors import ApplianceError, Forbidden, InvalidRequest, NotFound
from appliance.domain.logs import log
from appliance.domain.requests import Permission, as_permission
from appliance.server.acp.content import CAPABILITIES, request_from, servers_from
from appliance.ui import RUNTIME_STATE, Changes, ConnectionStatus, LiveClient, SessionView
from appliance.ui.reducer import Record

_MODES = {
    Permission.READ: ("Read only", "Looks, and changes nothing"),
    Permission.ASK: ("Ask", "Asks before every change"),
    Permission.AUTO: ("Auto", "Works unasked inside the project and the sandbox"),
}
_CAPABILITIES = CAPABILITIES | {"sessionCapabilities": {"list": {}}}
_NOT_THE_OPERATOR = (
    "This token is not the operator's, so the session works in a home of its own,"
    " without your project's folder and MCP servers."
)
_REPLAYED_PAGES = 25
_LISTED_SESSIONS = 200
# Long enough for whoever is restarting the appliance to do so.
_RESTART_AFTER_SECONDS = 2.0


async def relay(config: Configuration) -> Exit:
    async def serve() -> None:
        async with trio.open_nursery() as nursery:
            await Relay(config, nursery).serve()
            nursery.cancel_scope.cancel()

    await until_signal(serve)
    return Exit.OK


class Relay:
    def __init__(self, config: Configuration, nursery: trio.Nursery) -> None:
        self._config = config
        self._nursery = nursery
        self._editor = Editor()
        self._client: LiveClient | None = None
        self._connecting = trio.Lock()
        self._threads: dict[str, Thread] = {}

    async def serve(self) -> None:
        await self._editor.serve(
            {
                "initialize": self._initialize,
                "authenticate": self._authenticate,
                "session/new": self._new,
                "session/load": self._load,
                "session/list": self._list,
                "session/set_mode": self._set_mode,
                "session/prompt": self._prompt,
                "session/cancel": self._cancel,
            }
        )

    async def _initialize(self, params: Record) -> Record:
        about = {"name": "lingxi-appliance", "title": "Lingxi", "version": version("lingxi-appliance")}
        return {"protocolVersion": 1, "agentCapabilities": _CAPABILITIES, "agentInfo": about, "authMethods": []}

    async def _authenticate(self, params: Record) -> Record:
        return {}

    async def _new(self, params: Record) -> Record:
        folder, servers = _text(params, "cwd"), servers_from(params.get("mcpServers"))
        if not os.path.isabs(folder):
            raise InvalidRequest("cwd must be an absolute path")
        client = await self._ready()
        try:
            thread = self._open(client, await client.new_session(folder), servers)
        except Forbidden:
            thread = self._open(client, await client.new_session(), None)
            thread.notice = _NOT_THE_OPERATOR
        return {"sessionId": thread.view.id, "modes": _modes(thread)}

    async def _load(self, params: Record) -> Record:
        id, servers = _text(params, "sessionId"), servers_from(params.get("mcpServers"))
        if id in self._threads and self._threads[id].is_busy:
            raise InvalidRequest("this session has a prompt under way; cancel it first")
        client = await self._ready()
        self._threads.pop(id, None)
        view = await client.follow(id)
        for _ in range(_REPLAYED_PAGES):
            await client.load_older(view)
        # A session in a home of its own may be that of a token that cannot name programs.
        thread = self._open(client, view, servers if view.session.get("workspace") else None)
        thread.replay()
        return {"modes": _modes(thread)}

    async def _list(self, params: Record) -> Record:
        cursor = str(params.get("cursor") or 0)
        if not cursor.isdecimal():
            raise InvalidRequest("cursor must be the `nextCursor` of an earlier list")
        folder = params.get("cwd") and os.path.realpath(_text(params, "cwd"))
        page = await (await self._ready()).list_sessions(_LISTED_SESSIONS, int(cursor))
        sessions = [
            {"sessionId": each.id, "cwd": each.workspace, "title": each.title, "updatedAt": each.updated_at}
            for each in page
            if each.seq and each.workspace and (each.workspace == folder or not folder)
        ]
        more = {"nextCursor": str(int(cursor) + len(page))} if len(page) == _LISTED_SESSIONS else {}
        return {"sessions": sessions, **more}

    async def _set_mode(self, params: Record) -> Record:
        thread = self._thread(params)
        thread.mode = as_permission(_text(params, "modeId")) or thread.mode
        return {}

    async def _prompt(self, params: Record) -> Record:
        return {"stopReason": await self._thread(params).prompt(request_from(params.get("prompt")), self._ready)}

    async def _cancel(self, params: Record) -> Record:
        self._thread(params).cancel()
        return {}

    def _open(self, client: LiveClient, view: SessionView, servers: Record | None) -> Thread:
        thread = self._threads[view.id] = Thread(self._editor, client, view, servers)
        return thread

    def _thread(self, params: Record) -> Thread:
        if (thread := self._threads.get(id := _text(params, "sessionId"))) is None:
            raise NotFound(f"the session {id[:200]!r} is not open here: send session/new or session/load first")
        return thread

    def _show(self, view: SessionView, changes: Changes) -> None:
        if thread := self._threads.get(view.id):
            with contextlib.suppress(BrokenPipeError):  # The editor has gone, and stdin is about to say so.
                thread.show(changes)

    async def _ready(self) -> LiveClient:
        """Connects on first need, since an editor shows the error of a request but hides that of a process."""
        async with self._connecting:
            if self._client is None:
                outcome = await self._nursery.start(self._stay_connected)
                if isinstance(outcome, ApplianceError):
                    raise outcome
                self._client = outcome
            elif self._client.connection.status is ConnectionStatus.RECONNECTING and not self._config.url:
                await find_or_start(self._config)
        assert self._client is not None
        return self._client

    async def _stay_connected(self, task_status: trio.TaskStatus[Any]) -> None:
        try:
            async with open_appliance(self._config) as client:
                client.subscribe(RUNTIME_STATE, self._show)
                task_status.started(client)
                await self._revive_for_prompts(client)
        except ApplianceError as error:
            task_status.started(error)

    async def _revive_for_prompts(self, client: LiveClient) -> None:
        """An appliance that stops is left stopped, unless the person is waiting for it."""
        while True:
            try:
                await client.until(lambda: client.connection.status is ConnectionStatus.RECONNECTING)
                await trio.sleep(_RESTART_AFTER_SECONDS)
                if any(thread.is_busy for thread in self._threads.values()):
                    await self._ready()
            except ApplianceError as error:
                log.warning("the appliance is out of reach", cause=str(error))
                if client.connection.status is ConnectionStatus.CLOSED:
                    await trio.sleep_forever()


def _text(params: Record, name: str) -> str:
    if not isinstance(value := params.get(name), str):
        raise InvalidRequest(f"{name} must be given, as text")
    return value


def _modes(thread: Thread) -> Record:
    modes = [{"id": id, "name": name, "description": description} for id, (name, description) in _MODES.items()]
    return {"currentModeId": thread.mode, "availableModes": modes}

"""`tui`: finds the appliance and the workspace, and hands the terminal to the screen."""

import os
import shlex
from typing import Any, cast

import attrs

from appliance.cli.autostart import open_appliance
from appliance.cli.configuration import load_configuration
from appliance.cli.connecting import Need, connect, tls_for
from appliance.cli.exits import Exit
from appliance.cli.http_client import HttpClient
from appliance.cli.process import until_signal
from appliance.cli.text import note
from appliance.cli.workspaces import Place, choose_workspace
from appliance.control.operations import Operation, list_agents
from appliance.domain.errors import ApplianceError, ConfigurationError
from appliance.server.web.settings import PageSettings
from appliance.tui.app import Tui
from appliance.tui.desk import Desk, UsualPermission
from appliance.tui.loops import on_asyncio, open_bridge
from appliance.ui import ConnectionStatus

# Unlike the public list of agents, it has their permissions, and leaves out the demo's.
_SETTINGS = attrs.evolve(
    cast(Operation[Any], list_agents), name="web.settings", path="/web/settings", output=PageSettings
)


async def tui(flags: dict[str, Any], session_id: str | None, folder: str | None, *, home: bool) -> Exit:
    config, place = load_configuration(flags, os.environ), Place(folder, home)
    # Textual reads the first and draws on the second.
    if not (os.isatty(0) and os.isatty(2)):
        raise ConfigurationError("`tui` needs a terminal (over SSH: ssh -t). In a script, use `run`.")
    async with open_appliance(config) as client, open_bridge() as on_trio:
        async with connect(config, Need.RECORDS) as records:
            workspace = await choose_workspace(records, config, place, None)
            model = (await records.about()).model if isinstance(records, HttpClient) else None
            offered = (await records.call(_SETTINGS)).agents if isinstance(records, HttpClient) else []
        agents = {each.id: UsualPermission(each.permission_in_home, each.permission_in_folder) for each in offered}
        view = await client.follow(session_id) if session_id else None
        desk = Desk(client, on_trio, workspace, model, view, tls_for(config, client.address), agents)
        app = Tui(desk)
        received = await until_signal(lambda: on_asyncio(app.run_async()))
        if client.connection.status is ConnectionStatus.CLOSED:
            raise ApplianceError(client.connection.cause)
    if desk.view:
        going_on = "The run goes on. " if desk.view.session.get("active_run") else ""
        note(f"{going_on}To return to the session, add --session {shlex.quote(desk.view.id)}")
    return Exit(128 + received) if received else Exit.FAILED if app.return_code else Exit.OK

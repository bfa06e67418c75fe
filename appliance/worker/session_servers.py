"""MCP servers that a session brings with it, as an editor's do. They run while the session is in use."""

import contextlib
from collections.abc import AsyncIterator, Mapping

import attrs
import msgspec
import trio

from appliance.domain.codec import to_json
from appliance.domain.teams import LEADER
from appliance.storage.rows import SessionRow
from appliance.storage.tasks import Signal
from appliance.tools.definition import Tool
from appliance.tools.mcp import Mcp, McpServer, open_mcp
from appliance.worker.active import ActiveRun
from appliance.worker.conversation import size_of

_IDLE_SECONDS = 900.0


@attrs.define
class _Servers:
    ready: trio.Event = attrs.Factory(trio.Event)
    released: Signal = attrs.Factory(Signal)
    users: int = 0
    mcp: Mcp | None = None


class SessionServers:
    def __init__(self, background: trio.Nursery) -> None:
        self._background = background
        self._open: dict[tuple[int, str], _Servers] = {}

    @contextlib.asynccontextmanager
    async def lend_to(self, run: ActiveRun) -> AsyncIterator[None]:
        session = run.lease.session
        key = session.key, to_json(session.mcp)
        if (servers := self._open.get(key)) is None:
            servers = self._open[key] = _Servers()
            self._background.start_soon(self._serve, key, servers, session, list(run.kit.tools))
        servers.users += 1
        try:
            await servers.ready.wait()
            _add_tools(run, servers.mcp.tools if servers.mcp else {})
            yield
        finally:
            servers.users -= 1
            servers.released.set()

    async def _serve(self, key: tuple[int, str], servers: _Servers, session: SessionRow, taken: list[str]) -> None:
        settings = msgspec.convert(session.mcp, dict[str, McpServer])
        async with open_mcp(settings, taken=taken) as servers.mcp:
            await servers.mcp.ready()
            servers.ready.set()
            while True:
                with trio.move_on_after(_IDLE_SECONDS) as idle:
                    await servers.released.wait()
                if idle.cancelled_caught and not servers.users:
                    del self._open[key]
                    return


def _add_tools(run: ActiveRun, offered: Mapping[str, Tool]) -> None:
    roles = [run.equipment.setup.roster.role(name) for name in (LEADER, *run.lease.run.roles)]
    kit = run.kit
    tools = {name: tool for name, tool in offered.items() if name not in kit.tools and run.terms.allows(name, roles)}
    specs = tuple(tool.spec for tool in tools.values())
    size = kit.size + size_of(to_json(specs))
    run.kit = attrs.evolve(kit, tools={**kit.tools, **tools}, specs=kit.specs + specs, size=size)

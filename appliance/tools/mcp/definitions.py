"""From the tools that a server lists to ours. Settings decide effect and approval, never the server's hints."""

from collections.abc import Awaitable, Callable
from typing import Any

import mcp.types as types

from appliance.domain.codec import well_formed
from appliance.tools.definition import Tool
from appliance.tools.mcp.arguments import SchemaParser
from appliance.tools.mcp.names import Namer
from appliance.tools.mcp.settings import McpServer, McpTool

# Takes the server's own name of a tool, its arguments and a timeout.
Caller = Callable[[str, dict[str, Any], float], Awaitable[str]]

_LONGEST_DESCRIPTION = 10_000
_SECONDS_TO_REPORT = 10.0


def define_tools(
    name: str, server: McpServer, listing: list[types.Tool], namer: Namer, caller: Caller
) -> tuple[list[Tool], list[str]]:
    """The tools in order of name, and why any were left out."""
    taken = {listed.name: listed for listed in listing if server.takes(listed.name)}
    tools, left_out = [], []
    for own_name, our_name in namer.names(name, sorted(taken)).items():
        try:
            tools.append(_define(our_name, server, taken[own_name], caller))
        except Exception as error:
            left_out.append(f"`{own_name}` is left out: {error}")
    return tools, left_out


def _define(name: str, server: McpServer, listed: types.Tool, caller: Caller) -> Tool:
    own = server.tools.get(listed.name, McpTool())
    timeout = own.timeout or server.timeout

    async def call(**arguments: Any) -> str:
        return await caller(listed.name, arguments, timeout)

    call.__doc__ = well_formed((listed.description or listed.title or listed.name)[:_LONGEST_DESCRIPTION])
    return Tool(
        call,
        SchemaParser(listed.input_schema),
        name=name,
        effect=own.effect or server.effect,
        approval=server.approval if own.approval is None else own.approval,
        # Our own deadlines come first, because they know whether the request went out.
        timeout=server.connect_timeout + timeout + _SECONDS_TO_REPORT,
    )

"""The tools of all configured servers, as one mapping."""

import contextlib
from collections.abc import AsyncIterator, Collection, Mapping

import trio

from appliance.tools.definition import Tool
from appliance.tools.mcp.link import Link
from appliance.tools.mcp.names import Namer
from appliance.tools.mcp.settings import McpServer


class Mcp:
    def __init__(self, servers: Mapping[str, McpServer], taken: Collection[str]) -> None:
        # Replaced when a tool comes, goes or changes, and only then, so that users can cache by identity.
        self.tools: Mapping[str, Tool] = {}
        namer = Namer(tuple(servers), frozenset(taken))
        self._links = [Link(name, servers[name], namer, self._gather) for name in sorted(servers)]

    @property
    def problems(self) -> Mapping[str, str]:
        """By server: why it is down, or which of its tools cannot be used."""
        return {link.name: link.problem for link in self._links if link.problem}

    async def ready(self) -> None:
        """Wait until every server has connected or failed once: its `connect_timeout`, and a moment to end it."""
        for link in self._links:
            await link.tried.wait()

    def _gather(self) -> None:
        self.tools = {tool.name: tool for link in self._links for tool in link.tools}


@contextlib.asynccontextmanager
async def open_mcp(servers: Mapping[str, McpServer], *, taken: Collection[str] = ()) -> AsyncIterator[Mcp]:
    """Connect in the background. No tool gets a name in `taken`."""
    mcp = Mcp(servers, taken)
    failure: Exception | None = None
    async with trio.open_nursery() as nursery:
        for link in mcp._links:
            nursery.start_soon(link.maintain)
        try:
            yield mcp
        except Exception as error:
            # Raised outside the nursery, which would wrap the caller's own error in a group.
            failure = error
        nursery.cancel_scope.cancel()
    if failure:
        raise failure

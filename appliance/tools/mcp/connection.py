"""One connection to a server: listing its tools, hearing of changes, and calls that say how far they got."""

import contextlib
import contextvars
import logging
from collections.abc import AsyncIterator, Iterator
from typing import Any

import mcp.types as types
import trio
from mcp import Client, MCPError

from appliance.domain.errors import OutcomeUnknown, ToolError
from appliance.tools.mcp.http import DOUBTFUL_CODES, NOT_DELIVERED, open_http
from appliance.tools.mcp.results import text_of
from appliance.tools.mcp.settings import McpServer
from appliance.tools.mcp.stdio import open_stdio
from appliance.tools.mcp.transport import ServerFailed

_MOST_TOOLS = 2000
# Listing again finds changes that were never announced, and a server that has hung or gone.
_CHECK_SECONDS = 60.0
_RELISTEN_SECONDS = 5.0

# The libraries would log each failed attempt with a traceback, and URLs with their secrets. We log an outage once.
_ours = contextvars.ContextVar("ours", default=False)
for _name in ("client", "mcp.client.streamable_http", "mcp.shared.jsonrpc_dispatcher", "httpx2"):
    logging.getLogger(_name).addFilter(lambda record: not _ours.get())


@contextlib.asynccontextmanager
async def open_connection(server: McpServer) -> AsyncIterator["Connection"]:
    connection = Connection(server)
    with _quietly():
        async with connection.client, trio.open_nursery() as nursery:
            await nursery.start(connection.listen)
            yield connection
            nursery.cancel_scope.cancel()


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    token = _ours.set(True)
    try:
        yield
    finally:
        _ours.reset(token)


class Connection:
    def __init__(self, server: McpServer) -> None:
        self.client = Client(
            open_http(server) if server.url else open_stdio(server),
            mode=server.protocol,
            client_info=types.Implementation(name="lingxi-appliance", version="1"),
            message_handler=self._on_message,
            cache=None,
            # By then the effect has happened, and the model is better off with the result than with a complaint.
            validate_tool_results=False,
        )
        self._patience = server.connect_timeout
        self._check_due = trio.Event()
        self._calls = 0

    async def list_tools(self) -> list[types.Tool]:
        tools: list[types.Tool] = []
        cursor = None
        for _ in range(_MOST_TOOLS):
            page = await self.client.list_tools(cursor=cursor)
            tools += page.tools
            if len(tools) > _MOST_TOOLS:
                break
            if not (cursor := page.next_cursor):
                return tools
        raise ServerFailed(f"its list of tools goes on past {_MOST_TOOLS:,}")

    async def next_listing(self) -> list[types.Tool]:
        """Wait until the tools may have changed, and list them."""
        while True:
            with trio.move_on_after(_CHECK_SECONDS):
                await self._check_due.wait()
            self._check_due = trio.Event()
            busy = self._calls
            try:
                with trio.fail_after(self._patience):
                    return await self.list_tools()
            except (trio.TooSlowError, MCPError):
                # Many servers do one thing at a time, and hanging up would put the calls in flight in doubt.
                if not (busy or self._calls):
                    raise

    async def listen(self, task_status: trio.TaskStatus[None]) -> None:
        """Since protocol 2026-07-28 a server announces changes only to those who subscribe."""
        capability = self.client.server_capabilities.tools
        subscribes = capability and capability.list_changed and self.client.session.discover_result
        started = False
        while subscribes:
            # A server that refuses is still listed at intervals.
            with contextlib.suppress(Exception):
                async with self.client.listen(tools_list_changed=True) as changes:
                    if not started:
                        task_status.started()
                        started = True
                    async for _ in changes:
                        self._check_due.set()
            if not started:
                break
            self._check_due.set()
            await trio.sleep(_RELISTEN_SECONDS)
        task_status.started()

    async def call(self, tool: str, arguments: dict[str, Any], timeout: float) -> str:
        """Raises ToolError if the call failed or was never delivered, and OutcomeUnknown if it may have run."""
        self._calls += 1
        try:
            with _quietly(), trio.fail_after(timeout):
                result = await self.client.call_tool(tool, arguments)
        except Exception as error:
            self._check_due.set()
            raise _verdict(error, timeout) from None
        finally:
            self._calls -= 1
        return text_of(result)

    async def _on_message(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._check_due.set()


def _verdict(error: Exception, timeout: float) -> ToolError | OutcomeUnknown:
    if isinstance(error, trio.TooSlowError):
        return OutcomeUnknown(f"the MCP server did not answer within {timeout:g} s.")
    if not isinstance(error, MCPError):
        return OutcomeUnknown(f"the MCP server's answer could not be read ({type(error).__name__}).")
    if error.code in DOUBTFUL_CODES:
        return OutcomeUnknown(f"the MCP server's answer was lost: {error.message}")
    if error.code == NOT_DELIVERED:
        return ToolError(f"Not run: the MCP server did not take the call ({error.message}).")
    return ToolError(f"The MCP server answered with an error: {error.message}")

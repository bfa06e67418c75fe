"""Keeping one server connected, and its tools listed while it is not."""

import math
import os
import random
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import trio

from appliance.domain.errors import ToolError
from appliance.domain.logs import log
from appliance.tools.definition import Tool
from appliance.tools.mcp.names import Namer
from appliance.tools.mcp.settings import McpServer

if TYPE_CHECKING:
    import mcp.types as types

    from appliance.tools.mcp.connection import Connection

_FIRST_PAUSE = 0.5
_LONGEST_PAUSE = 60.0
# A server that announces changes without end must not keep us listing.
_SECONDS_BETWEEN_LISTINGS = 0.2
_LONGEST_PROBLEM = 1000

_loading = threading.Lock()


class Link:
    def __init__(self, name: str, server: McpServer, namer: Namer, on_change: Callable[[], None]) -> None:
        self.name = name
        self.tools: list[Tool] = []
        # Set once the first attempt has connected or failed.
        self.tried = trio.Event()
        self._server = server
        self._namer = namer
        self._on_change = on_change
        self._connection: Connection | None = None
        self._listing: list[types.Tool] = []
        self._outage = self._left_out = ""
        self._wanted = trio.Event()
        self._attempted = trio.Event()

    @property
    def problem(self) -> str:
        return self._outage or self._left_out

    async def maintain(self) -> None:
        pause = _FIRST_PAUSE
        while True:
            started = trio.current_time()
            try:
                await self._stay_connected()
            except Exception as error:
                self._note_outage(error)
            # Not on every success: a server that dies just after each start needs the back-off too.
            if trio.current_time() - started > self._server.connect_timeout + _LONGEST_PAUSE:
                pause = _FIRST_PAUSE
            with trio.move_on_after(pause * random.uniform(0.8, 1)):
                await self._wanted.wait()
            pause = min(pause * 2, _LONGEST_PAUSE)

    async def _stay_connected(self) -> None:
        connected = False
        try:
            await trio.to_thread.run_sync(_load_client, abandon_on_cancel=True)
            from appliance.tools.mcp.connection import open_connection

            with trio.fail_after(self._server.connect_timeout) as deadline:
                async with open_connection(self._server.with_variables(os.environ)) as connection:
                    try:
                        await self._adopt(await connection.list_tools())
                        deadline.deadline, connected = math.inf, True
                        self._note_connected(connection)
                        while True:
                            await self._adopt(await connection.next_listing())
                            await trio.sleep(_SECONDS_BETWEEN_LISTINGS)
                    finally:
                        self._connection = None
                        # Saying goodbye to a server that has hung must end too.
                        deadline.deadline = min(deadline.deadline, trio.current_time() + self._server.connect_timeout)
        except Exception:
            # A call that came as a good connection ended is owed the next attempt.
            if not connected:
                self._end_attempt()
            raise

    async def _adopt(self, listing: "list[types.Tool]") -> None:
        from appliance.tools.mcp.definitions import define_tools

        if listing == self._listing:
            return
        tools, left_out = await trio.to_thread.run_sync(
            define_tools, self.name, self._server, listing, self._namer, self._call, abandon_on_cancel=True
        )
        self._listing = listing
        problem = self._publishable("; ".join(left_out))
        if problem and problem != self._left_out:
            log.warning("an MCP server has tools that cannot be used", server=self.name, problem=problem)
        self._left_out = problem
        if [tool.contract for tool in tools] != [tool.contract for tool in self.tools]:
            self.tools = tools
            self._on_change()

    async def _call(self, tool: str, arguments: dict[str, Any], timeout: float) -> str:
        if self._connection is None:
            # The server may be back, so a call cuts the pause short.
            self._wanted.set()
            with trio.move_on_after(self._server.connect_timeout):
                await self._attempted.wait()
        if self._connection is None:
            raise ToolError(f"Not run: the MCP server `{self.name}` is down ({self._outage or 'it is restarting'}).")
        return await self._connection.call(tool, arguments, timeout)

    def _note_connected(self, connection: "Connection") -> None:
        if self._outage:
            log.info("an MCP server is back", server=self.name)
        self._connection, self._outage = connection, ""
        self._end_attempt()

    def _note_outage(self, error: BaseException) -> None:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        # The client's own words for a network error name only its type.
        reason = str(error.__cause__ or "") or str(error) or type(error).__name__
        if isinstance(error, trio.TooSlowError):
            reason = f"no answer within {self._server.connect_timeout:g} s (connect_timeout)"
        is_news, self._outage = not self._outage, self._publishable(reason)
        if is_news:
            log.warning("an MCP server is down", server=self.name, problem=self._outage)

    def _end_attempt(self) -> None:
        self.tried.set()
        self._attempted.set()
        self._wanted, self._attempted = trio.Event(), trio.Event()

    def _publishable(self, problem: str) -> str:
        return " ".join(self._server.without_secrets(problem, os.environ).split())[:_LONGEST_PROBLEM]


def _load_client() -> None:
    # Servers start side by side, and two threads importing modules that import each other can deadlock.
    with _loading:
        from appliance.tools.mcp import connection, definitions  # noqa: F401

"""The tools of MCP servers. The `mcp` package is slow to import, so it loads only once there is a server."""

from appliance.tools.mcp.servers import Mcp, open_mcp
from appliance.tools.mcp.settings import McpServer, McpTool

__all__ = ["Mcp", "McpServer", "McpTool", "open_mcp"]

"""An MCP server for the tests. Run as a program, it serves stdio."""

import json
import os

import anyio
import mcp.types as types
from mcp import MCPError
from mcp.server.lowlevel import NotificationOptions, Server
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged

ADD_SCHEMA = {
    "type": "object",
    "properties": {"a": {"$ref": "#/$defs/Number"}, "b": {"$ref": "#/$defs/Number"}},
    "required": ["a", "b"],
    "$defs": {"Number": {"type": "integer"}},
}
PAGE = 3


def text(value):
    return types.TextContent(text=value)


def listed(name, schema=None, **fields):
    return types.Tool(name=name, input_schema=schema or {"type": "object"}, **fields)


class Example:
    def __init__(self):
        harmless = types.ToolAnnotations(read_only_hint=True, destructive_hint=False)
        self.tools = [listed("add", ADD_SCHEMA, description="Add two numbers.", annotations=harmless)]
        self.tools += map(listed, ["fail", "refuse", "media", "hang", "grow", "exit", "whoami"])
        self.hanging = anyio.Event()
        self._bus = InMemorySubscriptionBus()
        self.server = Server(
            "example",
            on_list_tools=self._list,
            on_call_tool=self._call,
            on_subscriptions_listen=ListenHandler(self._bus),
        )

    async def _list(self, ctx, params):
        start = int(params.cursor) if params and params.cursor else 0
        end = start + PAGE
        return types.ListToolsResult(tools=self.tools[start:end], next_cursor=str(end) if self.tools[end:] else None)

    async def _call(self, ctx, params):
        match params.name:
            case "add":
                total = params.arguments["a"] + params.arguments["b"]
                return types.CallToolResult(content=[text(str(total))], structured_content={"result": total})
            case "fail":
                return types.CallToolResult(content=[text("No such city.")], is_error=True)
            case "refuse":
                raise MCPError(types.INVALID_PARAMS, "Not today.")
            case "media":
                content = [
                    types.ImageContent(data="QUJD", mime_type="image/png"),
                    types.EmbeddedResource(resource=types.TextResourceContents(uri="note://1", text="A note.")),
                    types.ResourceLink(uri="note://2", name="More"),
                ]
                return types.CallToolResult(content=content, structured_content={"count": 2})
            case "hang":
                self.hanging.set()
                await anyio.sleep_forever()
            case "grow":
                self.tools.append(listed("grown"))
                await self._bus.publish(ToolsListChanged())
                await ctx.session.send_tool_list_changed()
            case "exit":
                os._exit(3)
            case "whoami":
                child = await anyio.open_process(["sleep", "60"])
                facts = {"env": dict(os.environ), "cwd": os.getcwd(), "pids": [os.getpid(), child.pid]}
                return types.CallToolResult(content=[text(json.dumps(facts))])
        return types.CallToolResult(content=[])


async def main():
    print("A banner, which is not MCP.", flush=True)
    server = Example().server
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options(NotificationOptions(tools_changed=True)))


if __name__ == "__main__":
    anyio.run(main)

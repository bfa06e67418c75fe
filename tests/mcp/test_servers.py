import contextlib
import json
import logging
import socket
import subprocess
import sys
from pathlib import Path

import hypercorn
import hypercorn.trio
import msgspec
import pytest
import trio

from appliance.domain.errors import OutcomeUnknown, ToolError
from appliance.tools.mcp import McpServer, McpTool, open_mcp
from tests.mcp import example_server
from tests.mcp.example_server import Example, listed

both_protocols = pytest.mark.parametrize("protocol", ["auto", "legacy"])


class HttpHost:
    """Serves an example on a loopback port that stays ours while the server is down."""

    def __init__(self, nursery):
        self.example = Example()
        self.headers = {}
        # If set, every request gets this status and a body that is not MCP.
        self.status = None
        self.rubbish = b"<rubbish>"
        self._nursery = nursery
        self._socket = self._reserve(0)
        self._port = self._socket.getsockname()[1]

    def settings(self, **options):
        return McpServer(url=f"http://127.0.0.1:{self._port}/mcp", **options)

    async def start(self):
        self._scope, self._stopped = trio.CancelScope(), trio.Event()
        await self._nursery.start(self._serve)

    async def stop(self):
        self._scope.cancel()
        await self._stopped.wait()

    def close(self):
        self._socket.close()

    def _reserve(self, port):
        reserved = socket.socket()
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        reserved.bind(("127.0.0.1", port))
        return reserved

    async def _serve(self, task_status):
        real = self.example.server.streamable_http_app()

        async def app(scope, receive, send):
            self.headers = dict(scope.get("headers", ()))
            if not self.status or scope["type"] != "http":
                return await real(scope, receive, send)
            headers = [(b"content-type", b"application/json")]
            await send({"type": "http.response.start", "status": self.status, "headers": headers})
            return await send({"type": "http.response.body", "body": self.rubbish})

        listener = self._reserve(self._port)
        listener.listen()
        config = hypercorn.Config.from_mapping(bind=[f"fd://{listener.detach()}"], errorlog=None, graceful_timeout=0)
        with self._scope:
            await hypercorn.trio.serve(app, config, task_status=task_status)
        self._stopped.set()


@pytest.fixture
async def host(nursery):
    with contextlib.closing(HttpHost(nursery)) as host:
        await host.start()
        yield host
        await host.stop()


@contextlib.asynccontextmanager
async def connected(**servers):
    async with open_mcp(servers) as mcp:
        await mcp.ready()
        yield mcp


async def until(reached):
    with trio.fail_after(30):
        while not reached():  # noqa: ASYNC110
            await trio.sleep(0.01)


def is_gone(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return state.strip()[:1] in ("", "Z")


def shell(script, **options):
    return McpServer(command="/bin/sh", args=("-c", script), **options)


def complaints(caplog):
    # The HTTP server shares this process, and its log.
    ours = [record for record in caplog.records if not record.name.startswith(("mcp.server", "mcp.shared"))]
    return [record for record in ours if record.levelno >= logging.WARNING]


@both_protocols
async def test_tools_are_listed_over_pages_called_and_kept_up_to_date(host, protocol):
    async with connected(x=host.settings(protocol=protocol)) as mcp:
        tools = mcp.tools
        assert list(tools) == sorted(f"x_{tool.name}" for tool in host.example.tools)
        assert tools["x_add"].spec.description == "Add two numbers."
        assert await tools["x_add"](a=1, b=2) == "3"
        assert (await tools["x_media"]()).splitlines() == [
            "[image: image/png, 3 bytes, not shown]",
            "[resource note://1]",
            "A note.",
            "[resource note://2: More]",
            '{"count":2}',
        ]
        with pytest.raises(ToolError, match=r"^No such city\.$"):
            await tools["x_fail"]()
        with pytest.raises(ToolError, match="Not today"):
            await tools["x_refuse"]()
        assert mcp.tools is tools
        await tools["x_grow"]()
        await until(lambda: "x_grown" in mcp.tools)
        assert "x_grown" not in tools
        assert not mcp.problems


async def test_only_the_settings_loosen_a_tool(host):
    loose = host.settings(
        include=("add", "f*", "media"), exclude=("media",), approval=False, tools={"add": McpTool("read", True)}
    )
    async with connected(strict=host.settings(include=("add",)), loose=loose) as mcp:
        assert {name: (tool.effect, tool.approval) for name, tool in mcp.tools.items()} == {
            "loose_add": ("read", True),
            "loose_fail": ("external", False),
            "strict_add": ("external", True),
        }
        with pytest.raises(msgspec.ValidationError, match=r"\$\.b"):
            mcp.tools["strict_add"].signature.parse({"a": 1, "b": "two"})


async def test_a_tool_with_a_bad_schema_costs_only_itself(host):
    host.example.tools.append(listed("odd", {"type": "object", "properties": {"a": {"type": "nonsense"}}}))
    async with connected(x=host.settings()) as mcp:
        assert "x_add" in mcp.tools
        assert "x_odd" not in mcp.tools
        assert "`odd` is left out" in mcp.problems["x"]


async def test_headers_take_secrets_from_variables(host, monkeypatch):
    monkeypatch.setenv("TEST_TOKEN", "a-secret-token")
    keyed, keyless = (host.settings(headers={"Authorization": f"Bearer ${{{name}}}"}) for name in ("TEST_TOKEN", "NO_"))
    async with connected(keyed=keyed, keyless=keyless) as mcp:
        assert host.headers[b"authorization"] == b"Bearer a-secret-token"
        assert mcp.problems == {"keyless": "the variable NO_ is not set"}


async def test_a_timeout_leaves_the_outcome_unknown_and_the_server_usable(host):
    async with connected(x=host.settings(tools={"hang": McpTool(timeout=0.05)})) as mcp:
        with pytest.raises(OutcomeUnknown, match="did not answer"):
            await mcp.tools["x_hang"]()
        assert await mcp.tools["x_add"](a=1, b=1) == "2"


@pytest.mark.parametrize(("status", "verdict"), [(401, ToolError), (502, OutcomeUnknown), (200, OutcomeUnknown)])
async def test_only_a_refusal_proves_that_a_call_did_not_run(host, status, verdict):
    async with connected(x=host.settings()) as mcp:
        host.status = status
        with pytest.raises(verdict):
            await mcp.tools["x_add"](a=1, b=1)


async def test_an_oversized_answer_is_not_read(host, monkeypatch):
    monkeypatch.setattr("appliance.tools.mcp.http.MAX_MESSAGE_BYTES", 1000)
    host.status, host.rubbish = 200, b" " * 2000
    async with connected(x=host.settings()) as mcp:
        assert "a message of over" in mcp.problems["x"]


@both_protocols
async def test_an_outage_keeps_the_tools_is_logged_once_and_ends(host, protocol, caplog):
    async def stop_mid_call():
        await host.example.hanging.wait()
        await host.stop()

    async with connected(x=host.settings(protocol=protocol)) as mcp:
        tools = mcp.tools
        async with trio.open_nursery() as nursery:
            nursery.start_soon(stop_mid_call)
            with pytest.raises(OutcomeUnknown):
                await tools["x_hang"]()
        for _ in range(3):
            with pytest.raises(ToolError, match="Not run"):
                await tools["x_add"](a=1, b=1)
            await until(lambda: mcp.problems)
        assert "cannot connect" in mcp.problems["x"]
        await host.start()
        assert await tools["x_add"](a=1, b=1) == "2"
        assert mcp.tools is tools
        assert not mcp.problems
    assert len(complaints(caplog)) == 1


async def test_a_server_that_starts_late_is_picked_up(host):
    await host.stop()
    async with connected(x=host.settings()) as mcp:
        assert not mcp.tools
        await host.start()
        await until(lambda: mcp.tools)


async def test_broken_servers_cost_only_their_own_tools(host, caplog, tmp_path):
    broken = {
        "missing": (McpServer(command=str(tmp_path / "absent")), "cannot be started"),
        "crashing": (shell('echo "bad $KEY" >&2; exit 7', env={"KEY": "a-secret-key"}), "status 7: bad [hidden]"),
        "silent": (shell("cat >/dev/null; exit", connect_timeout=0.1), "connect_timeout"),
        "babbling": (shell("yes | head -n 11000; cat >/dev/null; exit"), "not MCP"),
        "endless": (shell("head -c 33560000 /dev/zero; cat >/dev/null; exit"), "a message of over"),
    }
    async with connected(good=host.settings(), **{name: server for name, (server, _) in broken.items()}) as mcp:
        assert await mcp.tools["good_add"](a=1, b=1) == "2"
        for name, (_, reason) in broken.items():
            assert reason in mcp.problems[name]
    assert len(complaints(caplog)) == len(broken)


async def test_a_stdio_server_gets_no_keys_is_restarted_and_ends_with_its_children(monkeypatch, tmp_path):
    monkeypatch.setenv("OPENAI_API_KEY", "ours")
    monkeypatch.setenv("TEST_TOKEN", "theirs")
    server = McpServer(sys.executable, (example_server.__file__,), {"TOKEN": "${TEST_TOKEN}"}, str(tmp_path))
    async with connected(x=server) as mcp:
        with pytest.raises(OutcomeUnknown):
            await mcp.tools["x_exit"]()
        await mcp.tools["x_grow"]()
        await until(lambda: "x_grown" in mcp.tools)
        facts = json.loads(await mcp.tools["x_whoami"]())
    assert facts["env"]["TOKEN"] == "theirs"
    assert not {"OPENAI_API_KEY", "TEST_TOKEN"} & facts["env"].keys()
    assert Path(facts["cwd"]) == tmp_path.resolve()
    await until(lambda: all(map(is_gone, facts["pids"])))


OWNER = """
import sys, trio
from appliance.tools.mcp import McpServer, open_mcp

async def main():
    async with open_mcp({}) as mcp:
        await mcp.ready()
    assert "mcp" not in sys.modules
    async with open_mcp({"x": McpServer("/bin/sh", ("-c", "echo $$ >pid; exec sleep 100"), cwd=sys.argv[1])}):
        await trio.sleep_forever()

trio.run(main)
"""


async def test_the_client_loads_late_and_a_stubborn_server_ends_when_we_are_killed(tmp_path):
    pid = tmp_path / "pid"
    owner = await trio.lowlevel.open_process([sys.executable, "-c", OWNER, str(tmp_path)])
    try:
        await until(lambda: pid.exists() and pid.read_text())
    finally:
        owner.kill()
        await owner.wait()
    await until(lambda: is_gone(int(pid.read_text())))

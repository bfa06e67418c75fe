"""Who gets the tools, what needs approval, and what stays out of sight."""

import sys

import pytest
import trio

from appliance import Tenant
from appliance.worker import FetchSettings, McpServer, SandboxSettings, WorkshopSettings
from tests.mcp import example_server
from tests.support.runtime import BOSS, ME
from tests.support.sql import sqlite_url_for
from tests.workspace.site import call, git_in, python, shell, write

NO_SANDBOX = SandboxSettings(bubblewrap="/nowhere/bwrap")


@pytest.fixture
async def listener(nursery):
    """The port of a web server on loopback."""

    async def answer(stream):
        await stream.receive_some()
        await stream.send_all(b"HTTP/1.1 200 OK\r\ncontent-type: text/plain\r\ncontent-length: 5\r\n\r\nhello")

    [opened] = await trio.open_tcp_listeners(0, host="127.0.0.1")
    await nursery.start(trio.serve_listeners, answer, [opened])
    return opened.socket.getsockname()[1]


@pytest.mark.parametrize(
    ("options", "who", "has_them"),
    [
        ({"builtin_tools": False}, BOSS, False),
        ({"builtin_tools": "operator"}, BOSS, True),
        ({"builtin_tools": "operator"}, ME, False),
        ({"builtin_tools": "operator", "tenants": {"acme": Tenant(tools=("*",))}}, ME, False),
        ({"builtin_tools": False, "tenants": {"acme": Tenant(tools=("write",))}}, ME, True),
    ],
)
async def test_built_in_tools_are_opt_in(site, options, who, has_them):
    await site.start(**options)
    await site.run(write("a"), who=who)
    assert site.told[0].startswith("Created a" if has_them else "Not run: there is no tool")


async def test_a_read_only_run_changes_nothing_even_through_its_check(site):
    site.make_repository()
    attempts = [write("a"), shell("touch b"), python("open('c', 'w')"), call("git", args="tag t")]
    state = await site.run(
        [*attempts, call("git", args="log")], permission="read", obligations=[{"command": "! touch d"}]
    )
    assert site.told[:4] == ["Not run: this run may only read."] * 4
    assert "Start" in site.told[4]
    assert (site.files, state.outcome.verification) == ({}, "passed")


async def test_a_host_folder_asks_with_a_diff_and_again_if_the_file_changes(site):
    site.put({"a": "one\n"})
    state = await site.run(call("edit", path="a", old="none", new="two"), write("a", "two\n"), permission=None)
    assert (await site.calls())["r1.1.0"]["status"] == "failed"
    assert "-one\n+two" in state.waits[0].preview
    site.put({"a": "mine\n"})
    state = await site.approve(state)
    assert "-mine\n+two" in state.waits[0].preview
    assert site.files == {"a": "mine\n"}
    await site.approve(state)
    assert site.files == {"a": "two\n"}


async def test_the_network_needs_approval(site, listener):
    connect = f"exec 3<>/dev/tcp/127.0.0.1/{listener}; echo >&3; tail -c5 <&3"
    state = await site.run(shell(connect), shell(connect, network=True))
    assert "network" in state.waits[0].prompt
    await site.approve(state)
    assert "hello" not in site.told[0]
    assert site.told[1] == "hello\n[exit code 0]"


async def test_a_saved_rule_admits_its_prefix_and_nothing_wider(site):
    site.put({"bin/npm": "#!/bin/sh\necho tested"})
    (site.folder / "bin/npm").chmod(0o755)
    await site.start(workshop=WorkshopSettings(sandbox=SandboxSettings(variables={"PATH": f"{site.folder}/bin"})))
    await site.approve(await site.run(shell("npm test"), permission="ask"), remember="workspace")
    assert (await site.run(shell("npm test -- -u"), permission="ask", session_id="next")).status == "completed"
    assert site.told == ["tested\n[exit code 0]"]
    wider = [shell("npm test; curl"), shell("npm test $(id)"), shell("npm publish"), shell("npm test", network=True)]
    assert len((await site.run(wider, permission="ask")).waits) == len(wider)


async def test_without_a_sandbox_each_command_is_marked_and_needs_a_rule_of_its_own(site):
    site.make_repository()
    runtime = await site.start()
    await site.approve(await site.run(shell("echo hi"), permission="ask"), remember="session")
    await runtime.restart(workshop=WorkshopSettings(sandbox=NO_SANDBOX))
    assert await runtime.worker.problems() == []
    state = await site.run(
        shell("echo hi"), shell("echo ho"), call("git", args="log"), call("git", args="log --output=x")
    )
    for _ in ("echo", "git log"):
        assert "UNSANDBOXED" in state.waits[0].prompt
        state = await site.approve(state, remember="session")
    assert [wait.preview for wait in state.waits] == ["git log --output=x"]
    assert [record.get("unsandboxed") for record in (await site.calls()).values()] == [None, True, True, True, None]


async def test_in_production_no_code_runs_without_a_sandbox(site_on_each_database):
    site = site_on_each_database
    hardened = site.database.startswith("sqlite")
    runtime = await site.start(workshop=WorkshopSettings(sandbox=NO_SANDBOX, hardened=hardened))
    [problem] = await runtime.worker.problems()
    assert "sandbox does not work" in problem
    state = await site.run([shell("touch a"), python("1"), call("git", args="init")], obligations=[{"command": "true"}])
    assert all(result.startswith("Not run: no code can run") for result in site.told)
    assert (site.files, state.outcome.verification) == ({}, "inconclusive")


async def test_only_git_writes_the_repository_and_pushing_needs_approval(site):
    site.make_repository()
    git_in(site.folder, "init", "-q", "--bare", "remote.git")
    config = (site.folder / ".git/config").read_text()
    tampering = [shell("echo >> .git/config"), write(".git/hooks/pre-commit"), call("git", args="config a.b c")]
    state = await site.run(
        tampering, call("git", args="push remote.git main"), call("git", args="push -f remote.git main")
    )
    assert (site.folder / ".git/config").read_text() == config
    assert not (site.folder / ".git/hooks/pre-commit").exists()
    state = await site.approve(state, remember="session")
    assert git_in(site.folder / "remote.git", "log", "--format=%s", "main") == "Start"
    assert [wait.preview for wait in state.waits] == ["git push -f remote.git main"]


@pytest.mark.parametrize("ignore_file", [".config/git/ignore", "named"])
async def test_what_the_user_ignores_everywhere_is_not_committed(site, isolated_home, ignore_file):
    site.make_repository()
    site.put({"a": "", ".env": "key", isolated_home / ignore_file: ".env"})
    if ignore_file == "named":
        site.put({isolated_home / ".gitconfig": "[core]\nexcludesFile = ~/named\n"})
    await site.run(call("git", args="add -A"))
    assert git_in(site.folder, "ls-files") == "a"


async def test_a_tenant_gets_neither_the_operators_name_nor_a_host_folders_settings(site, isolated_home):
    (isolated_home / ".gitconfig").write_text("[user]\nname = Ada\nemail = ada@example.test\n")
    await site.start(workshop=WorkshopSettings(workspaces={str(site.root): SandboxSettings(variables={"KEY": "k"})}))
    lines = [call("git", args=words) for words in ("init", "commit --allow-empty -m x", "log --format=%an")]
    for who, expected in ((BOSS, ["Ada", "[k]"]), (ME, ["lingxi-appliance", "[]"])):
        await site.run([*lines, shell("echo [$KEY]")], who=who, session_id=who.principal_id)
        assert [result.split()[0] for result in site.told[2:]] == expected


@pytest.mark.parametrize("layout", ["default", "data inside the workspace", "database inside the workspace"])
async def test_the_appliances_data_and_other_sessions_are_out_of_sight(site, layout, isolated_home):
    site.put({"settings.toml": "key = 'SECRET'", "open.txt": "SECRET, but the project's own"})
    site.database = sqlite_url_for(site.folder / "app.db") if layout.startswith("database") else None
    data = site.folder / "data" if layout.startswith("data ") else None
    await site.start(homes_root=None, data=data, private=[site.folder / "settings.toml"])
    await site.run(write("note", "SECRET"), call("attach", path="note"), who=ME, session_id="other")
    look = f"grep -rlas 'SECRE[T]' . .. {site.root} {isolated_home} | xargs -r realpath | sort -u"
    await site.run(shell(look), who=ME, session_id="nosy")
    assert site.told == ["[exit code 0]"]
    await site.run([shell(look), call("search", pattern="SECRE[T]"), shell("rm -rf ./*; true")])
    assert site.told[:2] == [f"{site.folder}/open.txt\n[exit code 0]", "open.txt:1:SECRET, but the project's own"]
    assert [list(change) for change in await site.changes()] == [["open.txt"]]
    await site.runtime.restart()
    await site.run(call("read", path="note"), who=ME, session_id="other")
    assert "SECRET" in site.told[0]


async def test_fetch_is_approved_by_host_and_refuses_private_addresses_unless_configured(site, listener):
    fetch = call("fetch", url=f"http://127.0.0.1:{listener}/")
    await site.approve(await site.run(fetch), remember="session")
    assert "private or reserved address" in site.told[0]
    await site.runtime.restart(workshop=WorkshopSettings(fetch=FetchSettings(allow_private=("127.0.0.1",))))
    await site.run(fetch)
    assert site.told == ["hello"]
    assert (await site.run(call("fetch", url=f"http://localhost:{listener}/"))).waits[0].grants == ("localhost",)


async def test_an_mcp_tool_needs_approval_and_a_server_that_is_down_costs_only_its_own(site):
    servers = {"calc": McpServer(sys.executable, (example_server.__file__,)), "down": McpServer("/nowhere/server")}
    await site.start(workshop=WorkshopSettings(mcp=servers))
    state = await site.approve(await site.run(call("calc_add", a=1, b=2), shell("true")))
    assert site.told == ["3", "[exit code 0]"]
    assert (await site.calls())["r1.1.0"]["effect"] == "external"
    assert state.outcome.gaps == ("Nothing checked what `calc_add` did: it has no `verify`.",)

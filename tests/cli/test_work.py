"""The built-in tools, as the command line sends, shows and takes back their work."""

import json
import re
from pathlib import Path

import httpx2
import pytest

from appliance.cli.configuration import load_configuration
from appliance.cli.http_client import HttpClient
from appliance.cli.workspaces import Place, choose_workspace
from appliance.ui import Address
from tests.cli.shell import calls, echo, suggested
from tests.models.fake_provider import openai_stream

NO_SANDBOX = "sandbox.bubblewrap = '/nowhere/bwrap'"


@pytest.fixture
def sandbox(require_program):
    require_program("bwrap")


def test_each_session_keeps_the_folder_that_it_was_started_in(shell):
    first, second = shell.folder / "first", shell.folder / "second"
    (first / "inner").mkdir(parents=True)
    second.mkdir()
    shell.serve("--workspace", str(first))
    for session, folder in [("a", first), ("a", first / "inner"), ("b", second), ("c", Path.home())]:
        assert shell.run("run", "--session", session, "Hi.", cwd=folder).returncode == 0
    refused = shell.run("run", "--session", "a", "Hi.", cwd=second)
    assert (refused.returncode, f"--workspace {first}" in refused.stderr) == (2, True)
    sessions = {session["id"]: session["workspace"] for session in json.loads(shell.run("list", "--json").stdout)}
    assert sessions == {"a": str(first), "b": str(second), "c": None}


@pytest.mark.parametrize("address", [Address("https://agents.invalid", "t"), Address("http://127.0.0.1:1", "lxt_t")])
async def test_no_folder_is_sent_to_another_machine_or_with_an_issued_token(address):
    client = HttpClient(address, lambda: None)
    assert await choose_workspace(client, load_configuration({}, {}), Place(), None) is None


def test_work_is_shown_checked_saved_and_rewound(shell, sandbox):
    (shell.folder / "in.txt").write_text("données\n")
    project = shell.folder / "project"
    project.mkdir()
    (project / "lingxi.toml").write_text("limits.repairs = 0\nworkspaces.'.'.variables.WORD = 'configured'")
    shell.environ["LINGXI_CONFIG"] = str(project / "lingxi.toml")
    command = "cat attachments/in.txt > out.txt; grep repairs lingxi.toml; echo $WORD"
    shell.provider.script(calls("shell", command=command), openai_stream("All done."))
    flags = ("--attach", "../in.txt", "--deliver", "out.txt", "--check", "echo broken; false", "--require-action=shell")
    done = shell.run("run", "--id", "r", "--permission", "auto", *flags, "Copy it.", cwd=project)
    assert (done.returncode, done.stdout, "repairs = 0" in done.stderr) == (7, "All done.\n", False)
    assert re.search(
        r"│ configured\n← shell: exit code 0\n± out.txt \+1 -0 \(added\)\n.*\n  │ \+données\n", done.stderr
    )
    assert "✗ command echo broken; false\n  │ broken\n" in done.stderr
    assert "✓ artifact out.txt\n  ✓ action shell\n" in done.stderr

    preview = shell.run("rewind", "r")
    assert (preview.returncode, "delete   out.txt" in preview.stdout, (project / "out.txt").exists()) == (3, True, True)
    rewound = shell.run(*suggested(preview.stderr))
    assert not (project / "out.txt").exists()
    shell.serve()
    undoing = shell.terminal(*suggested(rewound.stderr))
    undoing.expect(r"restore  out.txt(?s:.*)Go ahead\?")
    undoing.type("y\n")
    assert (undoing.finish(), (project / "out.txt").read_text()) == (0, "données\n")

    save = suggested(done.stderr, r"a-\w+")
    (shell.folder / "out.txt").write_text("mine")
    assert (shell.run(*save).returncode, (shell.folder / "out.txt").read_text()) == (2, "mine")
    assert (shell.run(*save, "--force").returncode, (shell.folder / "out.txt").read_text()) == (0, "données\n")


def test_output_shows_while_its_command_still_runs(shell, sandbox):
    command = "printf 'so %s' far; until [ -e go ]; do sleep 0.01; done; seq 300"
    shell.provider.script(calls("shell", command=command), openai_stream("Done."))
    run = shell.start("run", "--permission", "auto", "Go.")
    run.expect("│ so far")
    (shell.folder / "go").touch()
    assert run.finish() == 0
    assert re.search(r"│ so far1\n(?s:.*)│ 200\n  │ …\n  │ 286\n(?s:.*)│ 300\n", run.output)


def test_a_tasks_unsandboxed_command_is_answered_headless_and_its_rule_revoked(shell):
    (shell.folder / "lingxi.toml").write_text(NO_SANDBOX)
    shell.environ["LINGXI_CONFIG"] = "lingxi.toml"

    def team(body):
        said = json.dumps(body["messages"][1:])
        if "Go." not in said:
            return echo(body) if "tool_calls" in said else calls("shell", command="echo hello")
        if "tool_calls" not in said:
            return calls("delegate", tasks=[{"id": "greet", "title": "Greet", "brief": "Say hello."}])
        return openai_stream("Greeted." if "completed" in said else "Waiting.")

    shell.provider.script(team)
    waiting = shell.run("run", "--home", "Go.")
    assert (waiting.returncode, "in task greet): Allow `shell` (UNSANDBOXED" in waiting.stderr) == (3, True)
    assert "would allow `echo …` (UNSANDBOXED)" in waiting.stderr
    done = shell.run(*suggested(waiting.stderr, "approve")[:-1], "session")
    assert (done.returncode, done.stdout) == (0, "Greeted.\n")
    assert "[greet] → shell UNSANDBOXED echo hello\n  [greet]   │ hello\n" in done.stderr
    rule = re.search(r"(rule-\w+) +`echo …` \(UNSANDBOXED\) +session", shell.run("rules").stdout)[1]
    assert [shell.run("rules", "revoke", rule).returncode for _ in range(2)] == [0, 2]


def test_a_hardened_appliance_without_a_sandbox_is_not_ready_unless_it_runs_no_code(shell):
    (shell.folder / "lingxi.toml").write_text(NO_SANDBOX)
    for builtin, status in (("on", 503), ("off", 200)):
        shell.environ["LINGXI_BUILTIN_TOOLS"] = builtin
        server, url = shell.serve("--hardened", "--config", "lingxi.toml")
        server.expect("sandbox  NOT WORKING: bubblewrap")
        assert httpx2.get(f"{url}/health/ready", trust_env=False).status_code == status

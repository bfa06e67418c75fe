import json
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

import httpx2
import pytest
from standardwebhooks import Webhook

from tests.cli.shell import TOOLS, calls, echo
from tests.models.fake_provider import FakeProvider, Response, error_response, json_response, openai_chunk
from tests.server.certificates import make_certificate
from tests.support.sql import query

SECRET = "whsec_" + "A" * 32


def test_a_run_survives_kill_9_with_each_write_once(shell, database):
    query(database, "create table notes (text text)")
    stalled = [openai_chunk(content="Lost words"), threading.Event()]
    shell.provider.script(calls("add_note", text="one"), stalled, calls("add_note", text="two"), echo)
    flags = ("--database", database, "--tools", TOOLS)
    server, _ = shell.serve(*flags)
    client = shell.terminal("run", "--home", "Take two notes.")
    client.expect("Lost words")
    server.kill()
    client.expect("Lost the appliance")
    shell.serve(*flags)
    assert client.finish() == 0
    assert client.output.count("← add_note: saved") == 2
    assert client.output.endswith("\nHeard: saved\n")
    assert "discarded" in client.output
    assert sorted(query(database, "select text from notes")) == [("one",), ("two",)]


def test_ingress_and_workers_share_a_database_and_stop_cleanly(shell, postgres_url):
    shell.environ["LINGXI_DATABASE"] = postgres_url
    assert "migrate" in shell.run("worker").stderr
    assert "was created" in shell.run("migrate").stdout
    shell.provider.script(Response(delay=threading.Event()), echo)
    server, _ = shell.serve("--workers", "0")
    first, client = shell.start("worker"), shell.start("run", "Hello.")
    shell.provider.wait_for_requests(1)
    first.process.send_signal(signal.SIGTERM)
    assert first.finish() == 0
    assert query(postgres_url, "select status from lingxi.runs") == [("queued",)]
    shell.start("worker")
    assert client.finish() == 0
    server.process.send_signal(signal.SIGINT)
    assert server.finish() == 0


def test_without_a_model_requests_queue_and_everyone_is_told_what_to_set(shell):
    model = shell.environ.pop("LINGXI_MODEL")
    for command in (["worker"], ["run", "Hello."]):
        refused = shell.run(*command)
        assert (refused.returncode, "LINGXI_MODEL=" in refused.stderr) == (2, True)
    server, url = shell.serve("--data", "data", "--no-browser", "--session", "s 1")
    server.expect(r"s 1 \(new.*\n.*events\?session=s%201\n(?s:.*)LINGXI_MODEL=")
    token = (shell.folder / "data/token").read_text().strip()
    request = {"text": "Hello.", "id": "r"}
    assert httpx2.post(f"{url}/api/v1/runs?token={token}", json=request, trust_env=False).json()["status"] == "queued"
    assert "LINGXI_MODEL=" in shell.run("run", "--data", "data", "Hello.").stderr
    server.kill()
    server.finish()
    assert token not in server.output
    # The dead server's announcement is still there.
    assert shell.run("follow", "--data", "data", "--model", model, "r").stdout == "Heard: Hello.\n"


def test_a_running_appliance_keeps_its_settings_and_says_so(shell):
    shell.environ["LINGXI_TOKEN"] = "chosen"
    _, url = shell.serve()
    refused = shell.run("run", "--tools", TOOLS, "Hello.")
    assert (refused.returncode, "has not loaded the tools" in refused.stderr) == (2, True)
    shell.environ["LINGXI_MODEL"] = "another"
    done = shell.run("run", "--url", url, "--data", "elsewhere", "--session", "s", "Hello.")
    assert (done.stdout, "uses the model fake" in done.stderr) == ("Heard: Hello.\n", True)
    assert [session["id"] for session in json.loads(shell.run("list", "--json").stdout)] == ["s"]
    shell.environ["LINGXI_TOKEN"] = "wrong"
    assert "set LINGXI_TOKEN" in shell.run("list").stderr


def test_commands_reach_the_local_appliance_through_tls_whatever_name_its_certificate_has(shell, require_program):
    def make(stem, signer=None):
        return make_certificate(require_program("openssl"), shell.folder / stem, "DNS:agents.example", signer)

    authority = make("authority")
    (cert, key), client = make("server", authority), make("client", authority)
    (shell.folder / "both.pem").write_text("".join(Path(file).read_text() for file in client))
    shell.environ |= {"LINGXI_TLS_CERT": cert, "LINGXI_TLS_KEY": key, "LINGXI_TLS_CLIENT_CA": authority[0]}
    shell.serve()
    assert "LINGXI_CLIENT_CERT" in shell.run("list").stderr
    shell.environ["LINGXI_CLIENT_CERT"] = "both.pem"
    assert shell.run("run", "Hello.").stdout == "Heard: Hello.\n"
    listed = shell.run("acp", input='{"id": 1, "method": "session/list"}')
    assert [session["title"] for session in json.loads(listed.stdout)["result"]["sessions"]] == ["Hello."]
    shell.environ["LINGXI_TLS_CERT"] = client[0]
    assert "certificate verify failed" in shell.run("list").stderr


def test_the_file_brings_agents_a_fallback_and_signed_webhooks(shell):
    with FakeProvider(error_response(500)) as broken, FakeProvider(json_response({})) as receiver:
        (shell.folder / "lingxi.toml").write_text(f"""
            models.broken = {{ name = "broken", base_url = "{broken.url}" }}
            fallback = {{ name = "spare", base_url = "{shell.provider.url}" }}
            agents.poet = {{ instructions = "Rhyme.", model = "broken" }}
            limits.model_attempts = 1
            webhooks = [{{ url = "{receiver.url}", secret_env = "HOOK_SECRET" }}]
        """)
        shell.environ["HOOK_SECRET"] = SECRET
        run = json.loads(shell.run("run", "--config", "lingxi.toml", "--agent", "poet", "--json", "Hello.").stdout)
    assert (run["answer"], run["delivery"]) == ("Heard: Hello.", "delivered")
    assert [(body["model"], body["messages"][0]["content"][:6]) for body in shell.provider.bodies] == [
        ("spare", "Rhyme.")
    ]
    [told] = receiver.requests
    Webhook(SECRET).verify(json.dumps(told.body, separators=(",", ":")), told.headers)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--port", "{taken}"], "already in use"),
        (["--database", "mysql://me:secret@db/app"], "`mysql://`"),
        (["--tools", "broken.py"], "broken.py, line 1"),
        (["--data", "broken.py/data"], "data folder"),
    ],
)
def test_a_bad_start_is_one_message(shell, flags, cause):
    (shell.folder / "broken.py").write_text("import no_such_module\n")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = shell.run("serve", "--port", "0", *(flag.format(taken=taken.getsockname()[1]) for flag in flags))
    [message] = done.stderr.splitlines()
    assert (done.returncode, cause in message, "secret" in message) == (2, True, False)


def test_help_and_version_load_nothing_heavy(shell):
    assert shell.run("--version").stdout.startswith("lingxi-appliance 0.")
    imports = subprocess.run([sys.executable, "-Ximporttime", "-m", "appliance.cli", "--help"], capture_output=True)
    assert b"migrate" in imports.stdout
    assert not [name for name in (b"trio", b"attr", b"msgspec") if name in imports.stderr]

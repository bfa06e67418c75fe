"""`eval` and `strategies`, as real processes."""

import json
import threading

from tests.cli.shell import open_shell
from tests.models.fake_provider import Response, openai_stream

BENCHMARK = """
[[cases]]
id = "greeting"
request = "Greet me."
checks = [{ contains = "please" }]

[[cases]]
id = "other"
split = "holdout"
request = "Anything."
checks = [{ contains = "hello" }]
"""


def obey(body):
    return openai_stream("Hello, please." if "Say please." in body["messages"][0]["content"] else "Hello.\x1b[2J")


def test_an_evaluation_goes_on_after_kill_9_and_its_exit_code_says_how_it_ended(tmp_path, monkeypatch):
    monkeypatch.setenv("LINGXI_BUILTIN_TOOLS", "no")
    (tmp_path / "b.toml").write_text(BENCHMARK)
    with open_shell(tmp_path) as shell:
        shell.provider.script(obey)
        failed = shell.run("eval", "b.toml")
        assert failed.returncode == 1
        assert "0/3  0% (95% interval 0% to 69%)" in failed.stdout
        assert "greeting (3 times): The answer does not contain 'please'" in failed.stdout
        assert "\x1b" not in failed.stdout
        assert shell.run("strategies", "add", input="Say please.\n").stdout == "1\n"

        shell.provider.requests.clear()
        shell.provider.script(*[obey] * 5, Response(delay=(never := threading.Event())), obey)
        command = "strategies", "evaluate", "1", "b.toml", "--parallel", "1"
        program = shell.terminal(*command)
        shell.provider.wait_for_requests(6)
        program.expect(r"Trials +\[.*\d+/12")
        program.kill()
        never.set()
        accepted = shell.run(*command, "--json")

        assert (accepted.returncode, json.loads(accepted.stdout)["conclusion"]) == (0, "accepted")
        assert len(shell.provider.requests) == 12 + 1
        assert "New runs of `default` get no strategy" in shell.run("strategies", "rollback").stdout

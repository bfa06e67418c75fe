import json
import re
import threading

from tests.cli.shell import TOOLS, calls, echo, suggested
from tests.models.fake_provider import Response, error_response, openai_chunk, openai_stream

CUT = Response([openai_chunk(content="Wrong start")], cut=True)


def test_a_pipe_gets_only_the_final_answer(shell):
    (shell.folder / "quick.toml").write_text("limits.retry_seconds = 0.01")
    shell.provider.script(openai_stream("Let me see.", [("missing", {})]), CUT, openai_stream("Right \x1b[2J."))
    done = shell.run("run", "--config", "quick.toml", input="From\nstdin.")
    assert (done.returncode, done.stdout) == (0, "Right \\x1b[2J.\n")
    assert re.search(r"Let me see.\n→ missing {}\n← missing \(failed\).*\nAn attempt at fake failed", done.stderr)
    assert shell.provider.bodies[0]["messages"][-1]["content"] == "From\nstdin."


def test_a_terminal_is_asked_every_kind_of_wait_and_obeys_no_escapes(shell):
    question = calls("ask", question="Which \x1b[2J?", choices=["red", "blue"])
    shell.provider.script(calls("hostile"), calls("send", to="Ann"), calls("flaky"), question, echo)
    run = shell.terminal("run", "--home", "--tools", TOOLS, "--budget", "calls=4", "Go.")
    for shown, typed in [
        (r"A mail to Ann\nAlways .* every call of `send`.\nApprove\?.*: ", "yes but not Ann\n"),
        (r"Not accepted.*\nApprove\?.*: ", "y\n"),
        (r"sent to Ann(?s:.*)Did it take effect\?\n.*: ", "yes\n"),
        (r"2\. blue\n.*: ", "2\n"),
        (r"at least 5\): ", "1\n"),
        (r"Not accepted.*\n.*: ", "9\n"),
    ]:
        run.expect(shown)
        run.type(typed)
    assert run.finish() == 0
    assert run.output.count("Heard: blue") == 1
    assert "\x1b" not in run.output


def test_headless_prints_the_command_that_answers(shell):
    shell.provider.script(calls("send", to="Ann"), echo)
    waiting = shell.run("run", "--data", "my data", "--tools", TOOLS, "--session", "s", "Go.")
    assert (waiting.returncode, waiting.stdout, "A mail to Ann" in waiting.stderr) == (3, "", True)
    behind = shell.run("run", "--data", "my data", "--session", "s", "--json", "Next.")
    assert (behind.returncode, json.loads(behind.stdout)["status"]) == (3, "queued")
    assert "A mail to Ann" in shell.run("waits", "--data", "my data").stdout
    done = shell.run(*suggested(waiting.stderr, "approve"))
    assert (done.returncode, done.stdout) == (0, "Heard: sent to Ann\n")
    late = shell.run(*suggested(waiting.stderr, "deny"))
    assert (late.returncode, "the first one stands" in late.stderr) == (2, True)


def test_a_prompt_gives_way_to_a_revision_and_ctrl_c_cancels(shell):
    shell.provider.script(calls("send", to="Ann"), [openai_chunk(content="Thinking"), threading.Event()])
    shell.serve("--tools", TOOLS)
    run = shell.terminal("run", "--id", "r", "Go.")
    run.expect("Approve")
    assert shell.run("revise", "--detach", "r", "Not Ann.").stdout == "r\n"
    run.expect("Revised: Not Ann.(?s:.*)Thinking")
    onlooker = shell.terminal("follow", "r")
    onlooker.expect("Thinking")
    onlooker.type("\x03")
    assert (onlooker.finish(), "not cancelled" in onlooker.output) == (130, True)
    run.type("\x03")
    assert run.finish() == 130
    assert shell.run("follow", "r").returncode == 5


def test_a_killed_run_is_picked_up_by_its_id_and_other_sessions_are_left_alone(shell):
    shell.provider.script(Response(delay=threading.Event()), echo)
    shell.run("run", "--detach", "--session", "other", "Not now.")
    killed = shell.start("run", "--id", "r", "Hello.")
    shell.provider.wait_for_requests(1)
    killed.kill()
    assert shell.run("run", "--id", "r", "Hello.").stdout == "Heard: Hello.\n"
    assert re.search(r"other +busy .* Not now\.", shell.run("list").stdout)
    assert len(shell.provider.requests) == 2


def test_failure_and_outage_have_their_own_exit_codes(shell):
    shell.provider.script(error_response(401, "Bad key."), error_response(429, "Slow down.", {"retry-after": "3600"}))
    failed = shell.run("run", "--id", "r", "Hello.")
    assert (failed.returncode, "Bad key." in failed.stderr) == (1, True)
    deferred = shell.run(*suggested(failed.stderr))
    assert (deferred.returncode, "deferred until" in deferred.stderr) == (4, True)
    assert shell.run("cancel", "r").stdout == "The run r is cancelled.\n"


def test_a_typed_answer_is_printed_as_json(shell):
    (shell.folder / "schema.json").write_text('{"type": "object"}')
    shell.provider.script(openai_stream("Not JSON."), openai_stream('```json\n{"n": 1}\n```'))
    run = shell.terminal("run", "--quiet", "--output-schema", "schema.json", "Count.")
    assert (run.finish(), run.output) == (0, '{"n":1}\n')

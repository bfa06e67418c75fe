"""One appliance and one editor serve all these tests, each in a session of its own."""

import asyncio
import contextlib
import functools
import json
import os
import sys
import threading
import types
from pathlib import Path

import acp
import pytest

from appliance.ui import Client
from tests.cli.shell import TOOLS, calls, echo, open_shell
from tests.editors.editor import open_editor
from tests.models.fake_provider import error_response, openai_stream

TOKEN = "the-test-token"
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNkYPhfDwAChwGA60e6kgAAAABJRU5ErkJggg=="


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    home = tmp_path_factory.mktemp("desk")
    (home / "config.toml").write_text("[model]\ncontext_window = 200000\n[limits]\nbudget = {calls = 4}\n")
    with open_shell(home) as shell, asyncio.Runner() as runner:
        own = {"PATH": os.environ["PATH"], "HOME": str(home), "LINGXI_TOKEN": TOKEN}
        shell.environ = own | shell.provider.environment()
        _, url = shell.serve("--tools", TOOLS, "--config", "config.toml")
        stack = contextlib.AsyncExitStack()
        editor = runner.run(stack.enter_async_context(open_editor(shell.environ)))
        with Client(url, TOKEN) as api:
            yield types.SimpleNamespace(shell=shell, provider=shell.provider, editor=editor, api=api, runner=runner)
        runner.run(stack.aclose())


@pytest.fixture
def editor(desk):
    desk.editor.forget()
    desk.provider.script(echo)
    return desk.editor


def on_asyncio(test):
    return functools.wraps(test)(lambda **fixtures: fixtures["desk"].runner.run(test(**fixtures)))


@on_asyncio
async def test_a_reply_streams_once_before_the_turn_ends(desk, editor, tmp_path):
    steps, go_on = openai_stream(["Hel", "lo ", "灵犀"]), threading.Event()
    desk.provider.script([*steps[:2], go_on, *steps[2:]])
    turn = asyncio.create_task(editor.prompt(await editor.new(tmp_path), "Greet me."))
    await editor.until(lambda: editor.text() == "Hel")
    assert not turn.done()
    go_on.set()
    assert (await turn, editor.text(), editor.text("user")) == ("end_turn", "Hello 灵犀", "")
    assert [(usage["used"], usage["size"]) for usage in editor.of_kind("usage_update")] == [(15, 200_000)]
    assert editor.of_kind("session_info_update")[-1]["title"] == "Greet me."


@on_asyncio
async def test_an_edit_is_approved_with_its_diff_and_a_load_replays_the_thread(desk, editor, tmp_path):
    (file := tmp_path / "a.py").write_text("one\ntwo\n")
    desk.provider.script(calls("edit", path="a.py", old="two", new="2"), openai_stream("Changed."))
    editor.choices = ["approve"]
    session = await editor.new(tmp_path)
    assert await editor.prompt(session, "Change it.") == "end_turn"
    change = [{"type": "diff", "path": str(file), "oldText": "one\ntwo\n", "newText": "one\n2\n"}]
    assert (editor.asked[0]["content"], file.read_text()) == (change, "one\n2\n")
    [call] = editor.calls()
    assert (call["kind"], call["status"], call["content"]) == ("edit", "completed", change)
    assert call["locations"] == [{"path": str(file), "line": 1}]

    editor.forget()
    assert [each.session_id for each in (await editor.agent.list_sessions(cwd=str(tmp_path))).sessions] == [session]
    loaded = await editor.agent.load_session(cwd=str(tmp_path), session_id=session, mcp_servers=[])
    assert (editor.text("user"), editor.text(), loaded.modes.current_mode_id) == ("Change it.", "Changed.", "ask")
    assert [call["content"] for call in editor.calls()] == [change]


@pytest.mark.parametrize(
    ("mode", "choices", "written"), [("read", [], False), ("ask", ["deny"], False), ("auto", [], True)]
)
@on_asyncio
async def test_the_mode_is_the_permission(desk, editor, tmp_path, mode, choices, written):
    desk.provider.script(calls("write", path="a", content="x"), echo)
    editor.choices = list(choices)
    assert await editor.prompt(await editor.new(tmp_path, mode), "Write.") == "end_turn"
    assert (len(editor.asked), (tmp_path / "a").exists()) == (len(choices), written)
    assert editor.calls()[0]["status"] == ("completed" if written else "failed")


@on_asyncio
async def test_a_dialog_shows_its_caution_and_offers_no_rule_that_could_never_match(desk, editor, tmp_path):
    desk.provider.script(calls("shell", command="echo $(date)"), calls("shell", command="true", network=True), echo)
    editor.choices = ["deny", "deny"]
    await editor.prompt(await editor.new(tmp_path), "Go.")
    assert [list(asked["options"]) for asked in editor.asked] == [["approve", "deny"], ["approve", "session", "deny"]]
    assert "network" in editor.asked[1]["title"]


@on_asyncio
async def test_an_approval_given_elsewhere_lets_the_turn_go_on(desk, editor, tmp_path):
    desk.provider.script(calls("send", to="ann"), echo)
    turn = asyncio.create_task(editor.prompt(session := await editor.new(tmp_path), "Send."))
    await editor.until(lambda: editor.asked)
    assert "A mail to ann" in editor.asked[0]["content"][0]["content"]["text"]
    [wait] = [wait for wait in desk.api.list_waits() if wait.session_id == session]
    desk.api.answer_wait(wait_id=wait.id, decision="approve")
    assert await turn == "end_turn"
    assert editor.text().startswith("Heard: sent to ann\n\nNot confirmed:\n- Nothing checked what `send` did")


@pytest.mark.parametrize("moment", ["at once", "in a dialog"])
@on_asyncio
async def test_a_cancel_stops_the_run_and_the_thread_goes_on(desk, editor, tmp_path, moment):
    desk.provider.script(calls("send", to="ann"))
    turn = asyncio.create_task(editor.prompt(session := await editor.new(tmp_path), "Send."))
    await (asyncio.sleep(0) if moment == "at once" else editor.until(lambda: editor.asked))
    await editor.agent.cancel(session_id=session)
    assert await turn == "cancelled"
    assert {run["status"] for run in desk.api.read_session(session)["state"]["runs"].values()} <= {"cancelled"}
    desk.provider.script(openai_stream("Still here."))
    assert (await editor.prompt(session, "Well?"), editor.text()) == ("end_turn", "Still here.")


@on_asyncio
async def test_a_question_ends_the_turn_and_the_next_prompt_answers_it(desk, editor, tmp_path):
    desk.provider.script(calls("ask", question="Size?", choices=["S", "L"]), calls("ask", question="Colour?"), echo)
    editor.choices = ["2"]
    session = await editor.new(tmp_path)
    assert await editor.prompt(session, "Order.") == "end_turn"
    assert (list(editor.asked[0]["options"].values()), editor.text()) == (["S", "L", "Type another answer"], "Colour?")
    assert await editor.prompt(session, "Red") == "end_turn"
    assert editor.text() == "Colour?\n\nHeard: Red"
    assert [each["content"] for each in desk.provider.bodies[-1]["messages"] if each["role"] == "tool"] == ["L", "Red"]


@on_asyncio
async def test_an_unknown_outcome_and_an_exhausted_budget_are_dialogs(desk, editor, tmp_path):
    desk.provider.script(calls("flaky"), *[calls("read", path=f"{n}") for n in range(3)], openai_stream("Done."))
    editor.choices = ["happened", "raise"]
    assert await editor.prompt(await editor.new(tmp_path, "auto"), "Go.") == "end_turn"
    assert "Did it take effect?" in editor.asked[0]["title"]
    assert (editor.asked[1]["options"], editor.text()) == ({"raise": "Raise calls to 8", "stop": "Stop"}, "Done.")


@on_asyncio
async def test_images_resources_and_the_editors_mcp_servers_reach_the_model(desk, editor, tmp_path):
    desk.provider.script(openai_stream("Seen."))
    program = str(Path(__file__).parents[1] / "mcp" / "example_server.py")
    server = acp.schema.McpServerStdio(name="mine", command=sys.executable, args=[program], env=[])
    await editor.prompt(
        await editor.new(tmp_path, mcp_servers=[server]),
        {"type": "image", "data": PNG, "mimeType": "image/png"},
        {"type": "resource_link", "name": "a b.py", "uri": "file:///project/a%20b.py"},
        {"type": "resource", "resource": {"uri": "file:///project/unsaved.py", "text": "not on disk"}},
        {"type": "resource", "resource": {"uri": "file:///x/data.bin", "blob": "AA=="}},
    )
    body = desk.provider.bodies[-1]
    assert all(part in json.dumps(body["messages"]) for part in (PNG, "/project/a b.py", "not on disk", "data.bin"))
    assert any(tool["function"]["name"].startswith("mine") for tool in body["tools"])


@on_asyncio
async def test_a_failed_run_and_bad_requests_are_errors_that_name_their_cause(desk, editor, tmp_path):
    desk.provider.script(error_response(401, "The key is wrong."))
    session = await editor.new(tmp_path)
    for attempt, words in [
        (lambda: editor.prompt(session, "Go."), "The key is wrong"),
        (lambda: editor.prompt(session, " "), "text is empty"),
        (lambda: editor.prompt("nobody", "Go."), "not open here"),
        (lambda: editor.new(tmp_path / "missing"), "is not a folder"),
        (lambda: editor.new(tmp_path, "wild"), "must be one of read, ask, auto"),
        (lambda: editor.agent.load_session(cwd="/", session_id="nobody", mcp_servers=[]), "nobody"),
    ]:
        with pytest.raises(acp.RequestError, match=words):
            await attempt()


@on_asyncio
async def test_a_token_that_is_not_the_operators_gets_a_home_and_is_told(desk, editor, tmp_path):
    token = desk.api.create_token(tenant_id="acme", principal_id="ann").token
    async with open_editor(desk.shell.environ | {"LINGXI_TOKEN": token}) as guest:
        await guest.prompt(await guest.new(tmp_path), "Hi.")
        assert guest.text().startswith("This token is not the operator's")
        assert guest.text().endswith("\n\nHeard: Hi.")
        session, servers = guest.updates[0]["sessionId"], [{"name": "x", "command": "true", "args": [], "env": []}]
        await guest.agent.load_session(cwd=str(tmp_path), session_id=session, mcp_servers=servers)
        assert await guest.prompt(session, "Again.") == "end_turn"


def test_lines_that_are_no_requests_get_json_rpc_errors(desk):
    lines = ["{", "[]", '{"id": 1, "method": "nope"}', '{"method": "nope"}', '{"id": "a", "method": "session/new"}']
    done = desk.shell.run("acp", input="\n".join(lines))
    replies = [(reply["id"], reply["error"]["code"]) for reply in map(json.loads, done.stdout.splitlines())]
    assert (done.returncode, replies) == (0, [(None, -32700), (None, -32600), (1, -32601), ("a", -32602)])

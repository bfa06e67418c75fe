"""JSON-RPC, over HTTP and over a WebSocket."""

import base64
import json

from appliance.control.protocol import MAX_BODY_BYTES
from appliance.eval import ScriptedModel, ToolCall
from appliance.models.model import Failure, ModelError
from appliance.server.acp import over_websocket
from tests.server.acp import (
    ACP,
    CREDENTIALS,
    connect,
    open_socket,
    open_stream,
    post,
    refused_handshake,
    request,
    say,
    until,
)
from tests.server.harness import error_of, in_turn, open_api

SNAPSHOT = "session_runtime_state"
ASK = ToolCall("ask", {"question": "Which?"})
BAD_MESSAGES = [
    ("{", -32700, None, "not JSON"),
    ("", -32700, None, "not JSON"),
    ([], -32600, None, "batch"),
    ([request("ping")] * 101, -32600, None, "100"),
    (7, -32600, None, "object"),
    ({"id": 1, "method": "ping"}, -32600, 1, "jsonrpc"),
    (request("ping", True), -32600, None, "`id`"),
    (request("runs.raed", "a"), -32601, "a", "did you mean `runs.read`"),
    (request("ping") | {"params": [1]}, -32602, 1, "by name"),
    (request("runs.create", txt="a"), -32602, 1, "did you mean `text`"),
    (request("session/prompt", sessionId="s", prompt="a"), -32602, 1, "prompt"),
    (request("session/prompt", **say("a"), session_id="t"), -32602, 1, "`session_id`"),
    (request("session/new", mcpServers=[{"name": "a"}]), -32602, 1, "command or url"),
    (request("session/new", cwd="/no/such/folder"), -32602, 1, "not a folder"),
    (request("session/subscribe", after=3), -32602, 1, "`sessionId`"),
    (request("initialize", _meta={"lingxi": {"updates": "all"}}), -32602, 1, "frames, standard"),
    (request("session/load", sessionId="\0"), -32002, 1, "no session"),
    (request("session/prompt", **say("a")), -32002, 1, "no session"),
    (request("runs.read", run_id="r"), -32002, 1, "no run"),
]


async def test_bad_messages_get_their_error_codes_on_both_transports(sqlite_database):
    async with open_api(sqlite_database) as api, open_socket(api) as socket:
        connection = await connect(api)
        for message, code, id, cause in BAD_MESSAGES:
            text = message if isinstance(message, str) else json.dumps(message)
            await socket.raw.send_message(text)
            response = await socket.response()
            assert (response["id"], response["error"]["code"]) == (id, code)
            assert cause in response["error"]["message"]
            assert (await api.http.post(ACP, content=text, headers=connection)).json() == response
        assert await api.get("/sessions") == []


async def test_batches_are_answered_together_and_notifications_not_at_all(sqlite_database):
    create = {"jsonrpc": "2.0", "method": "runs.create", "params": {"text": "Go.", "id": "r"}}
    async with open_api(sqlite_database) as api:
        connection = await connect(api)
        quiet = await api.http.post(ACP, json=[create, create | {"method": "nothing"}], headers=connection)
        assert (quiet.status_code, quiet.content) == (202, b"")
        batch = [request("runs.read", 0, run_id="r"), create, 1]
        read, refused = (await api.http.post(ACP, json=batch, headers=connection)).json()
        assert read == {"jsonrpc": "2.0", "id": 0, "result": await api.get("/runs/r")}
        assert refused["error"]["code"] == -32600


async def test_a_prompt_is_answered_after_all_of_its_updates(database, tmp_path, caplog):
    async with open_api(database, in_turn("Hello.")) as api, open_socket(api) as socket:
        id = (await socket.call("session/new", cwd=str(tmp_path), mcpServers=[], additionalDirectories=[]))["sessionId"]
        result = await socket.call("session/prompt", **say("Hi.", id))
        assert (result["stopReason"], result["run"]["answer"]) == ("end_turn", "Hello.")
        [session] = await api.get("/sessions")
        assert session["workspace"] == str(tmp_path)
        assert [update["seq"] for update in socket.updates if "seq" in update] == list(range(session["seq"] + 1))
        assert all(update["kind"] == update["sessionUpdate"] for update in socket.updates)
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


async def test_a_pending_prompt_blocks_nothing_and_outlasts_a_wait(sqlite_database):
    async with open_api(sqlite_database, in_turn(ASK)) as api, open_socket(api) as socket:
        await socket.call("session/new", sessionId="s")
        await socket.send(request("session/prompt", "prompt", **say("Go.")))
        await socket.until("task_blocked")
        [wait] = await socket.call("waits.list")
        await socket.send(
            {"jsonrpc": "2.0", "method": "waits.answer", "params": {"wait_id": wait["id"], "answer": "Red"}}
        )
        response = await socket.response()
        assert (response["id"], response["result"]["run"]["answer"]) == ("prompt", "Red")


async def test_a_cancel_follows_its_prompt_and_spares_another_clients_run(sqlite_database):
    async with open_api(sqlite_database) as api, open_socket(api) as socket:
        await api.post("/runs", text="Mine.", id="r", session_id="s")
        await socket.send(request("session/prompt", **say("Go.")))
        await socket.send({"jsonrpc": "2.0", "method": "session/cancel", "params": {"sessionId": "s"}})
        assert (await socket.response())["result"]["stopReason"] == "cancelled"
        assert (await api.get("/runs/r"))["status"] == "queued"
        await post(api, await connect(api), "session/cancel", sessionId="s")
        assert (await api.get("/runs/r"))["status"] == "cancelled"


async def test_a_failed_run_fails_its_prompt(sqlite_database):
    def script(messages):
        raise ModelError("No.", Failure.REJECTED)

    async with open_api(sqlite_database, ScriptedModel(script)) as api:
        await api.post("/sessions", id="s")
        error = (await post(api, await connect(api), "session/prompt", **say("Go.")))["error"]
        assert (error["code"], error["data"]["code"], error["data"]["run"]["status"]) == (
            -32603,
            "run_failed",
            "failed",
        )


async def test_a_prompt_brings_context_and_large_files(sqlite_database):
    large = base64.b64encode(bytes(MAX_BODY_BYTES)).decode()
    blocks = [
        {"type": "resource_link", "uri": "file:///a%20b.py", "name": "a b.py"},
        {"type": "resource", "resource": {"uri": "file:///c.py", "text": "x = 1"}},
        {"type": "resource", "resource": {"uri": "file:///d.bin", "blob": large}},
        {"type": "image", "mimeType": "image/png", "data": "AAAA"},
    ]
    async with open_api(sqlite_database, in_turn("Seen.")) as api:
        await api.post("/sessions", id="s")
        await post(api, await connect(api), "session/prompt", sessionId="s", prompt=blocks, id="r")
        message = (await api.get("/sessions/s"))["state"]["messages"]["r.0"]
        assert message["text"] == '/a b.py\n<context from="/c.py">\nx = 1\n</context>'
        assert [file["name"] for file in message["attachments"]] == ["d.bin", "pasted-4.png"]
        await api.post("/runs", text="Look.", attachments=[{"name": "e.bin", "data": large}])


async def test_a_subscription_resumes_from_a_seq_and_ends_when_asked(sqlite_database):
    async with open_api(sqlite_database, in_turn()) as api, open_socket(api) as socket:
        await api.run()
        await socket.call("initialize", _meta={"lingxi": {"batches": True}})
        head = (await socket.call("session/subscribe", sessionId="s", after=2))["seq"]
        assert [update["seq"] for update in socket.updates] == list(range(3, head + 1))
        assert socket.messages == 3
        socket.updates.clear()
        await socket.call("session/subscribe", sessionId="s", after=head)
        await socket.call("session/load", sessionId="s", after=head + 1)
        await socket.call("session/unsubscribe", sessionId="s")
        await api.run(id="second")
        await socket.call("ping")
        assert [update["kind"] for update in socket.updates] == [SNAPSHOT]
        socket.updates.clear()
        await socket.call("session/subscribe")
        await socket.until(SNAPSHOT)


async def test_a_client_may_ask_for_standard_updates(sqlite_database):
    def said(updates):
        return [(u["sessionUpdate"], u["content"]["text"]) for u in updates if u["sessionUpdate"].endswith("_chunk")]

    standard = {"_meta": {"lingxi": {"updates": "standard"}}}
    async with open_api(sqlite_database, in_turn("Hello.")) as api, open_socket(api) as socket:
        await socket.call("initialize", **standard)
        await socket.call("session/new", sessionId="s")
        await socket.call("session/prompt", **say("Hi."))
        assert {kind for kind, _ in said(socket.updates)} == {"agent_message_chunk"}
        connection = await connect(api, **standard)
        await post(api, connection, "session/load", sessionId="s")
        async with open_stream(api, connection) as updates:
            history = said(await until(updates, "agent_message_chunk"))
        assert history == [("user_message_chunk", "Hi."), ("agent_message_chunk", "Hello.")]


async def test_a_late_initialize_leaves_a_subscription_as_it_began(sqlite_database):
    async with open_api(sqlite_database, in_turn()) as api, open_socket(api) as socket:
        await api.run()
        await socket.call("session/load", sessionId="s")
        await socket.call("initialize", _meta={"lingxi": {"updates": "standard"}})
        await socket.call("session/prompt", **say("Go."))
        await socket.until("task_completed")


async def test_followers_of_different_sessions_and_seqs_each_get_their_own_batch(sqlite_database):
    async with open_api(sqlite_database, in_turn()) as api, open_socket(api) as socket:
        await api.run()
        await api.run(id="other", session_id="t")
        for id, after in [("s", 0), ("t", 0), ("s", 1), ("s", 0)]:
            socket.updates.clear()
            head = (await socket.call("session/subscribe", sessionId=id, after=after))["seq"]
            heard = [(update["session_id"], update["seq"]) for update in socket.updates]
            assert heard == [(id, seq) for seq in range(after + 1, head + 1)]


async def test_calls_beyond_a_sockets_limit_are_refused(sqlite_database, monkeypatch):
    monkeypatch.setattr(over_websocket, "MAX_PENDING", 2)
    async with open_api(sqlite_database) as api, open_socket(api) as socket:
        await api.post("/runs", text="Go.", id="r")
        for id in range(3):
            await socket.send(request("runs.read", id, run_id="r", wait=600))
        refused = await socket.response()
        assert (refused["id"], refused["error"]["code"]) == (2, -32010)
        api.stop()
        assert [(await socket.response())["error"]["code"] for _ in range(2)] == [-32010] * 2
        assert await socket.close_code() == 1001


async def test_an_open_stream_gets_every_event_of_a_new_session(sqlite_database):
    async with open_api(sqlite_database, in_turn()) as api:
        connection = await connect(api)
        async with open_stream(api, connection) as frames:
            await post(api, connection, "session/new", sessionId="s")
            await post(api, connection, "session/prompt", **say("Go."))
            seqs = [frame["seq"] for frame in await until(frames, "task_completed") if "seq" in frame]
            assert seqs == list(range(len(seqs)))


async def test_one_connection_works_across_servers(database):
    async with open_api(database, in_turn()) as one, open_api(database) as other:
        await one.run()
        connection = await connect(one)
        await post(one, connection, "session/subscribe", sessionId="s", after=2)
        async with open_stream(other, connection) as frames:
            assert (await until(frames, "task_completed"))[0]["seq"] == 3
            await post(one, connection, "session/new", sessionId="second")
            assert (await until(frames, SNAPSHOT))[-1]["session_id"] == "second"
        async with open_stream(other, connection) as frames:
            assert {(await anext(frames))["kind"] for _ in range(2)} == {SNAPSHOT}
            (await one.http.delete(ACP, headers=connection)).raise_for_status()
            assert [frame async for frame in frames] == []
        assert error_of(await other.http.get(ACP, headers=connection))[0] == 401


async def test_a_socket_with_a_connections_credentials_shares_its_sessions_and_its_end(database):
    async with open_api(database, in_turn()) as one, open_api(database) as other:
        connection = await connect(one)
        await post(one, connection, "session/new", sessionId="s")
        async with open_socket(other, **connection) as socket, open_stream(one, connection) as frames:
            await post(one, connection, "session/prompt", **say("Go."))
            await socket.until(SNAPSHOT)
            await socket.call("session/new", sessionId="second")
            await socket.call("session/prompt", **say("Go.", "second"))
            assert ("second", "task_completed") in [(each["session_id"], each["kind"]) for each in socket.updates]
            assert [(await until(frames, SNAPSHOT))[-1]["session_id"] for _ in range(2)] == ["s", "second"]
            await one.http.delete(ACP, headers=connection)
            assert await socket.close_code() == 1008


async def test_a_deleted_session_ends_only_its_own_subscriptions(sqlite_database):
    async with open_api(sqlite_database, in_turn()) as api, open_socket(api) as socket, open_socket(api) as editor:
        await api.run()
        connection = await connect(api)
        await editor.call("initialize", _meta={"lingxi": {"updates": "standard"}})
        for id in ("s", "kept"):
            await post(api, connection, "session/new", sessionId=id)
            await socket.call("session/load", sessionId=id)
            await editor.call("session/load", sessionId=id)
        async with api.events(session="s") as events:
            await events.until(SNAPSHOT)
            await socket.call("sessions.delete", session_id="s")
            assert '{"session":{"s":null}}' in "".join([line async for line in events.lines])
        for client in (socket, editor):
            assert (await client.call("session/prompt", **say("Go.", "kept")))["stopReason"] == "end_turn"
        assert {"session": {"s": None}} in [update.get("patch") for update in socket.updates]
        async with open_stream(api, connection) as frames:
            assert (await anext(frames))["session_id"] == "kept"


async def test_both_credentials_are_needed_on_every_verb_and_are_their_principals(sqlite_database):
    async with open_api(sqlite_database) as api:
        mine, second = await connect(api), await connect(api)
        halves = [{name: mine[name]} for name in CREDENTIALS]
        for headers in ({}, *halves, second | halves[0], mine | await api.issue(), mine | await api.issue("default")):
            for verb in ("GET", "POST", "DELETE"):
                refusal = error_of(await api.http.request(verb, ACP, json=request("ping"), headers=headers))
                assert refusal[0] == 401
                assert "`initialize`" in refusal[1]
            assert not headers or await refused_handshake(api, **headers) == 401
        assert (await post(api, mine, "ping"))["result"] == {}


async def test_a_connection_expires_and_its_stream_ends(sqlite_database):
    async with open_api(sqlite_database, server={"connection_seconds": 0.3}) as api:
        connection = await connect(api)
        await api.http.get(ACP, headers=connection)
        assert error_of(await api.http.post(ACP, json=request("ping"), headers=connection))[0] == 401

"""Who is let in, and what each of them reaches."""

import base64
import hashlib
import logging
import re
import ssl
from pathlib import Path

import httpx2
import pytest

from appliance import ConfigurationError, ToolContext, tool
from appliance.control.operations import OPERATIONS, Caller
from appliance.eval import ToolCall
from appliance.server import hosting
from tests.server.acp import ACP, connect, open_socket, open_stream, post, refused_handshake, request, say
from tests.server.certificates import make_certificate
from tests.server.harness import TOKEN, error_of, in_turn, open_api

ODD_NAME = 'résumé "1";\n報告.html'
_MY_NOTE = {"path": "note.md", "scope": "principal:carol"}
# What each call needs beside its ids, so that it is refused for whose they are and not for its form.
FIELDS = {
    "runs.create": {"text": "Go.", "workspace": "/"},
    "runs.revise": {"text": "Mine."},
    "sessions.create": {"mcp": {"a": {"command": "true"}}},
    "sessions.rename": {"title": "Mine."},
    "waits.answer": {"answer": "Mine."},
    **dict.fromkeys(("memory.read", "memory.write", "memory.history", "memory.diff", "memory.forget"), _MY_NOTE),
    "memory.restore": _MY_NOTE | {"version": 1},
    "memory.search": {"query": "note"},
    "rewinds.preview": {"run_id": "r"},
    "rewinds.create": {"run_id": "r", "id": "rewind-1-2-0"},
}


@tool(approval=True)
def report(ctx: ToolContext) -> None:
    (ctx.workspace / ODD_NAME).write_text("<script>alert(1)</script>" * 20_000)


@pytest.fixture
def apps(monkeypatch):
    made, create = [], hosting.create_app
    monkeypatch.setattr(hosting, "create_app", lambda *a, **k: made.append(create(*a, **k)) or made[-1])
    return made


def open_busy_api(database):
    return open_api(
        database, in_turn(ToolCall("report"), "Done.", ToolCall("ask", {"question": "More?"})), tools=[report]
    )


async def fill(api):
    """A session with an artifact, a saved rule and an open wait. Returns their ids."""
    [wait] = (await api.run(id="first", obligations=[{"artifact": ODD_NAME}]))["waits"]
    await api.post(f"/waits/{wait['id']}", decision="approve", remember="session")
    [artifact], [wait] = (await api.settled("first"))["artifacts"], (await api.run())["waits"]
    [rule] = await api.get("/rules")
    assert (await api.http.post("/api/v1/memory/document", json={"path": "note.md", "body": "Mine."})).is_success
    return {
        "run_id": "r",
        "session_id": "s",
        "wait_id": wait["id"],
        "rule_id": rule["id"],
        "artifact_id": artifact["id"],
    }


async def test_no_route_answers_without_a_token(sqlite_database, apps):
    async with open_api(sqlite_database) as api:
        connection = await connect(api)
        public = {rule.rule for rule in apps[0].url_map.iter_rules() if not rule.rule.startswith("/api/v1/")}
        assert public <= {"/", "/health", "/health/ready", "/web/<path:name>"}
        for headers in ({}, {"x-lingxiao-token": "lxt_wrong"}):
            with api.using(headers | connection | {"content-type": "text/plain"}):
                for rule in (rule for rule in apps[0].url_map.iter_rules() if rule.rule not in public):
                    for method in rule.methods:
                        assert (await api.http.request(method, rule.rule)).status_code == 401
                assert await refused_handshake(api) == 401


@pytest.mark.parametrize("stranger", [("globex", "ann"), ("acme", "bob")])
async def test_a_stranger_reaches_nothing_by_any_route_or_method(sqlite_database, stranger):
    async with open_busy_api(sqlite_database) as api:
        mine, theirs = await api.issue(), await api.issue(*stranger)
        tokens, key = await api.get("/tokens"), await api.post("/keys", name="a")
        with api.using(mine):
            ids = await fill(api) | {"token_id": tokens[0]["id"], "evaluation_id": "e", "key_id": key["id"]}
            before = await api.get("/sessions/s"), await api.get("/rules")
        with api.using(theirs):
            connection = await connect(api)
            for name, operation in OPERATIONS.items():
                fields = {id: ids[id] for id in re.findall(r"\{(\w+)\}", operation.path)} | FIELDS.get(name, {})
                sent = {"params" if operation.reads_only else "json": fields}
                rest = await api.http.request(operation.method, "/api/v1" + operation.path.format_map(ids), **sent)
                answer = await post(api, connection, name, **fields)
                if rest.is_success:
                    assert rest.json() == answer["result"], name
                    assert not rest.json() or name in ("agents.list", "memory.scopes"), name
                else:
                    reserved = operation.caller is Caller.OPERATOR or name in ("runs.create", "sessions.create")
                    expected = "forbidden" if reserved else "not_found"
                    assert rest.json()["error"]["code"] == answer["error"]["data"]["code"] == expected, name
            for path in ("/events?session=s", "/web/runs/r/timeline", f"/artifacts/{ids['artifact_id']}"):
                assert error_of(await api.http.get(f"/api/v1{path}"))[0] == 404
            for method, path in (("GET", "folders"), ("POST", "model"), ("POST", "demo")):
                assert error_of(await api.http.request(method, f"/api/v1/web/{path}"))[0] == 403
            for method in ("load", "subscribe", "cancel", "prompt"):
                params = say("Mine.") if method == "prompt" else {"sessionId": "s"}
                assert (await post(api, connection, f"session/{method}", **params))["error"]["code"] == -32002
            for params in ({"cwd": "/"}, {"mcpServers": [{"name": "a", "command": "true"}]}):
                assert (await post(api, connection, "session/new", **params))["error"]["code"] == -32003
            artifact = await post(api, connection, "artifacts.read", artifact_id=ids["artifact_id"])
            assert artifact["error"]["code"] == -32002
            assert (await api.get("/appliance"))["config"] is None
            assert (await post(api, connection, "appliance.read"))["result"] == await api.get("/appliance")
        with api.using(mine):
            assert (await api.get("/sessions/s"), await api.get("/rules")) == before
        assert await api.get("/tokens") == tokens
        assert (await api.get("/appliance"))["config"] is not None


async def test_an_artifact_is_a_verified_download_and_never_a_page(sqlite_database):
    async with open_busy_api(sqlite_database) as api:
        path = f"/api/v1/artifacts/{(await fill(api))['artifact_id']}"
        response = await api.http.get(path)
        assert response.text == "<script>alert(1)</script>" * 20_000
        assert response.headers["content-type"] == "application/octet-stream"
        assert "sandbox" in response.headers["content-security-policy"]
        assert re.fullmatch(
            r"""attachment; filename="[\w .]+"; filename\*=UTF-8''r%C3%A9\S+""", response.headers["content-disposition"]
        )
        assert (await api.http.head(path)).headers["content-length"] == str(len(response.content))
        read = await post(api, await connect(api), "artifacts.read", artifact_id=path.rpartition("/")[2])
        assert (read["result"]["path"], base64.b64decode(read["result"]["data"])) == (ODD_NAME, response.content)
        [blob] = api.control.setup.folders.homes_root.rglob(hashlib.sha256(response.content).hexdigest())
        blob.write_bytes(response.content.upper())
        assert "corrupt" in error_of(await api.http.get(path))[1]


async def test_a_service_token_acts_for_the_principal_that_it_names(database):
    async with open_api(database) as api:
        own, bound = await api.issue("acme", "Zoë"), await api.issue("acme", None, service=True)
        anywhere, operator = await api.issue(None, None, service=True), {"x-lingxiao-token": TOKEN}
        zoe, acme = {"x-lingxiao-principal": "Zoë".encode()}, {"x-lingxiao-tenant": "acme"}
        with api.using(bound | zoe):
            await api.post("/runs", text="Go.", id="r")
        for headers, status in [
            (own, 200),
            (anywhere | acme | zoe, 200),
            (operator | acme | zoe, 200),
            (bound | {"x-lingxiao-principal": "bob"}, 404),
            (bound, 400),
            (anywhere | zoe, 400),
            (operator | {"x-lingxiao-principal": ""}, 400),
            (bound | zoe | {"x-lingxiao-tenant": "globex"}, 403),
            (own | {"x-lingxiao-principal": "bob"}, 403),
            (anywhere | {"x-lingxiao-tenant": "default", "x-lingxiao-principal": "operator"}, 403),
        ]:
            assert (await api.http.get("/api/v1/runs/r", headers=headers)).status_code == status, headers
        assert (await api.http.get("/api/v1/tokens", headers=operator | zoe)).status_code == 403
        assert (await api.refusal("/tokens", tenant_id="default", principal_id="operator"))[0] == 403
        assert (await api.refusal("/tokens", tenant_id="acme"))[0] == 400


async def test_revoking_a_token_ends_its_streams_on_every_server(database):
    async with open_api(database) as admin, open_api(database) as api:
        token = await admin.issue()
        with api.using(token):
            await api.post("/runs", text="Go.", id="r", session_id="s")
            connection = await connect(api)
            async with api.events() as events, open_stream(api, connection) as frames, open_socket(api) as socket:
                await socket.send(request("runs.read", run_id="r", wait=600))
                await socket.call("ping")
                [issued] = await admin.get("/tokens")
                await admin.http.delete(f"/api/v1/tokens/{issued['id']}")
                assert error_of(await api.http.get("/api/v1/runs/r"))[0] == 401
                assert (await socket.response())["error"]["code"] == -32000
                assert await socket.close_code() == 1008
                assert [frame async for frame in frames] == []
                assert [line async for line in events.lines]


async def test_a_token_expires(sqlite_database):
    async with open_api(sqlite_database) as api:
        token = await api.issue(expires_in=0.2)
        await api.http.get("/api/v1/events", headers=token)
        assert "expired" in error_of(await api.http.get("/api/v1/rules", headers=token))[1]


async def test_no_secret_is_stored_logged_or_shown(sqlite_database, caplog):
    caplog.set_level(logging.DEBUG, "appliance")
    caplog.set_level(logging.DEBUG, "hypercorn")
    async with open_api(sqlite_database, in_turn()) as api:
        [token] = (await api.issue()).values()
        connection = await connect(api)
        server = {"name": "a", "command": "true", "env": [{"name": "KEY", "value": "mcp-key"}]}
        await post(api, connection, "session/new", sessionId="t", mcpServers=[server])
        await api.run()
        shown = [
            (await api.http.get(f"{path}?token={secret}", headers={"x-lingxiao-token": ""})).text
            for secret in (TOKEN, token, token + "x")
            for path in ("/", "/api/v1/tokens", "/api/v1/sessions/s", "/api/v1/sessions/t", "/api/v1/nowhere", ACP)
        ]
    file = Path(sqlite_database.removeprefix("sqlite:///"))
    stored = b"".join(each.read_bytes() for each in file.parent.iterdir() if each.is_file()).decode("latin-1")
    assert "mcp-key" not in "".join([*shown, caplog.text])
    for secret in (TOKEN, token, connection["acp-session-token"]):
        assert secret not in "".join([*shown, caplog.text, stored])


async def test_a_websocket_is_checked_at_its_handshake(sqlite_database):
    async with open_api(sqlite_database, server={"hardened": True}) as api:
        assert await refused_handshake(api, origin="https://other.example") == 403
        assert await refused_handshake(api, f"{ACP}?token={TOKEN}") == 401
        assert await refused_handshake(api, "/api/v1/nowhere") == 404
        upgrade = {"connection": "upgrade", "upgrade": "websocket", "sec-websocket-version": "13"}
        upgrade |= {"sec-websocket-key": "AAAAAAAAAAAAAAAAAAAAAA==", "host": "other.example"}
        assert "server.allowed_hosts" in error_of(await api.http.get(ACP, headers=upgrade))[1]


async def test_tls_and_client_certificates(sqlite_database, tmp_path, require_program):
    cert, key = make_certificate(require_program("openssl"), tmp_path / "own", "IP:127.0.0.1")
    context = ssl.create_default_context(cafile=cert)
    context.load_cert_chain(cert, key)
    async with open_api(sqlite_database, server={"tls_cert": cert, "tls_key": key, "tls_client_ca": cert}) as api:
        with pytest.raises((httpx2.TransportError, ssl.SSLError)):
            await api.http.get("/health")
        async with httpx2.AsyncClient(base_url=api.http.base_url, verify=context, trust_env=False) as client:
            assert (await client.get("/health")).is_success
    for wrong in ({"tls_cert": cert}, {"tls_cert": key, "tls_key": cert}):
        with pytest.RaisesGroup(pytest.RaisesExc(ConfigurationError, match=r"server\.tls_key"), flatten_subgroups=True):
            async with open_api(sqlite_database, server=wrong):
                pass

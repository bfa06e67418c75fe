"""What the server refuses, and how its connections end."""

import stat
from concurrent.futures import ThreadPoolExecutor

import pytest
import trio

from appliance import ConfigurationError
from appliance.control.protocol import MAX_BODY_BYTES
from appliance.server.tokens import ensure_token
from tests.server.harness import TOKEN, error_of, open_api

BAD_REQUESTS = [
    ("POST", "/runs", b'{"text": ', 400, "not JSON"),
    ("POST", "/runs", b"\xff", 400, "not JSON"),
    ("POST", "/runs", b"[" * 100_000, 400, "nested"),
    ("POST", "/runs", b"[]", 400, "JSON object"),
    ("POST", "/runs", b"", 400, "`text`"),
    ("POST", "/runs", b'{"text": 1}', 400, "`text`"),
    ("POST", "/runs", b'{"text": "a", "sesion_id": "s"}', 400, "did you mean `session_id`"),
    ("POST", "/runs", b'{"text": "a", "budget": {"call": 1}}', 400, "did you mean `budget.calls`"),
    ("POST", "/runs", b'{"text": "a", "permission": "all"}', 400, "read, ask, auto"),
    ("POST", "/runs", b'{"text": "%s"}' % (b"a" * 2_000_001), 413, "2,000,000"),
    ("POST", "/runs?wait=5", b'{"text": "a"}', 400, "`wait`"),
    ("POST", "/runs/r/cancel", b'{"run_id": "other"}', 400, "path"),
    ("POST", "/waits/w", b'{"answer": "a"}', 404, "no wait"),
    ("GET", "/runs/%00", b"", 404, "no run"),
    ("GET", "/runs/r?wait=nan", b"", 400, "wait must be"),
    ("GET", "/sessions?limit=0", b"", 400, "limit"),
    ("GET", "/events?sesion=s", b"", 400, "did you mean `session`"),
    ("GET", "/nowhere", b"", 404, "no route GET /api/v1/nowhere"),
    ("PUT", "/runs", b"", 405, "takes POST"),
]


async def test_bad_requests_are_told_why_and_change_nothing(sqlite_database):
    async with open_api(sqlite_database) as api:
        for method, path, body, status, cause in BAD_REQUESTS:
            refusal = error_of(await api.http.request(method, f"/api/v1{path}", content=body))
            assert refusal[0] == status, refusal
            assert cause in refusal[1]
        assert await api.get("/sessions") == []


async def test_the_token_may_come_three_ways(sqlite_database):
    async with open_api(sqlite_database) as api:
        del api.http.headers["x-lingxiao-token"]
        assert error_of(await api.http.get("/api/v1/nowhere"))[0] == 401
        assert error_of(await api.http.get("/api/v1/rules", headers={"x-lingxiao-token": b"\xe9"}))[0] == 401
        assert (await api.http.get("/api/v1/rules", headers={"authorization": f"bearer {TOKEN}"})).is_success
        assert await api.get("/rules", token=TOKEN) == []
        for public in ("/", "/health", "/health/ready"):
            assert TOKEN not in (await api.http.get(public)).raise_for_status().text


@pytest.mark.parametrize("server", [{"hardened": True}, {"host": "0.0.0.0"}])
async def test_hardened_mode_refuses_a_token_in_the_query(sqlite_database, server):
    async with open_api(sqlite_database, server=server) as api:
        assert await api.get("/rules") == []
        status, message = error_of(await api.http.get("/api/v1/rules", params={"token": TOKEN}))
        assert status == 401
        assert "hardened" in message


async def test_other_sites_are_refused_unless_listed(sqlite_database):
    listed = {"allowed_hosts": ("Agents.example",), "allowed_origins": ("https://app.example/",)}
    async with open_api(sqlite_database, server=listed) as api:

        async def get(**headers):
            return await api.http.get("/api/v1/rules", headers=headers)

        for header, value in [("host", "other.example"), ("origin", "http://localhost:1"), ("origin", "null")]:
            status, message = error_of(await get(**{header: value}))
            assert status == 403
            assert f"server.allowed_{header}s" in message
        assert (await get(host="[::1]:80")).is_success
        assert (await get(host="agents.example", origin="https://agents.example")).is_success
        assert (await get(origin="https://app.example")).headers["access-control-allow-origin"] == "https://app.example"
        preflight = await api.http.options("/api/v1/runs", headers={"origin": "https://app.example"})
        assert "x-lingxiao-token" in preflight.headers["access-control-allow-headers"]


async def test_a_large_body_is_refused_before_it_ends(sqlite_database):
    megabyte = b"%x\r\n%s\r\n" % (2**20, b" " * 2**20)
    async with open_api(sqlite_database) as api:
        async with api.raw(f"POST /api/v1/runs HTTP/1.1\r\ncontent-length: {2**40}") as stream:
            assert (await stream.receive_some()).startswith(b"HTTP/1.1 413")
        async with api.raw("POST /api/v1/waits/w HTTP/1.1\r\ntransfer-encoding: chunked") as stream:
            await stream.send_all(megabyte * (MAX_BODY_BYTES // 2**20 + 1))
            assert (await stream.receive_some()).startswith(b"HTTP/1.1 413")
        # A client that sends everything before it reads still learns why.
        status, message = error_of(await api.http.post("/api/v1/waits/w", content=b" " * 3 * MAX_BODY_BYTES))
        assert status == 413
        assert f"{MAX_BODY_BYTES:,}" in message


@pytest.mark.parametrize("request_line", ["GET /health HTTP/1.0", "GET /health HTTP/1.1\r\nconnection: close"])
async def test_a_finished_connection_is_closed(sqlite_database, request_line):
    async with open_api(sqlite_database) as api:
        for _ in range(5):
            async with api.raw(request_line) as stream:
                assert b"".join([data async for data in stream]).endswith(b'{"status":"ok"}')


async def test_readiness_follows_the_database(postgres, postgres_database):
    async with open_api(postgres_database) as api:
        await trio.to_thread.run_sync(postgres.stop)
        assert error_of(await api.http.get("/health/ready"))[0] == 503
        assert (await api.http.get("/health")).is_success
        await trio.to_thread.run_sync(postgres.start)
        while not (await api.http.get("/health/ready")).is_success:
            pass


def test_those_who_start_together_get_one_private_token(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        [token] = set(pool.map(lambda _: ensure_token({}, tmp_path), range(8)))
    [file] = tmp_path.iterdir()
    assert (file.read_text().strip(), stat.S_IMODE(file.stat().st_mode)) == (token, 0o600)
    assert ensure_token({"LINGXI_TOKEN": "mine"}, tmp_path) == "mine"
    file.write_text("")
    with pytest.raises(ConfigurationError, match="must hold a token"):
        ensure_token({}, tmp_path)

"""Every client ends with the server's state, whatever happens to its connection."""

import contextlib
import json
import random
import signal
import socket

import attrs
import httpx2
import pytest
import trio

from appliance.domain.events import apply_patch
from appliance.domain.requests import OPERATOR
from appliance.eval import ToolCall
from appliance.server import hosting, listener
from tests.server.acp import connect, open_socket, open_stream, post, request, say, until
from tests.server.harness import TOKEN, in_turn, open_api
from tests.support.daemon import HOST, Daemon

SNAPSHOT = "session_runtime_state"
NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
http {{
    access_log off;
    client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;
    server {{ listen {host}:{port}; location / {{ proxy_pass {upstream}; }} }}
}}
"""


@attrs.define
class Copy:
    state: dict | None = None
    seq: int | None = None

    def take(self, frame):
        if frame["kind"] == SNAPSHOT:
            self.state, self.seq = frame["state"], frame["seq"]
        elif "seq" in frame:
            assert frame["seq"] == self.seq + 1
            apply_patch(self.state, frame["patch"])
            self.seq = frame["seq"]


@contextlib.asynccontextmanager
async def over_sse(api, after):
    async with api.events(after, session="s") as events:

        async def read():
            while not (line := await anext(events.lines)).startswith("data:"):
                pass
            return json.loads(line[6:])

        yield read


@contextlib.asynccontextmanager
async def over_acp(api, after):
    connection = await connect(api)
    await post(api, connection, "session/subscribe", sessionId="s", after=after)
    async with open_stream(api, connection) as frames:
        yield lambda: anext(frames)


@contextlib.asynccontextmanager
async def over_websocket(api, after):
    async with open_socket(api) as client:
        await client.send(request("session/subscribe", sessionId="s", after=after))

        async def read():
            while not client.updates:
                await client.read()
            return client.updates.pop(0)

        yield read


TRANSPORTS = (over_sse, over_acp, over_websocket)


async def test_clients_that_drop_dawdle_and_outlive_servers_end_with_the_snapshot(database):
    """They join and leave while events are being committed. `Copy` refuses a gap or a repeat."""
    chance, copies = random.Random(1), {transport: Copy() for transport in TRANSPORTS}
    model = in_turn(*[ToolCall("missing", {"n": n}) if n % 4 < 3 else "Done." for n in range(24)])

    async def follow(api, transport, goal):
        copy = copies[transport]
        while (copy.seq or 0) < goal:
            stop = min(goal, (copy.seq or 0) + chance.randint(1, 12))
            async with transport(api, copy.seq) as read:
                while (copy.seq or 0) < stop:
                    copy.take(await read())
                    await trio.sleep(chance.choice([0, 0, 0, 0.003]))

    async def work(api, life):
        for number in range(2):
            await api.run(id=f"r{life}-{number}")

    for life in range(3):
        async with open_api(database, model) as api:
            head = (await api.post("/sessions", id="s"))["seq"]
            async with trio.open_nursery() as nursery:
                nursery.start_soon(work, api, life)
                for transport in TRANSPORTS:
                    nursery.start_soon(follow, api, transport, head + chance.randint(5, 15))
    async with open_api(database) as api:
        snapshot = await api.get("/sessions/s")
        for transport, copy in copies.items():
            await follow(api, transport, snapshot["seq"])
            assert copy == Copy(snapshot["state"], snapshot["seq"])


@contextlib.asynccontextmanager
async def stalled_reader(api):
    """Follows a session that is far larger than the socket's buffers, and reads only the first bytes."""
    for number in range(6):
        await api.control.enqueue(OPERATOR, "x" * 2_000_000, session_id="large", id=f"large-{number}")
    with trio.socket.socket() as raw:
        raw.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        await raw.connect((HOST, api.http.base_url.port))
        await raw.send(f"GET /api/v1/events?session=large&token={TOKEN} HTTP/1.1\r\nhost: {HOST}\r\n\r\n".encode())
        while b"data:" not in await raw.recv(4096):
            pass
        yield


@pytest.mark.skipif(not hasattr(socket, "TCP_USER_TIMEOUT"), reason="only Linux drops a stalled client")
async def test_a_reader_that_stops_reading_holds_nobody_up_and_is_dropped(sqlite_database, monkeypatch):
    monkeypatch.setattr(listener, "_STALLED_CLIENT_MS", 300)
    async with open_api(sqlite_database) as api, stalled_reader(api):
        async with api.events((await api.get("/sessions"))[0]["seq"], session="large") as events:
            await api.post("/runs/large-5/cancel")
            await events.until("task_updated")
        while api.control.setup.store.feed.is_followed:  # noqa: ASYNC110
            await trio.sleep(0.02)


async def test_a_reader_that_stops_reading_cannot_keep_the_server_from_stopping(sqlite_database, monkeypatch):
    monkeypatch.setattr(listener, "_STALLED_CLIENT_MS", 3_600_000)
    monkeypatch.setattr(hosting, "GRACE_SECONDS", 0)
    async with open_api(sqlite_database) as api, stalled_reader(api):
        api.stop()
        await api.stopped.wait()


async def test_events_pass_through_nginx_as_they_happen(sqlite_database, require_program):
    def listening():
        with socket.socket() as probe:
            return probe.connect_ex((HOST, nginx.port)) == 0

    async with open_api(sqlite_database, in_turn()) as direct:
        with contextlib.closing(Daemon("nginx", kill_signal=signal.SIGKILL)) as nginx:
            settings = nginx.write(
                "nginx.conf", NGINX.format(host=HOST, port=nginx.port, upstream=direct.http.base_url)
            )
            nginx.start(
                [require_program("nginx"), "-e", "stderr", "-p", nginx.folder, "-c", settings], is_ready=listening
            )
            url = f"http://{HOST}:{nginx.port}"
            async with httpx2.AsyncClient(base_url=url, headers=direct.http.headers, trust_env=False) as http:
                api = attrs.evolve(direct, http=http)
                connection = await connect(api)
                await post(api, connection, "session/new", sessionId="s")
                async with api.events(session="s") as events, open_stream(api, connection) as frames:
                    await events.until(SNAPSHOT)
                    await until(frames, SNAPSHOT)
                    await post(api, connection, "session/prompt", **say("Go."))
                    await events.until("task_completed")
                    await until(frames, "task_completed")

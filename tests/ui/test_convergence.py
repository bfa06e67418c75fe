"""Whatever the network and the server do, every kind of client ends with the server's state.

SYNC_SEEDS=20 tries more seeds.
"""

import contextlib
import json
import os
import random

import httpx2
import pytest
import trio

from appliance.ui import AsyncClient, SessionView, open_live_client
from tests.cli.shell import open_shell
from tests.models.fake_provider import openai_stream
from tests.ui.network import open_network

TOKEN = "the-test-token"
RUNS = 12


def reply(body):
    words = [f"word{n} " for n in range(20)]
    steps = openai_stream(words, [] if body["messages"][-1]["role"] == "tool" else [("read", {"path": "."})])
    return [each for step in steps for each in (step, 0.001)]


def apply_exactly(view, frame):
    """The reducer forgives a repeat, and a resumed stream must have none."""
    assert "patch" not in frame or frame["seq"] == view.seq + 1
    view.apply(frame)


async def follow_sse(url, view, moved):
    async with AsyncClient(url, TOKEN) as client, contextlib.aclosing(client.follow("s")) as frames:
        async for frame in frames:
            apply_exactly(view, frame)
            moved()


async def follow_acp(url, view, moved):
    """A client of /api/v1/acp over HTTP, from its documentation alone. One connection outlives the server."""
    async with httpx2.AsyncClient(headers={"x-lingxiao-token": TOKEN}, trust_env=False, verify=False) as http:

        async def post(method, **params):
            response = await http.post(
                f"{url}/api/v1/acp", json={"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            )
            assert "result" in response.json(), response.text
            return response.headers

        while True:
            with contextlib.suppress(httpx2.TransportError):
                if "acp-connection-id" not in http.headers:
                    headers = await post("initialize")
                    http.headers.update({name: headers[name] for name in ("acp-connection-id", "acp-session-token")})
                await post("session/subscribe", sessionId="s", after=view.seq)
                async with (
                    http.stream("GET", f"{url}/api/v1/acp", timeout=None) as response,
                    contextlib.aclosing(response.raise_for_status().aiter_lines()) as lines,
                ):
                    async for line in lines:
                        if line.startswith("data: "):
                            view.apply(json.loads(line[6:])["params"]["update"])
                            moved()
            await trio.sleep(0.05)


async def follow_websocket(url, view, moved):
    async with open_live_client(url, TOKEN) as client:
        client.views["s"] = view
        client.subscribe("session:runtime_state", lambda *_: moved())
        await client.follow("s")
        await trio.sleep_forever()


async def servers_view(client):
    view = SessionView("s")
    view.apply(await client.read_session("s"))
    while view.before:
        view.merge(await client.read_session("s", view.before))
    return view


@pytest.mark.parametrize("seed", range(int(os.environ.get("SYNC_SEEDS", "1"))))
async def test_every_client_ends_with_the_servers_snapshot(database, tmp_path, seed):
    chance = random.Random(f"{seed} {database.partition(':')[0]}")
    views = {follow: SessionView("s") for follow in (follow_sse, follow_acp, follow_websocket)}
    progress = trio.lowlevel.ParkingLot()
    async with contextlib.AsyncExitStack() as stack:
        shell = stack.enter_context(open_shell(tmp_path))
        shell.environ["LINGXI_TOKEN"] = TOKEN
        shell.provider.script(reply)
        server, url = await trio.to_thread.run_sync(shell.serve, "--database", database)
        networks = [await stack.enter_async_context(open_network(url)) for _ in range(len(views) + 1)]
        driver = await stack.enter_async_context(AsyncClient(networks[-1].url, TOKEN))
        nursery = await stack.enter_async_context(trio.open_nursery())
        await driver.create_session("s")
        for (follow, view), network in zip(views.items(), networks, strict=False):
            nursery.start_soon(follow, network.url, view, progress.unpark_all)
        while any(view.seq is None for view in views.values()):
            await progress.park()

        kills = chance.sample(range(RUNS), 2)
        for number in range(RUNS):
            await driver.create_run(f"Request {number}.", id=f"r{number}", session_id="s")
            for network in chance.choices(networks, k=3):
                await trio.sleep(chance.uniform(0, 0.04))
                match chance.choice(["cut", "tear", "slow"]):
                    case "cut":
                        network.cut()
                    case "tear":
                        network.cut_before = chance.choice([b'"patch"', b'"offset"', b"\n\n"])
                    case "slow":
                        network.slowness = chance.choice([0, 0.002, 0.05])
            if chance.random() < 0.2:
                await driver.cancel_run(f"r{chance.randint(max(0, number - 1), number)}")
            if number in kills:
                server.kill()
                server, url = await trio.to_thread.run_sync(shell.serve, "--database", database)
                for network in networks:
                    network.upstream_url = url

        for network in networks:
            network.slowness = 0
        ended = [(await driver.read_run(f"r{number}", wait=60)).status for number in range(RUNS)]
        assert set(ended) - {"cancelled"} == {"completed"}
        truth = await servers_view(driver)
        while any(view.seq < truth.seq for view in views.values()):
            await progress.park()
        for follow, view in views.items():
            while view.before:
                view.merge(await driver.read_session("s", view.before))
            assert (follow, view.seq, view.state, view.drafts) == (follow, truth.seq, truth.state, {})
        nursery.cancel_scope.cancel()

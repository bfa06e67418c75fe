import contextlib

import pytest
import trio

from appliance import OPERATOR, ConfigurationError, NotFound, Unavailable, open_control_plane
from appliance.eval import ScriptedModel
from appliance.storage import journal
from appliance.ui import RUNTIME_STATE, Address, ConnectionStatus, Unauthorized, open_live_client, open_state_feed
from tests.server.harness import TOKEN, in_turn, open_api
from tests.ui.network import open_network


@contextlib.asynccontextmanager
async def connected(database, model=None, **options):
    async with (
        open_api(database, model) as api,
        open_network(api.http.base_url) as network,
        open_live_client(network.url, TOKEN, **options) as client,
    ):
        yield api, network, client


def status(view, run_id="r"):
    return view.state["runs"].get(run_id, {}).get("status")


async def test_listeners_see_drafts_and_then_the_servers_state_whatever_another_raises(sqlite_database):
    async with connected(sqlite_database, in_turn("Done.")) as (api, _, client):
        view, heard = await client.new_session(), []
        client.subscribe(RUNTIME_STATE, lambda view, changes: 1 / 0)
        unsubscribe = client.subscribe("session:runtime_state", lambda view, changes: heard.extend(changes.keys))
        await client.create_run("Go.", id="r", session_id=view.id)
        await client.until(lambda: status(view) == "completed" and view.session["status"] == "idle")
        assert {("drafts", "r"), ("messages", "r.1")} <= set(heard)
        assert view.snapshot() == await api.get(f"/sessions/{view.id}")
        unsubscribe()
        heard.clear()
        await client.create_run("Again.", id="q", session_id=view.id)
        await client.until(lambda: status(view, "q"))
        assert heard == []


async def test_a_command_whose_reply_is_lost_happens_once_and_the_outage_is_visible(sqlite_database):
    async with connected(sqlite_database) as (_, network, client):
        statuses = []
        client.watch_connection(lambda connection: statuses.append(connection.status))
        network.cut_before = b'"blocked_by"'
        run = await client.create_run("Go.")
        assert [session.id for session in await client.list_sessions()] == [run.session_id]
        assert statuses == ["connected", "reconnecting", "connected"]


async def test_a_silent_connection_is_replaced_and_the_view_catches_up_without_a_reset(sqlite_database):
    async with connected(sqlite_database, in_turn("Done."), stall_seconds=0.4) as (api, network, client):
        view, resets, causes = await client.new_session(), [], []
        client.subscribe(RUNTIME_STATE, lambda view, changes: resets.append(changes.reset))
        client.watch_connection(lambda connection: causes.append(connection.cause))
        network.freeze()
        await api.run(session_id=view.id)
        await client.until(lambda: status(view) == "completed")
        assert resets.count(True) == 1
        assert f"{network.url} has been silent for 0.4 s" in causes


async def test_an_appliance_that_moves_is_found_again_and_until_then_calls_give_up(sqlite_database):
    moved = []
    async with connected(sqlite_database, locate=lambda: moved and moved[0], patience=0.1) as (api, network, client):
        view = await client.follow((await client.create_run("Go.")).session_id)
        network.cut()
        await client.until(lambda: client.connection.status is ConnectionStatus.RECONNECTING)
        with pytest.raises(Unavailable, match="was lost"):
            await client.list_waits()
        await api.http.delete(f"/api/v1/sessions/{view.id}")
        moved.append(Address(str(api.http.base_url), TOKEN))
        await client.until(lambda: client.connection.status is ConnectionStatus.CONNECTED)
        assert (client.address, client.views, view.deleted) == (moved[0], {}, True)


async def test_older_records_are_paged_in_and_one_that_comes_back_to_life_is_fetched(sqlite_database, monkeypatch):
    monkeypatch.setattr(journal, "WINDOW", 8)
    model = ScriptedModel(lambda messages: 1 / 0 if len(messages) < 3 else "Done.")
    async with connected(sqlite_database, model) as (api, _, client):
        assert [(await api.run(id=id))["status"] for id in "rbcd"] == ["failed", *["completed"] * 3]
        view = await client.follow("s")
        assert status(view) is None
        await client.retry_run("r")
        await client.until(lambda: status(view) == "completed")
        while await client.load_older(view):
            pass
        assert {"r.0", "b.0", "b.1", "c.1", "d.1", "r.1"} <= set(view.state["messages"])


async def test_a_session_that_is_deleted_empties_its_view(sqlite_database):
    async with connected(sqlite_database) as (_, _, client):
        view = await client.follow((await client.create_run("Go.")).session_id)
        await client.delete_session(view.id)
        await client.until(lambda: view.deleted)
        assert (client.views, view.state["runs"], client.connection.status) == ({}, {}, "connected")


async def test_a_wrong_token_url_or_session_is_one_clear_error(sqlite_database):
    async def greet(stream):
        await stream.send_all(b"SSH-2.0-OpenSSH\r\n\r\n")
        await stream.receive_some()

    async with connected(sqlite_database) as (_, network, client), trio.open_nursery() as nursery:
        [other] = await trio.open_tcp_listeners(0, host="127.0.0.1")
        await nursery.start(trio.serve_listeners, greet, [other])
        with pytest.raises(NotFound):
            await client.follow("nobody")
        assert client.views == {}
        with trio.socket.socket() as closed:
            await closed.bind(("127.0.0.1", 0))
            for url, token, error, words in [
                (network.url, "wrong", Unauthorized, "refused the token: "),
                (f"127.0.0.1:{closed.getsockname()[1]}", TOKEN, Unavailable, "no appliance answers at .*refused"),
                (f"127.0.0.1:{other.socket.getsockname()[1]}", TOKEN, ConfigurationError, "not answer as an appliance"),
            ]:
                with pytest.raises(error, match=words):
                    async with open_live_client(url, token):
                        pass
        nursery.cancel_scope.cancel()


async def test_a_revoked_token_closes_the_client_and_fails_whoever_waits(sqlite_database):
    async with connected(sqlite_database) as (_, network, operator):
        issued = await operator.create_token(tenant_id="acme", principal_id="ann")
        async with open_live_client(network.url, issued.token) as client:
            await operator.revoke_token(issued.id)
            with pytest.raises(Unauthorized):
                await client.until(lambda: False)
            assert client.connection.status is ConnectionStatus.CLOSED


async def test_a_control_plane_in_this_process_feeds_listeners_too(sqlite_database):
    async with open_control_plane(sqlite_database) as control, open_state_feed(control, OPERATOR) as feed:
        snapshots = []
        feed.subscribe("session:runtime_state", lambda view, changes: snapshots.append(view.snapshot()))
        await control.enqueue(OPERATOR, "Go.", id="r", session_id="s")
        await feed.until(lambda: snapshots)
        await control.cancel(OPERATOR, "r")
        latest = (await control.read_session(OPERATOR, "s")).data
        await feed.until(lambda: snapshots[-1]["seq"] == latest["seq"])
        assert snapshots[-1] == latest

import asyncio
import contextlib
import functools
import hashlib
import inspect

import attrs
import pytest
import trio

from appliance import Budget, ConfigurationError, Conflict, Corrupt, InvalidRequest, NotFound, Status, Unavailable
from appliance.control.operations import OPERATIONS
from appliance.eval import ToolCall
from appliance.ui import AsyncClient, Client, Unauthorized
from appliance.ui.operations import Method, Operations
from tests.server.harness import TOKEN, in_turn, open_api
from tests.ui.network import open_network


class Caller:
    """Either client, used from this test's loop: the blocking one on a thread, the other on asyncio."""

    def __init__(self, kind, url, token=TOKEN, **options):
        self._open = functools.partial(kind, str(url), token, **options)

    async def __call__(self, method, *args, **fields):
        return await self.use(lambda client: getattr(client, method)(*args, **fields))

    async def use(self, work):
        async def awaited(client):
            async with client:
                result = work(client)
                return await (_until_completed(result) if inspect.isasyncgen(result) else result)

        def run():
            if isinstance(client := self._open(), AsyncClient):
                return asyncio.run(awaited(client))
            with client:
                if not inspect.isgenerator(result := work(client)):
                    return result
                with contextlib.closing(result):
                    return list(iter(lambda: (each := next(result))["kind"] != "task_completed" and each, False))

        return await trio.to_thread.run_sync(run, abandon_on_cancel=True)


async def _until_completed(frames):
    seen = []
    async with contextlib.aclosing(frames):
        while (frame := await anext(frames))["kind"] != "task_completed":
            seen.append(frame)
    return seen


@pytest.fixture(params=[Client, AsyncClient])
def caller(request):
    return functools.partial(Caller, request.param)


def test_every_operation_has_one_method_with_its_own_input():
    methods = {name: method for name, method in vars(Operations).items() if isinstance(method, Method)}
    declared = sorted((name, method.operation.name, method.input) for name, method in methods.items())
    assert declared == sorted((each.handler.__name__, each.name, each.input) for each in OPERATIONS.values())


async def test_results_are_the_servers_records_and_errors_its_classes(sqlite_database, caller):
    async with open_api(sqlite_database, in_turn("Done.")) as api:
        call = caller(api.http.base_url)
        await call("create_run", "Go.", id="r ?#%", session_id="灵", budget=Budget(calls=3))
        run = await call("read_run", "r ?#%", wait=60)
        assert (run.status, run.answer, run.usage.calls) == (Status.COMPLETED, "Done.", 1)
        assert list((await call("read_session", "灵"))["state"]["runs"]) == ["r ?#%"]
        for error, method, fields in [
            (Conflict, "create_run", {"text": "Another.", "id": run.id}),
            (NotFound, "cancel_run", {"run_id": "nobody"}),
            (InvalidRequest, "read_run", {"run_id": ".."}),
            (InvalidRequest, "create_run", {"text": "Go.", "metadata": {"a": object()}}),
        ]:
            with pytest.raises(error):
                await call(method, **fields)


async def test_a_request_whose_reply_is_lost_is_accepted_once(sqlite_database, caller):
    async with open_api(sqlite_database) as api, open_network(api.http.base_url) as network:
        network.cut_before = b"HTTP/1.1"
        run = await caller(network.url)("create_run", "Go.")
        assert network.cuts == 1
        assert [session["id"] for session in await api.get("/sessions")] == [run.session_id]


async def test_a_stream_cut_inside_an_event_resumes_with_that_event(sqlite_database, caller):
    async with open_api(sqlite_database, in_turn("Done.")) as api, open_network(api.http.base_url) as network:
        await api.run()
        network.cut_before = b'"task_dispatched"'
        seqs = [frame["seq"] for frame in await caller(network.url)("follow", "s", after=0)]
        assert (network.cuts, len(seqs) > 4, seqs) == (1, True, list(range(1, len(seqs) + 1)))


async def test_a_broken_download_starts_again_and_a_wrong_one_leaves_no_file(sqlite_database, caller, tmp_path):
    content = "line\n" * 9000 + "the end"
    model = in_turn(ToolCall("write", {"path": "a.txt", "content": content}), ToolCall("attach", {"path": "a.txt"}))
    async with open_api(sqlite_database, model, builtin_tools=True) as api, open_network(api.http.base_url) as network:
        call = caller(network.url)
        [artifact] = (await call("read_run", (await api.run())["id"])).artifacts
        with pytest.raises(Corrupt):
            await call("save_artifact", attrs.evolve(artifact, sha256=hashlib.sha256().hexdigest()), tmp_path / "a")
        assert list(tmp_path.iterdir()) == []
        network.cut_before = b"the end"
        await call("save_artifact", artifact, tmp_path / "a")
        assert (network.cuts, (tmp_path / "a").read_text()) == (1, content)
        assert await call("read_artifact", artifact.id) == content.encode()


async def test_a_service_token_acts_for_one_principal_at_a_time(sqlite_database):
    async with open_api(sqlite_database) as api, AsyncClient(str(api.http.base_url), TOKEN) as operator:
        issued = await operator.create_token(tenant_id="acme", service=True)
        async with AsyncClient(str(api.http.base_url), issued.token) as backend:
            await backend.acting_for("ann").create_run("Go.", id="r")
            assert (await backend.acting_for("ann").read_run("r")).status is Status.QUEUED
            with pytest.raises(NotFound):
                await backend.acting_for("bob").read_run("r")


async def test_a_wrong_address_is_one_clear_error(sqlite_database, caller):
    async with open_api(sqlite_database) as api:
        with pytest.raises(Unauthorized, match="refused the token"):
            await caller(api.http.base_url, "wrong")("list_waits")
        with pytest.raises(ConfigurationError, match="must be like http://HOST:PORT"):
            await caller(f"{api.http.base_url}/?token={TOKEN}")("list_waits")
        async with open_network(api.http.base_url) as network:
            api.stop()
            with pytest.raises(Unavailable):
                await caller(network.url, patience=0.1)("follow")

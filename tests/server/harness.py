"""The real server on a real socket, in the test's own process."""

import contextlib
import functools
import json
from collections.abc import AsyncIterator, Iterator, Sequence
from pathlib import Path
from typing import Any

import attrs
import httpx2
import trio

from appliance import open_control_plane
from appliance.control.protocol import About
from appliance.eval import ScriptedModel
from appliance.server.hosting import serve_http
from appliance.server.listener import open_listener, url_of
from appliance.server.settings import ServerSettings
from appliance.worker import open_worker

TOKEN = "the-test-token"


def in_turn(*lines: Any) -> ScriptedModel:
    """Says each line in turn, and then repeats the last message."""

    def script(messages: Sequence[Any]) -> Any:
        turn = sum(message.role == "assistant" for message in messages)
        return lines[turn] if turn < len(lines) else messages[-1].text

    return ScriptedModel(script)


@attrs.frozen
class Api:
    http: httpx2.AsyncClient
    stop: Any
    control: Any
    # Set once the server has wholly stopped.
    stopped: trio.Event

    @contextlib.contextmanager
    def using(self, headers: dict[str, Any]) -> Iterator[None]:
        """With these headers in place of the operator's token."""
        before, self.http.headers = self.http.headers, headers
        try:
            yield
        finally:
            self.http.headers = before

    async def issue(
        self, tenant_id: str | None = "acme", principal_id: str | None = "ann", **more: Any
    ) -> dict[str, str]:
        issued = await self.post("/tokens", tenant_id=tenant_id, principal_id=principal_id, **more)
        return {"x-lingxiao-token": issued["token"]}

    async def get(self, path: str, **params: Any) -> Any:
        return (await self.http.get(f"/api/v1{path}", params=params)).raise_for_status().json()

    async def post(self, path: str, **fields: Any) -> Any:
        return (await self.http.post(f"/api/v1{path}", content=json.dumps(fields))).raise_for_status().json()

    async def refusal(self, path: str, **fields: Any) -> tuple[int, str]:
        return error_of(await self.http.post(f"/api/v1{path}", json=fields))

    async def settled(self, run_id: str = "r") -> Any:
        return await self.get(f"/runs/{run_id}", wait=60)

    async def run(self, text: str = "Go.", **fields: Any) -> Any:
        run = await self.post("/runs", **{"text": text, "id": "r", "session_id": "s"} | fields)
        return await self.settled(run["id"])

    @contextlib.asynccontextmanager
    async def events(self, last_id: object = None, **params: Any) -> AsyncIterator["Events"]:
        headers = {} if last_id is None else {"last-event-id": str(last_id)}
        async with (
            self.http.stream("GET", "/api/v1/events", params=params, headers=headers) as response,
            contextlib.aclosing(response.raise_for_status().aiter_lines()) as lines,
        ):
            yield Events(lines)

    @contextlib.asynccontextmanager
    async def raw(self, request: str) -> AsyncIterator[trio.SocketStream]:
        async with await trio.open_tcp_stream("127.0.0.1", self.http.base_url.port) as stream:
            await stream.send_all(f"{request}\r\nhost: localhost\r\nx-lingxiao-token: {TOKEN}\r\n\r\n".encode())
            yield stream


@attrs.frozen
class Events:
    lines: AsyncIterator[str]

    async def until(self, kind: str) -> list[dict[str, Any]]:
        """The frames up to one of this kind, each with its `id:` line as "id"."""
        frames, id = [], None
        async for line in self.lines:
            assert not line.startswith("event:")
            if line.startswith("id: "):
                id = int(line[4:])
            elif line.startswith("data: "):
                frames.append(json.loads(line[6:]) | {"id": id})
                if frames[-1]["kind"] == kind:
                    return frames
                id = None
        raise AssertionError(f"the stream ended without a {kind}")


def error_of(response: httpx2.Response) -> tuple[int, str]:
    [(name, error)] = response.json().items()
    assert (name, sorted(error)) == ("error", ["code", "message"])
    return response.status_code, f"{error['code']}: {error['message']}"


@contextlib.asynccontextmanager
async def open_api(
    database: str,
    model: Any = None,
    *,
    server: dict[str, Any] | None = None,
    worker: dict[str, Any] | None = None,
    offer: Any = dict,
    **plane: Any,
) -> AsyncIterator[Api]:
    settings = ServerSettings(port=0, **server or {})
    # Whatever the settings say, nothing beyond loopback is listened on.
    with open_listener(ServerSettings(port=0)) as listener:
        url, serving, stopped = url_of(listener, settings.scheme), trio.CancelScope(), trio.Event()
        async with contextlib.AsyncExitStack() as stack:
            control = await stack.enter_async_context(open_control_plane(database, data=Path.home(), **plane))
            opened = model and await stack.enter_async_context(open_worker(control, model=model, **worker or {}))
            nursery = await stack.enter_async_context(trio.open_nursery())
            stack.callback(nursery.cancel_scope.cancel)
            if opened:
                await nursery.start(opened.serve)
            about = About("0", 1, None, (), "/etc/appliance.toml")
            await nursery.start(
                _within,
                serving,
                stopped,
                functools.partial(serve_http, control, listener, settings, TOKEN, about, offer=offer),
            )
            client = httpx2.AsyncClient(
                base_url=url, headers={"x-lingxiao-token": TOKEN}, timeout=90, trust_env=False, verify=False
            )
            yield Api(await stack.enter_async_context(client), serving.cancel, control, stopped)


async def _within(scope: trio.CancelScope, stopped: trio.Event, serve: Any, task_status: trio.TaskStatus[None]) -> None:
    with scope:
        await serve(task_status)
    stopped.set()

"""Bare clients of the ACP endpoint, written from its documentation."""

import contextlib
import json
from collections.abc import AsyncIterator
from typing import Any

import attrs
import pytest
import trio_websocket

from tests.server.harness import Api

ACP = "/api/v1/acp"
CREDENTIALS = ("acp-connection-id", "acp-session-token")


def request(method: str, id: object = 1, /, **params: Any) -> dict[str, Any]:
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}


def say(text: str, session: str = "s") -> dict[str, Any]:
    return {"sessionId": session, "prompt": [{"type": "text", "text": text}]}


def frame_of(notification: dict[str, Any]) -> dict[str, Any]:
    assert (notification["jsonrpc"], notification["method"]) == ("2.0", "session/update")
    return notification["params"]["update"]


@attrs.define
class Socket:
    raw: trio_websocket.WebSocketConnection
    updates: list[dict[str, Any]] = attrs.Factory(list)
    messages: int = 0

    async def send(self, message: object) -> None:
        await self.raw.send_message(json.dumps(message))

    async def read(self) -> Any:
        """One message. Updates are set aside."""
        message = json.loads(await self.raw.get_message())
        self.messages += 1
        parts = message if isinstance(message, list) else [message]
        if "method" not in parts[0]:
            return message
        self.updates += map(frame_of, parts)
        return None

    async def response(self) -> Any:
        while (message := await self.read()) is None:
            pass
        return message

    async def call(self, method: str, /, **params: Any) -> Any:
        await self.send(request(method, **params))
        return (await self.response())["result"]

    async def until(self, kind: str) -> None:
        while not any(update["sessionUpdate"] == kind for update in self.updates):
            assert await self.read() is None

    async def close_code(self) -> int:
        with contextlib.suppress(trio_websocket.ConnectionClosed):
            while True:
                await self.read()
        return self.raw.closed.code


@contextlib.asynccontextmanager
async def open_socket(api: Api, path: str = ACP, **headers: str) -> AsyncIterator[Socket]:
    ours = {name: value for name, value in api.http.headers.items() if name.startswith("x-")}
    extra = [(name.encode(), value.encode()) for name, value in (ours | headers).items()]
    async with trio_websocket.open_websocket(
        "127.0.0.1", api.http.base_url.port, path, use_ssl=False, extra_headers=extra, max_message_size=2**26
    ) as raw:
        yield Socket(raw)


async def refused_handshake(api: Api, *path: str, **headers: str) -> int:
    with pytest.raises(trio_websocket.ConnectionRejected) as refusal:
        async with open_socket(api, *path, **headers):
            pass
    return refusal.value.status_code


async def connect(api: Api, **params: Any) -> dict[str, str]:
    """The headers of a new connection over HTTP."""
    response = await api.http.post(ACP, json=request("initialize", protocolVersion=1, **params))
    assert response.json()["result"]["protocolVersion"] == 1
    return {name: response.headers[name] for name in CREDENTIALS}


async def post(api: Api, connection: dict[str, str], method: str, /, **params: Any) -> Any:
    return (await api.http.post(ACP, json=request(method, **params), headers=connection)).raise_for_status().json()


@contextlib.asynccontextmanager
async def open_stream(api: Api, connection: dict[str, str]) -> AsyncIterator[AsyncIterator[dict[str, Any]]]:
    async with (
        api.http.stream("GET", ACP, headers=connection) as response,
        contextlib.aclosing(response.raise_for_status().aiter_lines()) as lines,
        contextlib.aclosing(frame_of(json.loads(line[6:])) async for line in lines if line[:5] == "data:") as frames,
    ):
        yield frames


async def until(frames: AsyncIterator[dict[str, Any]], kind: str) -> list[dict[str, Any]]:
    seen = [await anext(frames)]
    while seen[-1]["sessionUpdate"] != kind:
        seen.append(await anext(frames))
    return seen

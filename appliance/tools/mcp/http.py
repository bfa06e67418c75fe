"""A server behind a URL, over Streamable HTTP."""

import contextlib
import functools
from collections.abc import AsyncIterator
from typing import Any

import httpx2
import mcp.types as types
import trio
from mcp.client.streamable_http import streamable_http_client

from appliance.domain.codec import from_json
from appliance.models.endpoint import Endpoint
from appliance.tools.mcp.settings import McpServer
from appliance.tools.mcp.transport import MAX_MESSAGE_BYTES, Streams

# Our own error code, for a request that certainly was not acted on.
NOT_DELIVERED = -31999
# The `mcp` client gives these codes to an answer that was lost or unreadable.
DOUBTFUL_CODES = (types.CONNECTION_CLOSED, types.REQUEST_TIMEOUT, types.PARSE_ERROR, types.INVALID_REQUEST)

_CONNECT_SECONDS = 10.0


@contextlib.asynccontextmanager
async def open_http(server: McpServer) -> AsyncIterator[Streams]:
    assert server.url
    make_client = functools.partial(
        _Client,
        headers={"accept-encoding": "identity"} | {name.lower(): value for name, value in server.headers.items()},
        # Each request is under a deadline of ours, and a stream of notifications may rightly be silent for days.
        timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
        limits=httpx2.Limits(max_connections=None, max_keepalive_connections=8),
        # A proxy cannot reach our loopback.
        trust_env=not Endpoint("", httpx2.URL(server.url).host, "", "").loopback,
    )
    async with (
        # It reads the trusted certificates.
        await trio.to_thread.run_sync(make_client, abandon_on_cancel=True) as client,
        streamable_http_client(
            server.url, http_client=client, max_sse_event_size=MAX_MESSAGE_BYTES, keep_open_on_network_error=True
        ) as streams,
    ):
        yield streams


class _Client(httpx2.AsyncClient):
    """Restates HTTP failures as protocol errors that say whether the request can have been acted on.

    The `mcp` client reports a refused connection like a lost one, and 401 like 502.
    """

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        if request.method != "POST":
            return await super().send(request, **options)
        options["stream"] = True
        try:
            response = await super().send(request, **options)
        except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError) as error:
            return _failure(request, NOT_DELIVERED, f"cannot connect: {str(error) or 'timed out'}")
        if response.is_success and response.headers.get("content-type", "").lower().startswith("text/event-stream"):
            return response
        response = await _read_whole(response)
        status = response.status_code
        if status < 400 or _is_own_error(response):
            return response
        remedy = "; check its headers" if status in (401, 403) else ""
        code = NOT_DELIVERED if status < 500 else types.CONNECTION_CLOSED
        return _failure(request, code, f"it answered HTTP {status}{remedy}")


async def _read_whole(response: httpx2.Response) -> httpx2.Response:
    """The `mcp` client would read a body of any size."""
    assert isinstance(response.stream, httpx2.AsyncByteStream)
    response.stream = _Bounded(response.stream)
    async with contextlib.aclosing(response):
        await response.aread()
    return response


class _Bounded(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            if (size := size + len(chunk)) > MAX_MESSAGE_BYTES:
                raise httpx2.ReadError(f"it sent a message of over {MAX_MESSAGE_BYTES:,} bytes")
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


def _is_own_error(response: httpx2.Response) -> bool:
    """Whether the body is a protocol error that says more than the status, as when versions are negotiated."""
    try:
        return types.JSONRPCError.model_validate(from_json(response.content)).error.code not in DOUBTFUL_CODES
    except ValueError:
        return False


def _failure(request: httpx2.Request, code: int, message: str) -> httpx2.Response:
    body = {"jsonrpc": "2.0", "id": None, "error": {"code": code, "message": message}}
    return httpx2.Response(400, json=body, request=request)

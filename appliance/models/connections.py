"""Reusable connections to one endpoint.

httpx2's pool visits every connection on every request, which dominates with a thousand calls in flight.
Here each call borrows a pool of one connection from a stack.
"""

import collections
import contextlib
import functools
import ssl
import time
import urllib.request
from collections.abc import AsyncIterator, Mapping

import httpx2
import trio

from appliance.domain.usage import Tokens
from appliance.models.endpoint import Endpoint
from appliance.models.model import Failure, ModelError

_IDLE_SECONDS = 50.0  # just under the minute after which load balancers commonly drop a connection
_ONE_CONNECTION = httpx2.Limits(max_connections=1, keepalive_expiry=_IDLE_SECONDS)
_parsed = functools.lru_cache(httpx2.URL)


class Connections:
    """Blocks while it is created, to import the HTTP stack and to read the trusted certificates."""

    def __init__(self, endpoint: Endpoint, headers: dict[str, str], connect_timeout: float) -> None:
        self._headers = headers
        self._extensions = {"timeout": {"connect": connect_timeout}}
        # With the time at which each was last used, oldest first.
        self._idle: collections.deque[tuple[float, httpx2.AsyncHTTPTransport]] = collections.deque()
        self._closings = 0
        try:
            _parsed(endpoint.url)
            self._proxy = _proxy_for(endpoint)
            # Plain HTTP never uses its context, and an empty one costs nothing.
            self._tls = httpx2.create_ssl_context() if endpoint.tls else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            self._idle.append((time.monotonic(), self._new_transport()))
        except (httpx2.InvalidURL, ImportError, OSError, ValueError) as error:
            remedy = "check LINGXI_MODEL_BASE_URL, the proxy variables and SSL_CERT_FILE"
            problem = error if isinstance(error, ImportError | OSError) else "a URL is not usable"
            raise ModelError(f"{problem}; {remedy}", Failure.REJECTED, tokens=Tokens()) from None

    @contextlib.asynccontextmanager
    async def post(self, url: str, body: bytes, headers: Mapping[str, str]) -> AsyncIterator[httpx2.Response]:
        """`url` is on the endpoint's server."""
        headers = {**self._headers, **headers}
        request = httpx2.Request("POST", _parsed(url), headers=headers, content=body, extensions=self._extensions)
        await self._close_idle(time.monotonic() - _IDLE_SECONDS)
        transport = self._idle.pop()[1] if self._idle else self._new_transport()
        closings = self._closings
        try:
            response = await transport.handle_async_request(request)
            try:
                yield response
            finally:
                await response.aclose()
        finally:
            if closings == self._closings:
                self._idle.append((time.monotonic(), transport))
            else:
                await transport.aclose()

    async def aclose(self) -> None:
        """Close idle connections now, and those in use when their calls end."""
        self._closings += 1
        await self._close_idle(time.monotonic())

    async def _close_idle(self, used_until: float) -> None:
        while self._idle and self._idle[0][0] <= used_until:
            with trio.CancelScope(shield=True):
                await self._idle.popleft()[1].aclose()

    def _new_transport(self) -> httpx2.AsyncHTTPTransport:
        return httpx2.AsyncHTTPTransport(verify=self._tls, limits=_ONE_CONNECTION, proxy=self._proxy)


def _proxy_for(endpoint: Endpoint) -> str | None:
    scheme, _, authority = endpoint.server.partition("://")
    if endpoint.loopback or urllib.request.proxy_bypass(authority):
        return None
    proxies = urllib.request.getproxies()
    proxy = proxies.get(scheme) or proxies.get("all")
    return proxy if not proxy or "://" in proxy else f"http://{proxy}"

"""One GET to addresses that were already checked.

It speaks HTTP over a stream of its own, so that no client library can resolve the name again, follow a redirect or
go through a proxy.
"""

import contextlib
import ssl
import zlib
from collections.abc import Awaitable, Callable

import attrs
import h11
import trio

from appliance.domain.errors import ToolError
from appliance.tools.web.urls import Url

# From an address and a port to an open stream. Raises OSError.
Connector = Callable[[str, int], Awaitable[trio.abc.Stream]]

_HEADERS = [
    ("User-Agent", "lingxi-appliance"),
    ("Accept", "text/markdown, text/html;q=0.9, */*;q=0.8"),
    ("Accept-Encoding", "gzip"),
    ("Connection", "close"),
]
_REDIRECTS = (301, 302, 303, 307, 308)
_SECONDS_BEFORE_NEXT_ADDRESS = 3.0
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32


@attrs.frozen
class Download:
    status: int
    content_type: str = ""
    body: bytes = b""
    # The size limit ended the body.
    cut: bool = False
    redirect: str | None = None


async def download(url: Url, addresses: list[str], connector: Connector, limit: int) -> Download:
    """Raises ToolError."""
    try:
        stream = await _connect(addresses, url.port, connector)
        try:
            return await _get(await _secured(stream, url.host) if url.scheme == "https" else stream, url, limit)
        finally:
            await trio.aclose_forcefully(stream)
    except (OSError, trio.BrokenResourceError, h11.ProtocolError, zlib.error) as error:
        cause = error.__cause__ or error
        problem = f"TLS failed: {cause}" if isinstance(cause, ssl.SSLError) else str(cause)
        raise ToolError(f"{url} could not be fetched: {problem[:300]}") from None


async def _connect(addresses: list[str], port: int, connector: Connector) -> trio.abc.Stream:
    # The second try goes to the other family, since a broken IPv6 route fails for all of its addresses.
    first, *others = addresses
    *earlier, last = first, *sorted(others, key=lambda address: (":" in address) == (":" in first))
    for address in earlier:
        with trio.move_on_after(_SECONDS_BEFORE_NEXT_ADDRESS), contextlib.suppress(OSError):
            return await connector(address, port)
    return await connector(last, port)


async def _secured(stream: trio.abc.Stream, host: str) -> trio.abc.Stream:
    import httpx2

    context = await trio.to_thread.run_sync(httpx2.create_ssl_context, abandon_on_cancel=True)
    return trio.SSLStream(stream, context, server_hostname=host, https_compatible=True)


async def _get(stream: trio.abc.Stream, url: Url, limit: int) -> Download:
    http = h11.Connection(h11.CLIENT)
    request = h11.Request(method="GET", target=url.target, headers=[("Host", url.authority), *_HEADERS])
    await stream.send_all(http.send(request) + http.send(h11.EndOfMessage()))

    async def next_event() -> object:
        while (event := http.next_event()) is h11.NEED_DATA:
            http.receive_data(bytes(await stream.receive_some()))
        return event

    while not isinstance(response := await next_event(), h11.Response):
        if not isinstance(response, h11.InformationalResponse):
            raise ConnectionError("the server sent no answer")
    headers = {name.decode(): value.decode(errors="replace") for name, value in response.headers}
    if response.status_code in _REDIRECTS and "location" in headers:
        return Download(response.status_code, redirect=headers["location"])
    body = bytearray()
    while len(body) <= limit and isinstance(event := await next_event(), h11.Data):
        body += event.data
    content = _decompressed(bytes(body), headers.get("content-encoding", "").lower(), limit + 1)
    cut = max(len(body), len(content)) > limit
    return Download(response.status_code, headers.get("content-type", ""), content[:limit], cut)


def _decompressed(body: bytes, encoding: str, limit: int) -> bytes:
    if encoding in ("gzip", "x-gzip", "deflate"):
        return zlib.decompressobj(_GZIP_OR_ZLIB).decompress(body, limit)
    if encoding not in ("", "identity"):
        raise ConnectionError(f"it came in the encoding {encoding}, which was not asked for")
    return body

"""One HTTP request and its answer, within deadlines and size limits."""

import codecs
import contextlib
import math
import ssl
from collections.abc import AsyncIterator
from typing import cast

import httpx2
import trio

from appliance.domain.usage import Tokens
from appliance.models.connections import Connections
from appliance.models.failures import ProviderError
from appliance.models.framing import EventSplitter, read_fields
from appliance.models.model import Failure, ModelError
from appliance.models.settings import ModelSettings
from appliance.models.wire import Post, ReplyReader, Tap, wrong_format

# A stream spends some 300 bytes on each token.
_MAX_STREAM_BYTES = 256 << 20
_MAX_ERROR_BYTES = 64 << 10
# How long to wait for what is not essential: usage after the stop reason, or the words of an error.
_TRAILER_SECONDS = 5.0
# The connection can be used again only if the body is read to its end, which follows the end marker.
_DRAIN_SECONDS = 0.5


async def exchange(
    connections: Connections, post: Post, reader: ReplyReader, settings: ModelSettings, tap: Tap | None
) -> None:
    """Send `post` and feed the answer to `reader`. Raises ProviderError or ModelError."""
    deadline = _Deadline(settings)
    problem: Exception | None = None
    try:
        with deadline.scope:
            async with connections.post(post.url, post.body, post.headers) as response, _open_bytes(response) as raw:
                if response.is_success:
                    await _Body(raw, reader, deadline, tap).read()
                else:
                    # The status stands even if its body never arrives.
                    problem = ProviderError("", response.status_code, response.headers)
                    deadline.allow(_TRAILER_SECONDS)
                    problem.text = await _error_text(raw)
    except httpx2.RequestError as error:
        problem = problem or _network_failure(error, settings)
    if deadline.scope.cancelled_caught:
        problem = problem or deadline.failure()
    # A finished reply is paid for, whatever became of the connection afterwards.
    if problem and not (reader.stop_reason or reader.ended):
        raise problem


class _Deadline:
    def __init__(self, settings: ModelSettings) -> None:
        self._settings = settings
        self._last_moment = trio.current_time() + settings.total_timeout
        self._set_for = math.inf
        self.scope = trio.CancelScope()
        self.allow()

    def allow(self, seconds: float = math.inf) -> None:
        """Note progress, and wait at most this long for more."""
        patience = min(seconds, self._settings.progress_timeout)
        due, slack = trio.current_time() + patience, patience / 100
        # Moving a deadline costs as much as reading a chunk, so it is set a little late and moved seldom.
        if not due <= self._set_for <= due + slack:
            self._set_for = due + slack
            self.scope.deadline = min(self._last_moment, self._set_for)

    def failure(self) -> ModelError:
        if self.scope.deadline == self._last_moment:
            return ModelError(f"no complete reply within {self._settings.total_timeout:g} s (total_timeout)")
        return ModelError(f"no progress for {self._settings.progress_timeout:g} s (progress_timeout)")


class _Body:
    """A successful answer. Its first bytes say what it is, as servers and proxies mislabel it."""

    def __init__(self, raw: AsyncIterator[bytes], reader: ReplyReader, deadline: _Deadline, tap: Tap | None) -> None:
        self._raw = raw
        self._reader = reader
        self._deadline = deadline
        self._tap = tap
        self._size = 0

    async def read(self) -> None:
        head, limit = b"", self._reader.max_document_bytes
        while len(head) < len(codecs.BOM_UTF8) and (chunk := await self._receive(limit)):
            head = (head + chunk).removeprefix(codecs.BOM_UTF8).lstrip()
        if head.startswith(b"<"):
            raise wrong_format("a model's reply but a web page")
        if not head.startswith((b"{", b"[")):
            return await self._read_events(head)
        document = bytearray(head)
        while chunk := await self._receive(limit):
            document += chunk
        self._reader.read_document(document.decode(errors="replace"))
        if self._tap:
            self._tap.document(bytes(document))
        return None

    async def _read_events(self, chunk: bytes) -> None:
        splitter, limit = EventSplitter(), self._reader.max_document_bytes
        while chunk:
            self._take(splitter.feed(chunk))
            if len(splitter.unfinished) > limit:
                raise ModelError(f"an event is over {limit:,} bytes", Failure.REJECTED)
            if self._tap:
                await self._tap.wait_for_room()
            chunk = await self._receive(_MAX_STREAM_BYTES)
        # Some servers leave out the blank line after their last event.
        if last := bytes(splitter.unfinished.strip()):
            self._take([last + b"\n\n"])

    def _take(self, events: list[bytes]) -> None:
        reader = self._reader
        before = reader.size, reader.stop_reason, reader.ended
        for event in events:
            reader.read_event(*read_fields(event))
            if self._tap:
                self._tap.event(event)
        if (reader.size, reader.stop_reason, reader.ended) != before:
            self._deadline.allow(
                _DRAIN_SECONDS if reader.ended else _TRAILER_SECONDS if reader.stop_reason else math.inf
            )

    async def _receive(self, limit: int) -> bytes:
        chunk = await anext(self._raw, b"")
        self._size += len(chunk)
        if self._size > limit:
            raise ModelError(f"the reply is over {limit:,} bytes", Failure.REJECTED)
        return chunk


@contextlib.asynccontextmanager
async def _open_bytes(response: httpx2.Response) -> AsyncIterator[AsyncIterator[bytes]]:
    # The decoders' layers cost every chunk, and nearly every server sends what was asked for.
    encoded = "content-encoding" in response.headers
    raw = response.aiter_bytes() if encoded else aiter(cast(httpx2.AsyncByteStream, response.stream))
    try:
        yield raw
    finally:
        # Closing it early would strand the generators inside it. A cancelled read unwinds them all.
        with trio.CancelScope() as scope, contextlib.suppress(httpx2.RequestError):
            scope.cancel()
            async for _ in raw:
                pass


async def _error_text(raw: AsyncIterator[bytes]) -> str:
    text = bytearray()
    with contextlib.suppress(httpx2.RequestError):
        while len(text) < _MAX_ERROR_BYTES and (chunk := await anext(raw, b"")):
            text += chunk
    return text[:_MAX_ERROR_BYTES].decode(errors="replace")


def _network_failure(error: httpx2.RequestError, settings: ModelSettings) -> ModelError:
    cause: BaseException = error
    while inner := cause.exceptions[0] if isinstance(cause, BaseExceptionGroup) else _cause_of(cause):
        cause = inner
    reason = str(cause) or type(error).__name__
    if isinstance(error, httpx2.ConnectTimeout):
        reason = f"no answer within {settings.connect_timeout:g} s (connect_timeout)"
    elif not isinstance(error, httpx2.ConnectError | httpx2.ProxyError):
        return ModelError(f"the connection broke: {reason}")
    if isinstance(cause, ssl.SSLError) and not isinstance(cause, ssl.SSLEOFError | ssl.SSLSyscallError):
        remedy = "check the scheme of LINGXI_MODEL_BASE_URL, or name a private authority in SSL_CERT_FILE"
        return ModelError(f"TLS failed: {reason}; {remedy}", Failure.REJECTED, tokens=Tokens())
    remedy = "is the server running, and is LINGXI_MODEL_BASE_URL right?"
    return ModelError(f"cannot connect: {reason}; {remedy}", tokens=Tokens())


def _cause_of(error: BaseException) -> BaseException | None:
    return error.__cause__ or error.__context__

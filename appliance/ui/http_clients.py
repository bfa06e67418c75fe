"""The HTTP clients for backends: `Client` blocks, and `AsyncClient` runs on asyncio or Trio."""

import contextlib
import copy
import io
import os
import ssl
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Generator, Iterator
from typing import Any, BinaryIO, Generic, Self, TypeVar

import anyio
import attrs
import httpx2

from appliance.control.operations import Operation
from appliance.control.protocol import About
from appliance.domain.outcomes import Artifact
from appliance.ui.address import Address, Locate
from appliance.ui.http_exchanges import Exchanges, OnOutage, Reply
from appliance.ui.operations import AsyncOperations, BlockingOperations
from appliance.ui.patience import DEFAULT_PATIENCE
from appliance.ui.reducer import Record

T = TypeVar("T")

# Long polls and streams each hold a connection, and must not keep other calls waiting.
_LIMITS = httpx2.Limits(max_connections=None, max_keepalive_connections=100)


class _BlockingTransport:
    """Its coroutines never suspend, so `_finish` runs the shared logic without an event loop."""

    def __init__(self, **options: Any) -> None:
        self.http = httpx2.Client(**options)

    @contextlib.asynccontextmanager
    async def open(self, request: httpx2.Request) -> AsyncIterator[Reply]:
        with contextlib.closing(self.http.send(request, stream=True)) as response:
            yield response, _Chunks(response.iter_bytes())

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)  # noqa: ASYNC251


@attrs.frozen
class _Chunks:
    _chunks: Iterator[bytes]

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        for chunk in self._chunks:
            return chunk
        raise StopAsyncIteration


class _AsyncTransport:
    def __init__(self, **options: Any) -> None:
        self.http = httpx2.AsyncClient(**options)

    @contextlib.asynccontextmanager
    async def open(self, request: httpx2.Request) -> AsyncIterator[Reply]:
        async with contextlib.aclosing(await self.http.send(request, stream=True)) as response:
            chunks: Any = response.aiter_bytes()
            async with contextlib.aclosing(chunks):
                yield response, chunks

    async def sleep(self, seconds: float) -> None:
        await anyio.sleep(seconds)


Kind = TypeVar("Kind", _BlockingTransport, _AsyncTransport)


class _HttpClient(Generic[Kind]):
    _kind: type[Kind]

    def __init__(
        self,
        url: str,
        token: str,
        *,
        patience: float = DEFAULT_PATIENCE,
        tls: ssl.SSLContext | None = None,
        locate: Locate | None = None,
        on_outage: OnOutage | None = None,
    ) -> None:
        """An outage is waited out for `patience` seconds, and then raises Unavailable."""
        address = Address(url, token)
        # Loading the system's certificates is slow, and plain HTTP has no use for them.
        verify = tls or address.url.startswith("https")
        # A proxy has no business with loopback, and must not be handed the token.
        self._transport: Kind = self._kind(verify=verify, trust_env=not address.is_loopback, limits=_LIMITS)
        self._exchanges = Exchanges(address, self._transport, patience, locate, on_outage)

    def acting_for(self, principal: str, tenant: str | None = None) -> Self:
        """With a service token: a client for one principal, on this one's connections."""
        other = copy.copy(self)
        other._exchanges = self._exchanges.acting_for(principal, tenant)
        return other


class Client(_HttpClient[_BlockingTransport], BlockingOperations):
    """Safe to share between threads."""

    _kind = _BlockingTransport

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._transport.http.close()

    def about(self) -> About:
        """The serving process's settings. It is asked only once, so this also tells whether it is there."""
        return _finish(self._exchanges.about())

    def call(self, operation: Operation[T], /, **fields: Any) -> T:
        return _finish(self._exchanges.call(operation, fields))

    def follow(self, session_id: str | None = None, *, after: int | None = None) -> Generator[Record]:
        """Frames: a snapshot or the replay `after` a seq, then live. Without a session: all that the token sees."""
        frames = self._exchanges.follow(session_id, after)
        try:
            while True:
                yield _finish(anext(frames))
        finally:
            _finish(frames.aclose())

    def write_artifact(self, artifact: Artifact | str, file: BinaryIO) -> str:
        """Write its bytes, check them against its SHA-256, and return its name."""
        return _finish(self._exchanges.download(artifact, file))

    def read_artifact(self, artifact: Artifact | str) -> bytes:
        self.write_artifact(artifact, file := io.BytesIO())
        return file.getvalue()

    def save_artifact(self, artifact: Artifact | str, path: str | os.PathLike[str]) -> None:
        """The file appears only once it is whole and checked."""
        _finish(self._exchanges.save(artifact, path))


class AsyncClient(_HttpClient[_AsyncTransport], AsyncOperations):
    """`Client`, to be awaited."""

    _kind = _AsyncTransport

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await self._transport.http.aclose()

    async def about(self) -> About:
        return await self._exchanges.about()

    async def call(self, operation: Operation[T], /, **fields: Any) -> T:
        return await self._exchanges.call(operation, fields)

    def follow(self, session_id: str | None = None, *, after: int | None = None) -> AsyncGenerator[Record]:
        return self._exchanges.follow(session_id, after)

    async def write_artifact(self, artifact: Artifact | str, file: BinaryIO) -> str:
        return await self._exchanges.download(artifact, file)

    async def read_artifact(self, artifact: Artifact | str) -> bytes:
        await self.write_artifact(artifact, file := io.BytesIO())
        return file.getvalue()

    async def save_artifact(self, artifact: Artifact | str, path: str | os.PathLike[str]) -> None:
        await self._exchanges.save(artifact, path)


def _finish(work: Awaitable[T]) -> T:
    try:
        work.__await__().send(None)
    except StopIteration as finished:
        result: T = finished.value
        return result
    raise AssertionError("the blocking client awaited something that suspends")

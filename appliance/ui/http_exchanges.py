"""All the logic of the HTTP clients, as coroutines over a transport that either blocks or awaits."""

import contextlib
import hashlib
import math
import os
import secrets
import string
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Any, BinaryIO, Protocol, TypeVar
from urllib.parse import quote

import httpx2
import msgspec

from appliance.control.operations import Operation
from appliance.control.protocol import API, KEEP_ALIVE_SECONDS
from appliance.domain.codec import well_formed
from appliance.domain.errors import Corrupt, InvalidRequest, Unavailable
from appliance.domain.outcomes import Artifact
from appliance.domain.requests import is_id
from appliance.ui.address import Address
from appliance.ui.operations import encode, resendable, result_type
from appliance.ui.patience import Patience
from appliance.ui.reducer import Record

T = TypeVar("T")

# Even a quiet stream says something this often, so a longer silence is a dead connection.
_SILENCE = 3 * KEEP_ALIVE_SECONDS
_CONNECT_SECONDS = 5.0


class Transport(Protocol):
    def open(self, request: httpx2.Request) -> contextlib.AbstractAsyncContextManager["Reply"]: ...

    async def sleep(self, seconds: float) -> None: ...


Reply = tuple[httpx2.Response, AsyncIterator[bytes]]


class Exchanges:
    def __init__(self, address: Address, transport: Transport, patience: float) -> None:
        self.address = address
        self._transport = transport
        self._patience = patience
        # Only an address where something has listened is worth waiting for. Shared with `acting_for`.
        self._reached = [False]

    def acting_for(self, address: Address) -> "Exchanges":
        other = Exchanges(address, self._transport, self._patience)
        other._reached = self._reached
        return other

    async def call(self, operation: Operation[T], fields: Record) -> T:
        given = resendable(operation, fields)
        names = [name for _, name, _, _ in string.Formatter().parse(operation.path) if name]
        path = operation.path.format_map({name: _segment(name, given.pop(name, None)) for name in names})
        sent: Record = {"params": given} if operation.reads_only else {"content": encode(given)}
        request = self._request(operation.method, path, given.get("wait", 0), **sent)

        async def attempt() -> T:
            async with self._open(request) as (response, chunks):
                body = b"".join([chunk async for chunk in chunks])
            try:
                result: T = msgspec.json.decode(body, type=result_type(operation))
            except msgspec.DecodeError as error:
                raise self.address.impostor(f"HTTP {response.status_code}: {error}") from None
            return result

        return await self._persist(attempt)

    async def follow(self, session_id: str | None, after: int | None) -> AsyncGenerator[Record]:
        request = self._request(
            "GET", "/events", params={} if session_id is None else {"session": well_formed(session_id)}
        )
        if after is not None:
            request.headers["last-event-id"] = str(after)
        patience = Patience(self._patience)
        while True:
            try:
                async with self._open(request) as (response, chunks):
                    if not response.headers.get("content-type", "").startswith("text/event-stream"):
                        raise self.address.impostor("it sent no event stream")
                    pending = bytearray()
                    async for chunk in chunks:
                        patience.renew()
                        pending += chunk
                        # Only whole events, so that the cursor never passes one that was cut off.
                        if b"\n" in chunk:
                            *events, pending = pending.split(b"\n\n")
                            cursor, frames = _parse(events)
                            if cursor:
                                request.headers["last-event-id"] = cursor
                            for frame in frames:
                                yield frame
                raise Unavailable(f"the appliance at {self.address.url} ended the stream")
            except Unavailable as error:
                await self._pause(patience, error)

    async def download(self, artifact: Artifact | str, file: BinaryIO) -> None:
        """Into a file that can be rewound, since a broken transfer starts again."""
        id = artifact if isinstance(artifact, str) else artifact.id
        request = self._request("GET", f"/artifacts/{_segment('artifact_id', id)}")

        async def attempt() -> None:
            file.truncate(file.seek(0))
            checksum = hashlib.sha256()
            async with self._open(request) as (response, chunks):
                async for chunk in chunks:
                    checksum.update(chunk)
                    file.write(chunk)
            expected = response.headers.get("etag", "") if isinstance(artifact, str) else artifact.sha256
            if checksum.hexdigest() not in expected:
                raise Corrupt(f"the bytes that came for the artifact {id} do not have its SHA-256")

        await self._persist(attempt)

    async def save(self, artifact: Artifact | str, path: str | os.PathLike[str]) -> None:
        partial = Path(path).with_name(f".{secrets.token_hex(8)}.part")
        try:
            with partial.open("xb") as file:
                await self.download(artifact, file)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)

    def _request(self, method: str, path: str, held: float = 0, **sent: Any) -> httpx2.Request:
        silence = _SILENCE + max(held, 0) if math.isfinite(held) else None
        timeout = httpx2.Timeout(_SILENCE, connect=_CONNECT_SECONDS, read=silence).as_dict()
        headers = [*self.address.headers, (b"content-type", b"application/json")]
        url = self.address.url + API + path
        return httpx2.Request(method, url, headers=headers, extensions={"timeout": timeout}, **sent)

    @contextlib.asynccontextmanager
    async def _open(self, request: httpx2.Request) -> AsyncIterator[Reply]:
        try:
            async with self._transport.open(request) as (response, chunks):
                self._reached[0] = True
                if not response.is_success:
                    raise self.address.refusal(response.status_code, b"".join([chunk async for chunk in chunks]))
                yield response, chunks
        except httpx2.RequestError as error:
            self._reached[0] |= not isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout)
            raise self.address.unreachable(error) from None

    async def _persist(self, attempt: Callable[[], Awaitable[T]]) -> T:
        patience = Patience(self._patience)
        while True:
            try:
                return await attempt()
            except Unavailable as error:
                await self._pause(patience, error)

    async def _pause(self, patience: Patience, error: Unavailable) -> None:
        if not self._reached[0]:
            raise error
        await self._transport.sleep(patience.pause_after(error))


def _segment(name: str, value: object) -> str:
    if not is_id(value):
        raise InvalidRequest(f"{value!r} cannot be a {name.replace('_', ' ')}")
    return quote(str(value), safe="")


def _parse(events: list[bytearray]) -> tuple[str | None, list[Record]]:
    """The last id, and the frames."""
    cursor, frames = None, []
    for event in events:
        for line in event.split(b"\n"):
            if line.startswith(b"data:"):
                frames.append(msgspec.json.decode(line[5:]))
            elif line.startswith(b"id:"):
                cursor = line[3:].strip().decode()
    return cursor, frames

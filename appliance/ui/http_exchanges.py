"""All the logic of the HTTP clients, as coroutines over a transport that either blocks or awaits."""

import contextlib
import hashlib
import math
import os
import secrets
import ssl
import string
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Any, BinaryIO, Protocol, TypeVar
from urllib.parse import quote, unquote

import attrs
import httpx2
import msgspec

from appliance.control.operations import Operation
from appliance.control.protocol import ABOUT, API, ARTIFACTS, EVENTS, KEEP_ALIVE_SECONDS, About
from appliance.domain.codec import well_formed
from appliance.domain.errors import Corrupt, InvalidRequest, Unavailable
from appliance.domain.outcomes import Artifact
from appliance.domain.requests import is_id
from appliance.ui.address import Address, Locate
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


# Is told the cause when an outage begins, and None when it ends.
OnOutage = Callable[[Unavailable | None], object]


@attrs.define
class _Contact:
    # Only an address where something has listened is worth waiting for.
    reached: bool = False
    lost: bool = False


@attrs.define
class Exchanges:
    address: Address
    _transport: Transport
    _patience: float
    _locate: Locate | None
    _on_outage: OnOutage | None
    # Shared with `acting_for`.
    _contact: _Contact = attrs.Factory(_Contact)

    def acting_for(self, principal: str, tenant: str | None) -> "Exchanges":
        return attrs.evolve(self, address=attrs.evolve(self.address, principal=principal, tenant=tenant))

    async def about(self) -> About:
        return await self._exchange(self._request("GET", ABOUT), About)

    async def call(self, operation: Operation[T], fields: Record) -> T:
        given = resendable(operation, fields)
        names = [name for _, name, _, _ in string.Formatter().parse(operation.path) if name]
        path = API + operation.path.format_map({name: _segment(name, given.pop(name, None)) for name in names})
        sent: Record = {"params": given} if operation.reads_only else {"content": encode(given)}

        async def attempt() -> T:
            request = self._request(operation.method, path, given.get("wait", 0), **sent)
            result: T = await self._exchange(request, result_type(operation))
            return result

        return await self._persist(attempt)

    async def follow(self, session_id: str | None, after: int | None) -> AsyncGenerator[Record]:
        query: Record = {} if session_id is None else {"session": well_formed(session_id)}
        patience = Patience(self._patience)
        while True:
            request = self._request("GET", EVENTS, params=query | ({} if after is None else {"after": after}))
            try:
                async with self._open(request) as (response, chunks):
                    if not response.headers.get("content-type", "").startswith("text/event-stream"):
                        raise self.address.impostor("it sent no event stream")
                    pending = bytearray()
                    async for chunk in chunks:
                        patience.renew()
                        pending += chunk
                        # Only whole lines, so that the cursor never passes an event that was cut off.
                        if b"\n" in chunk:
                            *lines, pending = pending.split(b"\n")
                            for frame in (msgspec.json.decode(line[5:]) for line in lines if line[:5] == b"data:"):
                                after = None if session_id is None else frame.get("seq", after)
                                yield frame
                raise Unavailable(f"the appliance at {self.address.url} ended the stream")
            except Unavailable as error:
                await self._pause(patience, error)

    async def download(self, artifact: Artifact | str, file: BinaryIO) -> str:
        """Returns its name. The file may be a pipe, so a transfer that starts again skips what has been written."""
        id = artifact if isinstance(artifact, str) else artifact.id
        path, checksum, written = f"{ARTIFACTS}/{_segment('artifact_id', id)}", hashlib.sha256(), 0

        async def attempt() -> httpx2.Headers:
            nonlocal written
            received = 0
            async with self._open(self._request("GET", path)) as (response, chunks):
                async for chunk in chunks:
                    checksum.update(new := chunk[written - received :])
                    file.write(new)
                    received, written = received + len(chunk), written + len(new)
            return response.headers

        headers = await self._persist(attempt)
        if checksum.hexdigest() not in (headers.get("etag", "") if isinstance(artifact, str) else artifact.sha256):
            raise Corrupt(f"the bytes that came for the artifact {id} do not have its SHA-256")
        return unquote(headers.get("content-disposition", "").rpartition("UTF-8''")[2])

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
        url = self.address.url + path
        return httpx2.Request(method, url, headers=headers, extensions={"timeout": timeout}, **sent)

    async def _exchange(self, request: httpx2.Request, output: type[T]) -> T:
        async with self._open(request) as (response, chunks):
            body = b"".join([chunk async for chunk in chunks])
        try:
            return msgspec.json.decode(body, type=output)
        except msgspec.DecodeError as error:
            raise self.address.impostor(f"HTTP {response.status_code}: {error}") from None

    @contextlib.asynccontextmanager
    async def _open(self, request: httpx2.Request) -> AsyncIterator[Reply]:
        try:
            async with self._transport.open(request) as (response, chunks):
                self._contact.reached = True
                if not response.is_success:
                    raise self.address.refusal(response.status_code, b"".join([chunk async for chunk in chunks]))
                self._report(None)
                yield response, chunks
        except (httpx2.RequestError, ssl.SSLError) as error:
            self._contact.reached |= not isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | ssl.SSLError)
            raise self.address.unreachable(error) from None

    async def _persist(self, attempt: Callable[[], Awaitable[T]]) -> T:
        patience = Patience(self._patience)
        while True:
            try:
                return await attempt()
            except Unavailable as error:
                await self._pause(patience, error)

    async def _pause(self, patience: Patience, error: Unavailable) -> None:
        if not self._contact.reached:
            raise error
        self._report(error)
        found = None
        # Without an address from `locate`, the token is not sent to whatever has taken the old port.
        while found is None:
            await self._transport.sleep(patience.pause_after(error))
            found = self._locate() if self._locate else self.address
        self.address = attrs.evolve(self.address, url=found.url, token=found.token)

    def _report(self, outage: Unavailable | None) -> None:
        was_lost, self._contact.lost = self._contact.lost, outage is not None
        if self._on_outage and was_lost != self._contact.lost:
            self._on_outage(outage)


def _segment(name: str, value: object) -> str:
    if not is_id(value):
        raise InvalidRequest(f"{value!r} cannot be a {name.replace('_', ' ')}")
    return quote(str(value), safe="")

"""A running appliance, over HTTP. Every operation is safe to resend, so a restart of the server is waited out."""

import contextlib
import hashlib
import string
from collections.abc import Awaitable, Callable
from typing import Any, BinaryIO, TypeVar
from urllib.parse import quote, unquote

import httpx2
import msgspec
import trio

from appliance.cli.client import Address, OnFrames
from appliance.cli.text import note
from appliance.control.operations import Operation, Output
from appliance.control.protocol import ABOUT, API, ARTIFACTS, EVENTS, KEEP_ALIVE_SECONDS, TOKEN_HEADER, About, error_for
from appliance.control.tokens import PREFIX as ISSUED_PREFIX
from appliance.domain.codec import to_json, well_formed
from appliance.domain.errors import ConfigurationError, Corrupt, InvalidRequest, Unavailable
from appliance.domain.requests import is_id
from appliance.server.settings import is_loopback

T = TypeVar("T")

_RECONNECT_PATIENCE = 60.0
_RECONNECT_PAUSE = 0.1
_TIMEOUT = httpx2.Timeout(4 * KEEP_ALIVE_SECONDS, connect=5)


class HttpClient:
    def __init__(self, address: Address, locate: Callable[[], Address | None]) -> None:
        """`locate` is asked again after an outage, since a restarted appliance may have another port."""
        self._address = address
        self._locate = locate
        self.is_remote = not is_loopback(httpx2.URL(address.url).host)
        self.is_operator = not address.token.startswith(ISSUED_PREFIX)
        # A proxy has no business with loopback, and must not be handed the token.
        self._http = httpx2.AsyncClient(timeout=_TIMEOUT, trust_env=self.is_remote)
        self._lost_at: float | None = None

    async def aclose(self) -> None:
        await self._http.aclose()

    async def about(self) -> About:
        """The first contact. Only an appliance that has answered is worth waiting for."""
        try:
            return await self._exchange("GET", ABOUT, About)
        except httpx2.RequestError as error:
            cause = str(error) or type(error).__name__
            raise Unavailable(f"no appliance answers at {self._address.url}: {cause}") from None

    async def call(self, operation: Operation[Output], **fields: Any) -> Output:
        given = {name: value for name, value in fields.items() if value is not None}
        in_path = {name: given.pop(name) for _, name, _, _ in string.Formatter().parse(operation.path) if name}
        path = API + operation.path.format_map({name: _segment(name, value) for name, value in in_path.items()})
        sent: dict[str, Any] = {"params": given} if operation.reads_only else {"content": to_json(given)}
        return await self._persist(lambda: self._exchange(operation.method, path, operation.output, **sent))

    async def follow(self, session_id: str, on_frames: OnFrames) -> None:
        query: dict[str, str | int] = {"session": well_formed(session_id)}

        async def stream() -> None:
            request = self._request("GET", EVENTS, params=query)
            response = await self._http.send(request, stream=True)
            try:
                await self._check(response)
                pending = bytearray()
                async for chunk in response.aiter_bytes():
                    pending += chunk
                    if b"\n" in chunk:
                        *lines, pending = pending.split(b"\n")
                        frames = [msgspec.json.decode(line[5:]) for line in lines if line.startswith(b"data:")]
                        query.update(("after", frame["seq"]) for frame in frames if "seq" in frame)
                        on_frames(frames)
            finally:
                await response.aclose()
            raise Unavailable("it has stopped")

        await self._persist(stream)

    async def download(self, artifact_id: str, file: BinaryIO) -> str:
        request = self._request("GET", f"{ARTIFACTS}/{_segment('artifact_id', artifact_id)}")
        received = hashlib.sha256()
        try:
            async with contextlib.aclosing(await self._http.send(request, stream=True)) as response:
                await self._check(response)
                async for chunk in response.aiter_bytes():
                    received.update(chunk)
                    file.write(chunk)
        except httpx2.RequestError as error:
            raise Unavailable(f"the download broke off: {str(error) or type(error).__name__}") from None
        if received.hexdigest() not in response.headers.get("etag", ""):
            raise Corrupt("the bytes that arrived do not have the artifact's SHA-256")
        return unquote(response.headers.get("content-disposition", "").rpartition("UTF-8''")[2])

    async def finish(self, run_id: str) -> None:
        """The appliance goes on by itself."""

    async def _exchange(self, method: str, path: str, output: type[T], **sent: Any) -> T:
        response = await self._http.send(self._request(method, path, **sent))
        await self._check(response)
        try:
            return msgspec.json.decode(response.content, type=output)
        except msgspec.DecodeError:
            raise self._not_an_appliance(response) from None

    def _request(self, method: str, path: str, **sent: Any) -> httpx2.Request:
        headers = {TOKEN_HEADER: self._address.token, "content-type": "application/json"}
        return self._http.build_request(method, self._address.url + path, headers=headers, **sent)

    async def _check(self, response: httpx2.Response) -> None:
        if response.is_success:
            if self._lost_at is not None:
                note("Reconnected.")
            self._lost_at = None
            return
        try:
            error = msgspec.json.decode(await response.aread())["error"]
            code, message = error["code"], error["message"]
        except (msgspec.DecodeError, KeyError, TypeError):
            if response.status_code in (502, 503, 504):
                raise Unavailable(f"the proxy at {self._address.url} answered {response.status_code}") from None
            raise self._not_an_appliance(response) from None
        if response.status_code == 401:
            message = f"the appliance at {self._address.url} refused the token: set LINGXI_TOKEN to the one it uses"
        raise error_for(code, message)

    def _not_an_appliance(self, response: httpx2.Response) -> ConfigurationError:
        return ConfigurationError(f"{self._address.url} did not answer as an appliance (HTTP {response.status_code})")

    async def _persist(self, attempt: Callable[[], Awaitable[T]]) -> T:
        while True:
            try:
                return await attempt()
            except (httpx2.RequestError, Unavailable) as error:
                await self._await_return(str(error) or type(error).__name__)

    async def _await_return(self, cause: str) -> None:
        if (lost_at := self._lost_at) is None:
            lost_at = self._lost_at = trio.current_time()
            note(f"Lost the appliance. Trying again for {_RECONNECT_PATIENCE:g} s…")
        while trio.current_time() - lost_at < _RECONNECT_PATIENCE:
            await trio.sleep(_RECONNECT_PAUSE)
            if address := self._locate():
                self._address = address
                return
        raise Unavailable(f"the appliance at {self._address.url} did not come back ({cause}). Nothing is lost.")


def _segment(name: str, id: str) -> str:
    if not is_id(id):
        raise InvalidRequest(f"{id!r} is no {name.replace('_', ' ')}")
    return quote(id, safe="")

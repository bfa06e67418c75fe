"""A running appliance as commands use it: `appliance.ui`'s client, which waits out a restart, with notices."""

import contextlib
import ssl
from typing import Any, BinaryIO, cast

import msgspec

from appliance.cli.client import OnFrames
from appliance.cli.text import note
from appliance.control.operations import Operation, Output
from appliance.control.protocol import About, Unauthorized
from appliance.control.tokens import PREFIX as ISSUED_PREFIX
from appliance.domain.codec import to_json
from appliance.domain.errors import Unavailable
from appliance.server.tokens import TOKEN_VARIABLE
from appliance.ui import Address, AsyncClient
from appliance.ui.address import Locate
from appliance.ui.patience import DEFAULT_PATIENCE

_TLS_ADVICE = (
    "If TLS is the cause: for an appliance on this machine give the same --config, and for another name its CA in"
    " SSL_CERT_FILE. If it asks for a client certificate, name one in LINGXI_CLIENT_CERT."
)


class HttpClient:
    def __init__(self, address: Address, locate: Locate, tls: ssl.SSLContext | None = None) -> None:
        self.is_remote = not address.is_loopback
        self.is_operator = not address.token.startswith(ISSUED_PREFIX)
        self._url = address.url
        self._client = AsyncClient(address.url, address.token, tls=tls, locate=locate, on_outage=_tell)

    async def aclose(self) -> None:
        await self._client.aclose()

    async def about(self) -> About:
        """The first contact, which is where wrong settings show."""
        try:
            return await self._client.about()
        except Unauthorized:
            advice = f"set {TOKEN_VARIABLE} to the one it uses, or to one that it has issued and not revoked"
            raise Unauthorized(f"the appliance at {self._url} refused the token: {advice}") from None
        except Unavailable as error:
            raise Unavailable(f"{error}\n{_TLS_ADVICE}") if self._url.startswith("https") else error from None

    async def call(self, operation: Operation[Output], **fields: Any) -> Output:
        result = await self._client.call(operation, **fields)
        # The client decodes what the table leaves as JSON.
        return cast(Output, msgspec.Raw(to_json(result))) if operation.output is msgspec.Raw else result

    async def follow(self, session_id: str, on_frames: OnFrames) -> None:
        async with contextlib.aclosing(self._client.follow(session_id)) as frames:
            async for frame in frames:
                on_frames([frame])

    async def download(self, artifact_id: str, file: BinaryIO) -> str:
        return await self._client.write_artifact(artifact_id, file)

    async def finish(self, run_id: str) -> None:
        """The appliance goes on by itself."""


def _tell(outage: Unavailable | None) -> None:
    note(f"Lost the appliance. Trying again for {DEFAULT_PATIENCE:g} s…" if outage else "Reconnected.")

"""Deliveries as signed HTTP requests, in the Standard Webhooks format."""

import base64
import binascii
import hmac
import time
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import attrs
import trio

from appliance.control.courier import Undeliverable
from appliance.domain.codec import digest, to_json
from appliance.domain.deliveries import Delivery
from appliance.domain.errors import ConfigurationError
from appliance.domain.requests import is_id

if TYPE_CHECKING:
    import httpx2

_SHORTEST_KEY = 16


@attrs.frozen
class Webhook:
    url: str = attrs.field(repr=False)
    # `whsec_` and then base64.
    secret: str = attrs.field(repr=False)
    # What the outbox knows it by. With a name, pending deliveries follow a change of URL.
    name: str | None = None


class WebhookSender:
    def __init__(self, webhook: Webhook) -> None:
        try:
            url = urlsplit(webhook.url)
            usable = url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
        except ValueError:
            usable = False
        if not usable:
            raise ConfigurationError("a webhook's url must be like https://HOST/PATH")
        if webhook.name is not None and not is_id(webhook.name):
            raise ConfigurationError("a webhook's name must be 1 to 200 characters, without '/'")
        # Callers see this name, and the URL's path may be a secret.
        self.name = f"webhook:{webhook.name or f'{url.hostname}-{digest(webhook.url)[:8]}'}"
        self._url = webhook.url
        self._key = _key_of(webhook.secret, self.name)
        self._client: httpx2.AsyncClient | None = None

    async def send(self, delivery: Delivery) -> None:
        data = attrs.asdict(delivery, recurse=False, filter=attrs.filters.exclude("id", "type", "timestamp"))
        body = to_json({"type": delivery.type, "timestamp": delivery.timestamp, "data": data}).encode()
        now = str(int(time.time()))
        signature = hmac.digest(self._key, f"{delivery.id}.{now}.".encode() + body, "sha256")
        headers = {
            "content-type": "application/json",
            "webhook-id": delivery.id,
            "webhook-timestamp": now,
            "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
        }
        if self._client is None:
            import httpx2

            self._client = httpx2.AsyncClient(timeout=None)
        # Streamed, so that the reply's body is never read.
        async with self._client.stream("POST", self._url, content=body, headers=headers) as response:
            if response.status_code == 410:
                raise Undeliverable("the receiver answered 410 Gone")
            if not response.is_success:
                raise ConnectionError(f"the receiver answered {response.status_code}")

    async def aclose(self) -> None:
        if self._client is not None:
            with trio.move_on_after(1, shield=True):
                await self._client.aclose()


def _key_of(secret: str, name: str) -> bytes:
    try:
        key = base64.b64decode(secret.strip().removeprefix("whsec_").rstrip("=") + "==")
    except (binascii.Error, ValueError):
        key = b""
    if len(key) < _SHORTEST_KEY:
        raise ConfigurationError(
            f"the secret of {name} must be `whsec_` and at least {_SHORTEST_KEY} bytes in base64."
            ' Make one with: echo "whsec_$(openssl rand -base64 32)"'
        )
    return key

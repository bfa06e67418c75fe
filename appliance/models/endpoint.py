"""From a base URL, as people type it, to the address that is called."""

import ipaddress
from typing import Literal
from urllib.parse import SplitResult, quote, urlsplit

import attrs

from appliance.domain.errors import ConfigurationError

Provider = Literal["openai", "openai-responses", "anthropic"]

VENDOR_HOSTS = {"openai": "api.openai.com", "anthropic": "api.anthropic.com"}
ROUTES: dict[Provider, str] = {
    "openai": "/chat/completions",
    "openai-responses": "/responses",
    "anthropic": "/messages",
}


@attrs.frozen
class Endpoint:
    server: str  # scheme, host and port
    host: str
    path: str
    # Azure names its API version here, and some gateways take a key.
    query: str = attrs.field(repr=False)

    def __str__(self) -> str:
        return self.server + self.path

    @property
    def url(self) -> str:
        return f"{self}?{self.query}" if self.query else str(self)

    @property
    def tls(self) -> bool:
        return self.server.startswith("https:")

    @property
    def loopback(self) -> bool:
        address = _ip_address(self.host)
        return address.is_loopback if address else self.host.rpartition(".")[2] == "localhost"

    def is_under(self, *domains: str) -> bool:
        return any(f".{self.host}".endswith(f".{domain}") for domain in domains)


def vendor_of(provider: Provider) -> str:
    return provider.removesuffix("-responses")


def endpoint_for(provider: Provider, base_url: str | None) -> Endpoint:
    parts = _split(base_url or VENDOR_HOSTS[vendor_of(provider)])
    path = quote(parts.path.rstrip("/"), safe="/%:@")
    if not path.endswith(ROUTES[provider]):
        # By their SDKs' conventions an OpenAI base URL includes the version and an Anthropic one does not.
        if not path or (provider == "anthropic" and not path.endswith("/v1")):
            path += "/v1"
        path += ROUTES[provider]
    return Endpoint(f"{parts.scheme}://{parts.netloc.lower()}", parts.hostname or "", path, parts.query)


def provider_of(base_url: str) -> Provider | None:
    """The wire format that a base URL gives away, if it does."""
    parts = _split(base_url)
    path = parts.path.rstrip("/").removesuffix("/v1")
    for provider, route in ROUTES.items():
        if path.endswith(route):
            return provider
    if parts.hostname == VENDOR_HOSTS["anthropic"] or path.endswith("/anthropic"):
        return "anthropic"
    return None


def _split(base_url: str) -> SplitResult:
    # The messages leave the value out: it may hold a password, or be a key put in the wrong setting.
    setting = "The model setting base_url (LINGXI_MODEL_BASE_URL)"
    text = base_url.strip()
    try:
        parts = urlsplit(text if "://" in text else f"//{text}")
        host, port = parts.hostname or "", parts.port
        host.encode("idna")
        if not host or " " in text or not text.isprintable() or parts.scheme not in ("", "http", "https"):
            raise ValueError
    except ValueError:
        raise ConfigurationError(f"{setting} must be a URL such as http://localhost:8080/v1.") from None
    if "@" in parts.netloc:
        raise ConfigurationError(f"{setting} must not hold credentials: use api_key or headers.")
    if parts.scheme:
        return parts
    nearby = port or "." not in host or host.endswith((".local", ".localhost")) or _ip_address(host)
    return parts._replace(scheme="http" if nearby and port != 443 else "https")


def _ip_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None

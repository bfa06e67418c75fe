"""One reading of a URL, shared by the approval and the request, so that they cannot mean different hosts."""

import ipaddress
import re
import socket

import attrs

from appliance.domain.errors import ToolError

_PORTS = {"http": 80, "https": 443}
_LONGEST_URL = 8192
_NAME = re.compile(r"[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*")
_NUMBER = re.compile(r"[0-9]+|0x[0-9a-f]*")


@attrs.frozen
class Url:
    scheme: str
    host: str
    port: int
    # The path and the query, percent-encoded.
    target: str

    @property
    def authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == _PORTS[self.scheme] else f"{host}:{self.port}"

    def __str__(self) -> str:
        return f"{self.scheme}://{self.authority}{self.target}"


def host_of(url: str) -> str:
    """The host in its one spelling: lower-case ASCII with no final dot, or a canonical address. Raises ToolError."""
    return parse_url(url).host


def parse_url(text: str) -> Url:
    import httpx2

    if len(text) > _LONGEST_URL:
        raise ToolError(f"The URL is over {_LONGEST_URL:,} characters.")
    try:
        url = httpx2.URL(text.strip())
        if url.scheme not in _PORTS or not url.raw_host:
            raise ToolError("Only http:// and https:// URLs can be fetched, such as https://example.com/page.")
        if url.userinfo:
            raise ToolError("A URL with a user name or password cannot be fetched.")
        port = _PORTS[url.scheme] if url.port is None else url.port
        if not 0 < port < 1 << 16:
            raise ValueError("its port is out of range")
        return Url(url.scheme, _normal_host(url.raw_host.decode()), port, url.raw_path.decode())
    except (httpx2.InvalidURL, ValueError) as error:
        raise ToolError(f"The URL is not valid: {error}") from None


def _normal_host(host: str) -> str:
    if ":" in host and "%" not in host:
        address = ipaddress.IPv6Address(host)
        return str(address.ipv4_mapped or address)
    host = host.lower().removesuffix(".")
    if not _NAME.fullmatch(host):
        raise ValueError("its host is neither a name nor an address")
    if not _NUMBER.fullmatch(host.rpartition(".")[2]):
        return host
    # Resolvers read 2130706433, 0x7f.1 and 127.1 as addresses, so whoever approves should see the address.
    try:
        return socket.inet_ntoa(socket.inet_aton(host))
    except OSError:
        raise ValueError("its host is not a valid address") from None

"""Where the server listens, and whom it answers."""

import ipaddress
from typing import Annotated

import attrs
import msgspec


@attrs.frozen(kw_only=True)
class ServerSettings:
    host: Annotated[str, msgspec.Meta(min_length=1)] = "127.0.0.1"
    port: Annotated[int, msgspec.Meta(ge=0, le=65535)] = 8470
    hardened: bool = False
    # Further names that the server is reached by, as through a proxy. "*" is any.
    allowed_hosts: tuple[str, ...] = ()
    # Other sites whose pages may call it.
    allowed_origins: tuple[str, ...] = ()
    # PEM files. With `tls_client_ca`, clients must also show a certificate that it signed.
    tls_cert: str | None = None
    tls_key: str | None = None
    tls_client_ca: str | None = None
    # How long the credentials of an ACP connection over HTTP last.
    connection_seconds: Annotated[float, msgspec.Meta(gt=0, le=1e9)] = 86_400.0

    @property
    def scheme(self) -> str:
        return "https" if self.tls_cert else "http"

    @property
    def exposed(self) -> bool:
        return not is_loopback(self.host)

    @property
    def is_hardened(self) -> bool:
        return self.hardened or self.exposed


def ip_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return None


def is_loopback(host: str) -> bool:
    address = ip_address(host)
    return address.is_loopback if address else host.lower() == "localhost"

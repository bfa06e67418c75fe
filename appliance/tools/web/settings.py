"""What `fetch` may reach, and how much it takes."""

import contextlib
import ipaddress
import math
import re

import attrs

from appliance.domain.errors import ConfigurationError, ToolError
from appliance.tools.web.urls import host_of

Network = ipaddress.IPv4Network | ipaddress.IPv6Network


@attrs.frozen
class FetchSettings:
    # Host names, addresses and networks (10.1.0.0/16) that may be fetched although they are not public.
    allow_private: tuple[str, ...] = ()
    # Of one body, both as sent and after decompression. The rest is left out.
    max_bytes: int = 5_000_000
    # In seconds, for the whole fetch with its redirects.
    timeout: float = 30.0
    max_redirects: int = 5

    def __attrs_post_init__(self) -> None:
        if self.max_bytes < 1 or not 0 < self.timeout < math.inf or self.max_redirects < 0:
            raise ConfigurationError("fetch: max_bytes and timeout must be positive, and max_redirects zero or more")
        self.exceptions()

    def exceptions(self) -> list[str | Network]:
        """`allow_private`, as normalised names and networks."""
        return [_name_or_network(entry) for entry in self.allow_private]


def _name_or_network(entry: str) -> str | Network:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_network(entry, strict=False)
    if re.fullmatch(r"[\w.-]+", entry):
        with contextlib.suppress(ToolError):
            return host_of(f"http://{entry}")
    raise ConfigurationError(
        f"fetch: allow_private holds {entry!r}; use a host name, an address or a network such as 10.1.0.0/16, "
        "with no scheme or port"
    )

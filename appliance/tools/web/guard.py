"""From a host to the addresses that may be connected to."""

import ipaddress
import socket
from collections.abc import Awaitable, Callable, Sequence

import trio

from appliance.domain.errors import ToolError
from appliance.tools.web.settings import FetchSettings

Address = ipaddress.IPv4Address | ipaddress.IPv6Address
# From a name to its addresses. Raises OSError.
Resolver = Callable[[str], Awaitable[Sequence[str]]]

_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ipaddress.ip_network("2000::/3")
# Some Python versions call these global. The single address is Azure's host agent.
_ALSO_PRIVATE = [
    ipaddress.ip_network(network) for network in ("192.0.0.0/24", "192.88.99.0/24", "168.63.129.16/32", "3fff::/20")
]


async def system_resolver(host: str) -> list[str]:
    return [str(found[4][0]) for found in await trio.socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]


async def checked_addresses(host: str, settings: FetchSettings, resolver: Resolver) -> list[str]:
    """Connect to these and never to the name, whose next answer may differ. Raises ToolError."""
    addresses = await _resolve(host, resolver)
    exceptions = settings.exceptions()
    networks = [entry for entry in exceptions if not isinstance(entry, str)]
    for address in addresses:
        destination = _destination(address)
        excepted = host in exceptions or any(address in network or destination in network for network in networks)
        if not (excepted or _is_public(destination)):
            raise ToolError(
                f"Not fetched: {host} is at a private or reserved address. "
                "The operator can allow it with the fetch setting allow_private."
            )
    return list(dict.fromkeys(map(str, addresses)))


async def _resolve(host: str, resolver: Resolver) -> list[Address]:
    try:
        return [ipaddress.ip_address(host)]
    except ValueError:
        pass
    try:
        found = await resolver(host)
    except OSError as error:
        raise ToolError(f"The name {host} cannot be resolved: {error.strerror or error}") from None
    if not found:
        raise ToolError(f"The name {host} has no address.")
    return [ipaddress.ip_address(address) for address in found]


def _destination(address: Address) -> Address:
    """Where packets end up: some IPv6 addresses only wrap an IPv4 one."""
    if isinstance(address, ipaddress.IPv4Address):
        return address
    if address in _NAT64:
        return ipaddress.IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour or address


def _is_public(address: Address) -> bool:
    if address.version == 6 and address not in _GLOBAL_UNICAST:
        return False
    return address.is_global and not address.is_multicast and not any(address in net for net in _ALSO_PRIVATE)

"""The listening socket. It is ours rather than Hypercorn's, for its options and to fail before anything starts."""

import errno
import socket

from appliance.domain.errors import ConfigurationError
from appliance.server.settings import ServerSettings, ip_address

_BACKLOG = 2048
# Hypercorn's writes cannot be cancelled, so only the kernel can drop a client that has stopped reading.
_STALLED_CLIENT_MS = 10_000


def open_listener(settings: ServerSettings) -> socket.socket:
    host = settings.host.strip("[]")
    family = socket.AF_INET6 if ip_address(host) and ":" in host else socket.AF_INET
    try:
        address = socket.getaddrinfo(host, settings.port, family, socket.SOCK_STREAM)[0][4]
        listener = socket.create_server(address, family=family, backlog=_BACKLOG, dualstack_ipv6=host == "::")
    except (OSError, ValueError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise ConfigurationError(
                f"port {settings.port} on {host} is already in use. Stop what is using it,"
                " or choose another with --port (0 takes any free one)."
            ) from None
        cause = getattr(error, "strerror", error)
        raise ConfigurationError(f"cannot listen on {host}, port {settings.port} (--host, --port): {cause}") from None
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _STALLED_CLIENT_MS)
    return listener


def url_of(listener: socket.socket, scheme: str = "http") -> str:
    """Where a client on this machine reaches the listener."""
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"

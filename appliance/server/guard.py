"""Who is let in: the Host and Origin that a request names, and the token that it carries."""

import hmac
import socket
from urllib.parse import urlsplit

from quart.wrappers import BaseRequestWebsocket as Incoming

from appliance.domain.errors import Forbidden
from appliance.domain.requests import OPERATOR, Identity
from appliance.server.protocol import TOKEN_HEADER, Unauthorized
from appliance.server.settings import ServerSettings, ip_address, is_loopback


class Guard:
    def __init__(self, settings: ServerSettings, token: str) -> None:
        self._token = token.encode()
        self._exposed = settings.exposed
        self._hardened = settings.is_hardened
        own_names = [settings.host, socket.gethostname()] if settings.exposed else []
        self._hosts = {_host_name(host) for host in (*own_names, *settings.allowed_hosts)}
        self._origins = {origin.lower().rstrip("/") for origin in settings.allowed_origins}

    def check_site(self, request: Incoming) -> None:
        """Refuse what another site's page could send, directly or by rebinding its name to our address."""
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        if host and not self._is_ours(_host_name(host)):
            raise Forbidden(
                f"the Host {host[:200]!r} is not a name of this server."
                " To allow it, add it to server.allowed_hosts or LINGXI_ALLOWED_HOSTS."
            )
        if origin is not None and origin.partition("://")[2] != host and not self.listed_origin(request):
            raise Forbidden(
                f"the Origin {origin[:200]!r} is another site."
                " To allow it, add it to server.allowed_origins or LINGXI_ALLOWED_ORIGINS."
            )

    def listed_origin(self, request: Incoming) -> str | None:
        origin = request.headers.get("origin")
        return origin if origin and origin.lower() in self._origins else None

    def identify(self, request: Incoming) -> Identity:
        scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
        token = request.headers.get(TOKEN_HEADER) or (credentials.strip() if scheme.lower() == "bearer" else "")
        if "token" in request.args:
            if self._hardened:
                raise Unauthorized(f"hardened mode refuses `?token=`: send the token in the {TOKEN_HEADER} header")
            token = token or request.args["token"]
        if not hmac.compare_digest(token.encode(errors="replace"), self._token):
            raise Unauthorized(
                f"the token is {'wrong' if token else 'missing'}. Send the server's LINGXI_TOKEN, or else the contents"
                f" of the file `token` in its data folder, as {TOKEN_HEADER} or `Authorization: Bearer`."
            )
        return OPERATOR

    def _is_ours(self, name: str) -> bool:
        # Only a name can be rebound, and a server on every interface does not know all its addresses.
        by_address = self._exposed and ip_address(name) is not None
        return by_address or name in self._hosts or "*" in self._hosts or is_loopback(name)


def _host_name(host: str) -> str:
    try:
        return (urlsplit(host if "//" in host else f"//{host}").hostname or host).rstrip(".")
    except ValueError:
        return host

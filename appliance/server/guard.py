"""Who is let in: the Host and Origin that a request names, and the token that it carries."""

import hmac
import socket
from typing import Protocol
from urllib.parse import urlsplit

import attrs
from quart.wrappers import BaseRequestWebsocket as Incoming
from werkzeug.datastructures import Headers

from appliance.control import tokens
from appliance.control.protocol import PRINCIPAL_HEADER, TENANT_HEADER, TOKEN_HEADER, Unauthorized
from appliance.domain.errors import Forbidden, InvalidRequest
from appliance.domain.requests import OPERATOR, Identity
from appliance.server.settings import ServerSettings, ip_address, is_loopback
from appliance.storage.store import Store


class HasHeaders(Protocol):
    @property
    def headers(self) -> Headers | dict[str, str]: ...


@attrs.frozen
class Grant:
    identity: Identity
    # Of a token that can be revoked.
    token_id: str | None


class Guard:
    def __init__(self, settings: ServerSettings, token: str, store: Store) -> None:
        self._store = store
        self._token = token.encode()
        self._exposed = settings.exposed
        self._hardened = settings.is_hardened
        own_names = [settings.host, socket.gethostname()] if settings.exposed else []
        self._hosts = {_host_name(host) for host in (*own_names, *settings.allowed_hosts)}
        self._origins = {origin.lower().rstrip("/") for origin in settings.allowed_origins}

    def check_site(self, request: HasHeaders) -> None:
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

    def listed_origin(self, request: HasHeaders) -> str | None:
        origin = request.headers.get("origin")
        return origin if origin and origin.lower() in self._origins else None

    async def identify(self, request: Incoming) -> Grant:
        scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
        token = request.headers.get(TOKEN_HEADER) or (credentials.strip() if scheme.lower() == "bearer" else "")
        if "token" in request.args:
            if self._hardened:
                raise Unauthorized(f"hardened mode refuses `?token=`: send the token in the {TOKEN_HEADER} header")
            token = token or request.args["token"]
        tenant, principal = _named(request, TENANT_HEADER), _named(request, PRINCIPAL_HEADER)
        if hmac.compare_digest(token.encode(errors="replace"), self._token):
            if tenant is None and principal is None:
                return Grant(OPERATOR, None)
            return Grant(_acting_for(tenant or OPERATOR.tenant_id, principal), None)
        if (issued := await tokens.find(self._store, token)) is None:
            raise Unauthorized(
                f"the token is {'wrong, revoked or expired' if token else 'missing'}. Send an issued one,"
                " or the server's own (LINGXI_TOKEN, or else the file `token` in its data folder),"
                f" as {TOKEN_HEADER} or `Authorization: Bearer`."
            )
        for what, own, named in (("tenant", issued.tenant_id, tenant), ("principal", issued.principal_id, principal)):
            if own and named and own != named:
                raise Forbidden(f"this token cannot act for another {what}")
        return Grant(_acting_for(issued.tenant_id or tenant, issued.principal_id or principal), issued.id)

    def _is_ours(self, name: str) -> bool:
        # Only a name can be rebound, and a server on every interface does not know all its addresses.
        by_address = self._exposed and ip_address(name) is not None
        return by_address or name in self._hosts or "*" in self._hosts or is_loopback(name)


def _named(request: Incoming, header: str) -> str | None:
    """An empty or doubled header is refused: a backend's slip must not make it act as someone else."""
    values = request.headers.getlist(header)
    try:
        if len(values) <= 1 and all(values):
            return values[0].encode("latin-1").decode() if values else None
    except UnicodeError:
        pass
    raise InvalidRequest(f"{header} must be given once, as a name in UTF-8")


def _acting_for(tenant: str | None, principal: str | None) -> Identity:
    if tenant is None or principal is None:
        raise InvalidRequest(f"name whom this request acts for in {PRINCIPAL_HEADER if tenant else TENANT_HEADER}")
    return tokens.principal(tenant, principal)


def _host_name(host: str) -> str:
    try:
        return (urlsplit(host if "//" in host else f"//{host}").hostname or host).rstrip(".")
    except ValueError:
        return host

"""What the server and its clients agree on, beside the table of operations."""

from collections.abc import Iterator
from typing import ClassVar

import attrs

from appliance.domain.errors import (
    ApplianceError,
    Conflict,
    Forbidden,
    InvalidRequest,
    NotFound,
    TooLarge,
    Unavailable,
)
from appliance.domain.requests import MAX_ATTACHED_BYTES

API = "/api/v1"
EVENTS = f"{API}/events"
ABOUT = f"{API}/appliance"
ACP = f"{API}/acp"
OPENAPI = f"{API}/openapi.json"
ARTIFACTS = f"{API}/artifacts"
TOKEN_HEADER = "x-lingxiao-token"
TENANT_HEADER = "x-lingxiao-tenant"
PRINCIPAL_HEADER = "x-lingxiao-principal"
CONNECTION_HEADER = "acp-connection-id"
SESSION_TOKEN_HEADER = "acp-session-token"
MAX_BODY_BYTES = 8 * 1024 * 1024
# With room for attachments, in base64.
MAX_REQUEST_BYTES = MAX_BODY_BYTES + MAX_ATTACHED_BYTES * 3 // 2
# Well inside the 60 s for which proxies let a connection be silent.
KEEP_ALIVE_SECONDS = 10.0


class Unauthorized(ApplianceError):
    code: ClassVar[str] = "unauthorized"


STATUSES: dict[type[ApplianceError], int] = {
    InvalidRequest: 400,
    Unauthorized: 401,
    Forbidden: 403,
    NotFound: 404,
    Conflict: 409,
    TooLarge: 413,
    Unavailable: 503,
}


def status_of(error: ApplianceError) -> int:
    return next((STATUSES[kind] for kind in type(error).__mro__ if kind in STATUSES), 500)


def error_for(code: str, message: str) -> ApplianceError:
    """The class that the server raised."""
    return next((kind for kind in _descendants(ApplianceError) if kind.code == code), ApplianceError)(message)


def _descendants(kind: type[ApplianceError]) -> Iterator[type[ApplianceError]]:
    for child in kind.__subclasses__():
        yield child
        yield from _descendants(child)


@attrs.frozen
class About:
    """What one serving process executes runs with."""

    version: str
    workers: int
    model: str | None
    # The files and modules that its tools came from.
    tools: tuple[str, ...]
    config: str | None

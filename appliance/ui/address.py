"""Where an appliance is and who calls it, and what its refusals mean."""

import contextlib
import ipaddress
import re
from collections.abc import Callable
from urllib.parse import urlsplit

import attrs
import msgspec

from appliance.control.protocol import API, PRINCIPAL_HEADER, TENANT_HEADER, TOKEN_HEADER, error_for
from appliance.domain.errors import ApplianceError, ConfigurationError, Unavailable


def base_url(text: str) -> str | None:
    """None if it cannot be an appliance's."""
    url = (text if "://" in text else f"http://{text}").rstrip("/").removesuffix(API)
    with contextlib.suppress(ValueError):
        parts = urlsplit(url)
        plain = url.isascii() and url.isprintable() and not (set(url) & set(" ?#") or "@" in parts.netloc)
        if plain and parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url
    return None


def _checked_url(text: str) -> str:
    if url := base_url(text):
        return url
    # Not quoted, since it may hold a token.
    raise ConfigurationError("the appliance's URL must be like http://HOST:PORT, with the token given apart")


@attrs.frozen
class Address:
    url: str = attrs.field(converter=_checked_url)
    token: str = attrs.field(repr=False)
    # Whom a service token acts for.
    principal: str | None = None
    tenant: str | None = None

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.token, str) or not re.fullmatch(r"[!-~]+", self.token):
            raise ConfigurationError("a token is printable ASCII without spaces")
        if not all(name and name.isprintable() for name in (self.principal, self.tenant) if name is not None):
            raise ConfigurationError("a principal or tenant is text without control characters")

    @property
    def headers(self) -> list[tuple[bytes, bytes]]:
        named = {TOKEN_HEADER: self.token, PRINCIPAL_HEADER: self.principal, TENANT_HEADER: self.tenant}
        return [(name.encode(), value.encode()) for name, value in named.items() if value]

    @property
    def is_loopback(self) -> bool:
        host = urlsplit(self.url).hostname or ""
        try:
            return ipaddress.ip_address(host).is_loopback
        except ValueError:
            return host == "localhost"

    def refusal(self, status: int, body: bytes) -> ApplianceError:
        with contextlib.suppress(msgspec.DecodeError, KeyError, TypeError):
            error = msgspec.json.decode(body)["error"]
            prefix = f"the appliance at {self.url} refused the token: " if status == 401 else ""
            return error_for(error["code"], prefix + error["message"])
        if status in (502, 503, 504):
            return Unavailable(f"the proxy at {self.url} answered {status}")
        return self.impostor(f"HTTP {status}")

    def impostor(self, evidence: str) -> ConfigurationError:
        return ConfigurationError(f"{self.url} did not answer as an appliance ({evidence})")

    def unreachable(self, error: BaseException) -> Unavailable:
        cause = _root_cause(error)
        return Unavailable(f"no appliance answers at {self.url}: {str(cause) or type(cause).__name__}")


# Where the appliance is now, if that is known. One that restarts may have another port.
Locate = Callable[[], Address | None]


def _root_cause(error: BaseException) -> BaseException:
    """The deepest that says something. Libraries wrap a refused certificate in errors with no text."""
    inner = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__
    if inner is None and error.args and isinstance(error.args[0], BaseException):
        inner = error.args[0]
    cause = _root_cause(inner) if inner else error
    return cause if isinstance(cause, OSError) and str(cause) else error

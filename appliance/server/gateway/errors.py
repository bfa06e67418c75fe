"""Failures in the client's own format."""

import contextlib
import math

from werkzeug.exceptions import RequestTimeout

from appliance.control.protocol import status_of
from appliance.domain.codec import from_json, to_json
from appliance.domain.keys import OverLimit
from appliance.domain.logs import log
from appliance.domain.usage import Tokens
from appliance.models.failures import ProviderError, explain, publishable, read_body, remedy_for, without_secrets
from appliance.models.loose import Json, as_object, as_text
from appliance.models.model import Failure, ModelError
from appliance.models.settings import ModelSettings
from appliance.server.gateway.routes import MESSAGES, RESPONSES, Route
from appliance.server.responses import reportable

_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    408: "timeout_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}
_MAX_MESSAGE_LENGTH = 2000


class Refusal(Exception):
    def __init__(
        self, status: int, code: str | None, message: str, *, retry_after: float | None = None, final: bool = False
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.retry_after = retry_after
        # Sending it again soon will not help, whatever the status suggests.
        self.final = final
        # The provider's own body, if the client speaks its format.
        self.original: Json | None = None

    @property
    def blames_request(self) -> bool:
        return self.status in (400, 413, 422)

    def headers(self) -> dict[str, str]:
        headers = {"www-authenticate": "Bearer"} if self.status == 401 else {}
        if self.retry_after is not None:
            headers["retry-after"] = str(math.ceil(self.retry_after))
        # Both vendors' SDKs obey this.
        return headers | {"x-should-retry": "false"} if self.final else headers

    def body(self, vendor: str) -> Json:
        kind = _TYPES.get(self.status, "invalid_request_error" if self.status < 500 else "api_error")
        error = {"type": kind, "message": str(self)[:_MAX_MESSAGE_LENGTH]}
        if vendor == "anthropic":
            return self.original or {"type": "error", "error": error}
        return self.original or {"error": error | {"param": None, "code": self.code}}

    def event(self, route: Route) -> bytes:
        body = self.body(route.vendor)
        if route is RESPONSES:
            # The format has the fields at the top, and OpenAI's SDK raises only for those under `error`.
            body = {"sequence_number": 0} | body["error"] | body | {"type": "error"}
        return event(body, named=route in (MESSAGES, RESPONSES))


def event(data: Json, *, named: bool) -> bytes:
    line = f"data: {to_json(data)}\n\n"
    return (f"event: {data['type']}\n{line}" if named else line).encode()


def refusal_for(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, RequestTimeout):
        return Refusal(408, "request_timeout", error.description or "")
    if isinstance(error, RecursionError):
        return Refusal(400, "invalid_request", "The body is nested too deeply.")
    known = reportable(error)
    status = status_of(known)
    return Refusal(status, known.code, str(known), retry_after=1 if status == 503 else None)


def over_limit(verdict: OverLimit) -> Refusal:
    code = "insufficient_quota" if verdict.exhausted else "rate_limit_exceeded"
    final = verdict.exhausted or verdict.retry_after is None
    return Refusal(429, code, verdict.message, retry_after=verdict.retry_after, final=final)


def provider_failure(error: ModelError | ProviderError, settings: ModelSettings, vendor: str) -> Refusal:
    """What is wrong with the request or passes is the client's to hear. The rest is the operator's, and is 502."""
    if isinstance(error, ModelError):
        log.warning("a gateway call failed", cause=publishable(str(error), settings))
        # After the semicolon comes a remedy for the operator.
        said = without_secrets(str(error).partition("; ")[0], settings)
        return Refusal(502, "provider_error", f"The provider of {settings.name} failed: {said}.")
    text, judged = error.text, explain(error, settings, Tokens())
    # Written afresh, as a secret is not found behind the provider's choice of escapes.
    with contextlib.suppress(ValueError):
        text = to_json(from_json(text))
    text = without_secrets(text, settings)
    said, implied = read_body(text)
    status = error.status or (implied if 400 <= implied < 600 else 500)
    if status in (401, 402, 403) or status < 400 or "API_KEY_INVALID" in text:
        # Providers quote part of the key, and a 401 would say that the client's own is bad.
        # They may quote the prompt too, so their words stay out of the log.
        cause = f"HTTP {status}: {remedy_for(status, text, settings)}"
        log.warning("a provider refused the gateway", cause=publishable(cause, settings))
        refused = f"The provider of {settings.name} refused the appliance (HTTP {status}). The server's log says why."
        return Refusal(502, "provider_error", refused, final=True)
    if settings.vendor != vendor and status == 529:
        status = 503
    code = "context_length_exceeded" if judged.failure is Failure.OVERFLOW else None
    refusal = Refusal(status, code, said, retry_after=judged.retry_after)
    with contextlib.suppress(ValueError):
        body = as_object(from_json(text))
        well_shaped = as_text(as_object(body.get("error")).get("message"))
        if settings.vendor == vendor and well_shaped and (vendor == "openai" or body.get("type") == "error"):
            refusal.original = body
    return refusal

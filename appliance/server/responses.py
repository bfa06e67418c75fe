"""JSON replies, and every failure in the one error shape."""

from typing import ClassVar

from quart import has_request_context, request
from quart_trio.wrappers import TrioResponse
from werkzeug.exceptions import HTTPException, MethodNotAllowed

from appliance.control.protocol import status_of
from appliance.domain.codec import to_json
from appliance.domain.errors import ApplianceError
from appliance.domain.logs import log

_HEADERS_BY_STATUS = {401: {"www-authenticate": "Bearer"}, 503: {"retry-after": "1"}}


class _Crash(ApplianceError):
    code: ClassVar[str] = "internal_error"


def reportable(error: Exception) -> ApplianceError:
    """What a client is told. The text of an unexpected error could hold anything, so only the log gets it."""
    if isinstance(error, ApplianceError):
        return error
    log.error("a request crashed", exc_info=error)
    return _Crash("the server failed; its log says why")


def json_response(value: object, status: int = 200) -> TrioResponse:
    return TrioResponse(to_json(value), status, _HEADERS_BY_STATUS.get(status), content_type="application/json")


async def error_response(error: Exception) -> TrioResponse:
    if not isinstance(error, HTTPException):
        known = reportable(error)
        return _error(status_of(known), known.code, str(known))
    route = f"{request.method} {request.path[:200]}" if has_request_context() else "for a WebSocket here"
    if isinstance(error, MethodNotAllowed):
        methods = ", ".join(sorted(error.valid_methods or ()))
        response = _error(405, "method_not_allowed", f"there is no route {route}; this path takes {methods}")
        response.headers["allow"] = methods
        return response
    message = f"there is no route {route}" if error.code == 404 else error.description or error.name
    return _error(error.code or 500, error.name.lower().replace(" ", "_"), message)


def _error(status: int, code: str, message: str) -> TrioResponse:
    return json_response({"error": {"code": code, "message": message}}, status)

"""JSON-RPC 2.0: requests, notifications, batches and errors."""

from collections.abc import Awaitable, Callable
from typing import Any

import trio

from appliance.control.protocol import Unauthorized
from appliance.domain.codec import from_json, to_json
from appliance.domain.errors import Conflict, Forbidden, InvalidRequest, NotFound, Unavailable
from appliance.server.responses import reportable

Call = Callable[[str, dict[str, Any]], Awaitable[object]]

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INTERNAL_ERROR = -32603
MAX_BATCH = 100
# The Agent Client Protocol fixes -32000 and -32002.
_CODES = {
    InvalidRequest: -32602,
    Unauthorized: -32000,
    NotFound: -32002,
    Forbidden: -32003,
    Conflict: -32009,
    Unavailable: -32010,
}


class RpcError(Exception):
    def __init__(self, number: int, code: str, message: str, **data: object) -> None:
        self.error = {"code": number, "message": message, "data": {"code": code, **data}}


def decode(text: str | bytes) -> Any:
    """A message, or the error that `answer` reports for it."""
    try:
        return from_json(text)
    except ValueError as error:
        return RpcError(PARSE_ERROR, InvalidRequest.code, f"the message is not JSON: {error}")


async def answer(message: Any, call: Call) -> str | None:
    """The response, unless there were only notifications. A batch's calls run side by side."""
    if not isinstance(message, list):
        return await _answer_one(message, call)
    if not 0 < len(message) <= MAX_BATCH:
        return _failure(None, _malformed(f"a batch holds 1 to {MAX_BATCH} requests"))
    responses: list[str | None] = [None] * len(message)

    async def fill(index: int) -> None:
        responses[index] = await _answer_one(message[index], call)

    async with trio.open_nursery() as nursery:
        for index in range(len(message)):
            nursery.start_soon(fill, index)
    return f"[{','.join(filter(None, responses))}]" if any(responses) else None


async def _answer_one(message: Any, call: Call) -> str | None:
    if isinstance(message, RpcError):
        return _failure(None, message)
    if not isinstance(message, dict):
        return _failure(None, _malformed("a request is a JSON object"))
    id, method, params = message.get("id"), message.get("method"), message.get("params")
    if isinstance(id, bool | list | dict):
        return _failure(None, _malformed("`id` must be a string or a number"))
    if message.get("jsonrpc") != "2.0" or not isinstance(method, str) or not isinstance(params, dict | list | None):
        return _failure(id, _malformed('a request has `"jsonrpc": "2.0"`, a `method`, and perhaps `params`'))
    try:
        if isinstance(params, list) and params:
            raise InvalidRequest("`params` are given by name, in an object")
        response = to_json({"jsonrpc": "2.0", "id": id, "result": await call(method, dict(params or {}))})
    except Exception as error:
        response = _failure(id, error)
    return response if "id" in message else None


def _malformed(message: str) -> RpcError:
    return RpcError(INVALID_REQUEST, InvalidRequest.code, message)


def _failure(id: object, error: Exception) -> str:
    if not isinstance(error, RpcError):
        known = reportable(error)
        number = next((number for kind, number in _CODES.items() if isinstance(known, kind)), INTERNAL_ERROR)
        error = RpcError(number, known.code, str(known))
    return to_json({"jsonrpc": "2.0", "id": id, "error": error.error})

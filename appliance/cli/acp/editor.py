"""The editor at the other end of stdio: JSON-RPC 2.0, one message a line."""

import itertools
import os
import sys
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import trio

from appliance.domain.codec import from_json, to_json
from appliance.domain.errors import ApplianceError
from appliance.domain.logs import log
from appliance.ui.reducer import Record

Handler = Callable[[Record], Awaitable[Record]]

_NOT_JSON, _NOT_A_REQUEST, _NO_SUCH_METHOD, _FAILED = -32700, -32600, -32601, -32603
_CODES = {"invalid_request": -32602, "too_large": -32602, "not_found": -32002}
# A script that pipes its requests in closes stdin before they are answered.
_LAST_REPLIES_SECONDS = 3.0


class Editor:
    def __init__(self) -> None:
        self._ids = itertools.count(1)
        self._pending: dict[int, trio.MemorySendChannel[Record]] = {}

    async def serve(self, handlers: Mapping[str, Handler]) -> None:
        """Until the editor closes stdin."""
        # Not sys.stdin, whose lock an abandoned thread would hold while Python exits.
        stdin = os.fdopen(os.dup(0), "rb")
        async with trio.open_nursery() as nursery:
            while line := await trio.to_thread.run_sync(stdin.readline, abandon_on_cancel=True):
                if line.strip():
                    await nursery.start(self._take, line, handlers)
            nursery.cancel_scope.relative_deadline = _LAST_REPLIES_SECONDS

    def notify(self, method: str, params: Record) -> None:
        self._send(method=method, params=params)

    async def request(self, method: str, params: Record) -> Any:
        id = next(self._ids)
        self._pending[id], replies = trio.open_memory_channel[Record](1)
        self._send(id=id, method=method, params=params)
        try:
            reply = await replies.receive()
        except trio.Cancelled:
            self.notify("$/cancel_request", {"requestId": id})
            raise
        finally:
            self._pending.pop(id, None)
        if "error" in reply:
            raise ApplianceError(f"the editor could not carry out {method}: {to_json(reply['error'])}")
        return reply.get("result")

    async def _take(self, line: bytes, handlers: Mapping[str, Handler], task_status: trio.TaskStatus[None]) -> None:
        # A handler gets as far as its first wait before the next line is read, so a cancel never overtakes a prompt.
        task_status.started()
        try:
            message = from_json(line)
        except ValueError as error:
            return self._send(id=None, error={"code": _NOT_JSON, "message": f"the line is not JSON: {error}"})
        match message:
            case {"method": str(method)}:
                outcome = await _outcome(handlers, method, message.get("params") or {})
                if "id" in message:
                    self._send(id=message["id"], **outcome)
                elif "error" in outcome and method in handlers:
                    log.warning("a notification failed", method=method, cause=outcome["error"]["message"])
            case {"id": int(id), "result": _} | {"id": int(id), "error": _}:
                if replies := self._pending.pop(id, None):
                    replies.send_nowait(message)
            case {"id": None, "error": _}:
                pass
            case _:
                self._send(id=None, error={"code": _NOT_A_REQUEST, "message": "expected one JSON-RPC 2.0 request"})
        return None

    def _send(self, **message: object) -> None:
        # It blocks, so an editor that stops reading holds this process up rather than filling its memory.
        sys.stdout.buffer.write(to_json({"jsonrpc": "2.0"} | message).encode() + b"\n")
        sys.stdout.buffer.flush()


async def _outcome(handlers: Mapping[str, Handler], method: str, params: object) -> Record:
    if method not in handlers:
        return {"error": {"code": _NO_SUCH_METHOD, "message": f"there is no method {method[:100]}"}}
    if not isinstance(params, dict):
        return {"error": {"code": _CODES["invalid_request"], "message": "params must be an object"}}
    try:
        return {"result": await handlers[method](params)}
    except ApplianceError as error:
        return {"error": {"code": _CODES.get(error.code, _FAILED), "message": str(error)}}
    except BrokenPipeError:
        raise
    except Exception:
        log.exception("a request crashed", method=method)
        return {"error": {"code": _FAILED, "message": "the relay failed; its stderr says why"}}

"""A model provider on a loopback port, run by threads: for sync tests, Trio tests and subprocesses.

with FakeProvider(openai_stream(calls=[("add", {"a": 1})]), openai_stream("Done.")) as provider:
    model = connect(provider.settings())  # or give provider.environment() to a subprocess
"""

import contextlib
import json
import socket
import socketserver
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from http.server import BaseHTTPRequestHandler
from typing import Any, Self

import attrs

from appliance.models.endpoint import Provider
from appliance.models.settings import ModelSettings

Json = dict[str, Any]
# A tool's name, and its arguments as an object or as raw text.
Call = tuple[str, Json | str]
# Text and bytes are sent, each as one HTTP chunk. A number is a pause in seconds. An event is waited for.
Step = str | bytes | float | threading.Event


@attrs.frozen
class Response:
    steps: Iterable[Step] = ()
    status: int = 200
    headers: Mapping[str, str] = attrs.Factory(dict)
    # Close the connection after the steps, without ending the body.
    cut: bool = False
    # Comes before the status line.
    delay: float | threading.Event = 0.0


@attrs.frozen
class Request:
    path: str
    headers: dict[str, str]
    body: Json


Answer = Response | Iterable[Step]
Script = Answer | Callable[[Json], Answer]


class FakeProvider:
    """Answers requests with its scripts in turn. The last one answers all further requests."""

    def __init__(self, *scripts: Script) -> None:
        self.requests: list[Request] = []
        self.connections = 0
        self._scripts = list(scripts)
        self._open: set[socket.socket] = set()
        self._changed = threading.Condition()
        self._closing = threading.Event()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self._thread = threading.Thread(target=self._server.serve_forever, args=(0.002,), daemon=True)
        self.url = f"http://127.0.0.1:{self._server.server_address[1]}"

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()
        with self._changed:
            for connection in self._open:
                with contextlib.suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)

    @property
    def bodies(self) -> list[Json]:
        return [request.body for request in self.requests]

    def script(self, *scripts: Script) -> None:
        """Replace the scripts that are left."""
        with self._changed:
            self._scripts = list(scripts)

    def settings(self, provider: Provider = "openai", **changes: Any) -> ModelSettings:
        return attrs.evolve(ModelSettings("fake", provider, self.url), **changes)

    def environment(self, provider: Provider = "openai") -> dict[str, str]:
        return {"LINGXI_MODEL": "fake", "LINGXI_MODEL_PROVIDER": provider, "LINGXI_MODEL_BASE_URL": self.url}

    def wait_for_requests(self, count: int, timeout: float = 30) -> None:
        self._wait_until(lambda: len(self.requests) >= count, timeout)

    def wait_for_disconnects(self, timeout: float = 30) -> None:
        self._wait_until(lambda: not self._open, timeout)

    def _wait_until(self, reached: Callable[[], bool], timeout: float) -> None:
        with self._changed:
            if not self._changed.wait_for(reached, timeout):
                raise TimeoutError(f"{len(self.requests)} requests, {len(self._open)} open connections")

    def _answer(self, request: Request) -> Response:
        with self._changed:
            self.requests.append(request)
            script = self._scripts.pop(0) if len(self._scripts) > 1 else self._scripts[0]
            self._changed.notify_all()
        answer = script(request.body) if callable(script) else script
        return answer if isinstance(answer, Response) else Response(answer)

    def _pause(self, pause: float | threading.Event) -> None:
        if isinstance(pause, threading.Event):
            while not pause.wait(1) and not self._closing.is_set():
                pass
        elif pause:
            self._closing.wait(pause)


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 2048
    provider: FakeProvider


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def handle(self) -> None:
        provider = self.server.provider
        with provider._changed:
            provider.connections += 1
            provider._open.add(self.connection)
        try:
            # Clients hang up on purpose.
            with contextlib.suppress(OSError):
                super().handle()
        finally:
            with provider._changed:
                provider._open.remove(self.connection)
                provider._changed.notify_all()

    def do_POST(self) -> None:
        provider = self.server.provider
        length = int(self.headers["content-length"])
        body = self.rfile.read(length)
        if len(body) < length:
            raise ConnectionResetError
        headers = {name.lower(): value for name, value in self.headers.items()}
        response = provider._answer(Request(self.path, headers, json.loads(body)))
        provider._pause(response.delay)
        self.send_response_only(response.status)
        usual = {"content-type": "text/event-stream", "transfer-encoding": "chunked"}
        for name, value in {**usual, **response.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        for step in response.steps:
            if not isinstance(step, str | bytes):
                provider._pause(step)
            elif data := step.encode() if isinstance(step, str) else step:
                self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        if response.cut:
            self.close_connection = True
        else:
            self.wfile.write(b"0\r\n\r\n")

    def log_message(self, format: str, *args: Any) -> None:
        pass


def json_response(body: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response([json.dumps(body)], status, {"content-type": "application/json", **(headers or {})})


def error_response(status: int, message: str = "Failed.", headers: Mapping[str, str] | None = None) -> Response:
    return json_response({"error": {"message": message}}, status, headers)


def sse(data: object, event: str | None = None) -> str:
    line = f"data: {data if isinstance(data, str) else json.dumps(data)}\n\n"
    return f"event: {event}\n{line}" if event else line


DONE = sse("[DONE]")
_CHUNK = {"id": "chat", "object": "chat.completion.chunk", "created": 0, "model": "fake"}


def openai_chunk(finish: str | None = None, **delta: Any) -> str:
    return sse(_CHUNK | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})


def openai_stream(
    text: str | Sequence[str] = (),
    calls: Sequence[Call] = (),
    *,
    truncated: bool = False,
    usage: tuple[int, int] | None = (10, 5),
) -> list[Step]:
    """A whole Chat Completions reply, one event a step. `usage` is input and output tokens."""
    steps: list[Step] = [openai_chunk(role="assistant", content="")]
    steps += [openai_chunk(content=piece) for piece in _pieces(text)]
    for index, (name, arguments) in enumerate(calls):
        header = {"index": index, "id": f"call_{index}", "type": "function", "function": {"name": name}}
        fragments = [{"index": index, "function": {"arguments": half}} for half in _halves(arguments)]
        steps += [openai_chunk(tool_calls=[fragment]) for fragment in (header, *fragments)]
    steps.append(openai_chunk("length" if truncated else "tool_calls" if calls else "stop"))
    if usage:
        steps.append(sse(_CHUNK | {"choices": [], "usage": {"prompt_tokens": usage[0], "completion_tokens": usage[1]}}))
    return [*steps, DONE]


def anthropic_event(type: str, **fields: Any) -> str:
    return sse({"type": type, **fields}, type)


def anthropic_block(index: int, start: Json, *deltas: Json) -> list[Step]:
    return [
        anthropic_event("content_block_start", index=index, content_block=start),
        *(anthropic_event("content_block_delta", index=index, delta=delta) for delta in deltas),
        anthropic_event("content_block_stop", index=index),
    ]


def anthropic_message(blocks: Iterable[Step], stop: str, usage: tuple[int, int] | None = (10, 5)) -> list[Step]:
    before, after = ({"input_tokens": usage[0], "output_tokens": 1}, {"output_tokens": usage[1]}) if usage else ({}, {})
    return [
        anthropic_event("message_start", message={"role": "assistant", "content": [], "usage": before}),
        *blocks,
        anthropic_event("message_delta", delta={"stop_reason": stop}, usage=after),
        anthropic_event("message_stop"),
    ]


def anthropic_stream(
    text: str | Sequence[str] = (),
    calls: Sequence[Call] = (),
    *,
    truncated: bool = False,
    usage: tuple[int, int] | None = (10, 5),
) -> list[Step]:
    """A whole Messages reply, from the same arguments as `openai_stream`."""
    deltas = [{"type": "text_delta", "text": piece} for piece in _pieces(text)]
    blocks = anthropic_block(0, {"type": "text", "text": ""}, *deltas) if text else []
    for index, (name, arguments) in enumerate(calls, start=bool(text)):
        start = {"type": "tool_use", "id": f"toolu_{index}", "name": name, "input": {}}
        deltas = [{"type": "input_json_delta", "partial_json": half} for half in _halves(arguments)]
        blocks += anthropic_block(index, start, *deltas)
    return anthropic_message(blocks, "max_tokens" if truncated else "tool_use" if calls else "end_turn", usage)


def responses_document(items: Sequence[Json], status: str = "completed", **more: Any) -> Json:
    details = {"input_tokens_details": {"cached_tokens": 4, "cache_write_tokens": 0}}
    usage = {"input_tokens": 10, "output_tokens": 5, "total_tokens": 15} | details
    return {"id": "resp_1", "object": "response", "status": status, "output": items, "usage": usage} | more


def responses_message(text: str, **more: Any) -> Json:
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": content} | more


def responses_stream(*items: Json, status: str = "completed", **more: Any) -> list[Step]:
    """A whole Responses reply. Its events are framed as Anthropic's are."""
    steps: list[Step] = [anthropic_event("response.created", response={"output": [], "error": None})]
    for index, item in enumerate(items):
        for half in _halves(item["content"][0].get("text", "")) if item["type"] == "message" else ():
            steps.append(anthropic_event("response.output_text.delta", output_index=index, delta=half))
        steps.append(anthropic_event("response.output_item.done", output_index=index, item=item))
    return [*steps, anthropic_event(f"response.{status}", response=responses_document(items, status, **more))]


STREAMS = {"openai": openai_stream, "anthropic": anthropic_stream}


def _pieces(text: str | Sequence[str]) -> Sequence[str]:
    return [text] if isinstance(text, str) else text


def _halves(arguments: Json | str) -> tuple[str, str]:
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return text[: len(text) // 2], text[len(text) // 2 :]

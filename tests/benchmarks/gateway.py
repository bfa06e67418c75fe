"""Streamed 20-chunk replies from an instant provider, through a gateway in a process of its own.

The clients and the provider share this process, and speak just enough HTTP to cost little.
"""

import asyncio
import contextlib
import json
import os
import re
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from tests.benchmarks.load import Load
from tests.support.sql import query

CLIENTS = 16
CHUNKS = 20
# By the request's size: its throughput and its latency.
FIGURES = {0: ("gateway calls/s", "gateway p50 ms"), 100_000: ("100 KB calls/s", "100 KB p50 ms")}

_START_SECONDS = 90
_WARM_UP = 0.5
_PROGRAM = [sys.executable, "-m", "appliance.cli"]
# Every limit is set, so that each is checked.
_LIMITS = ["--rpm=100000000", "--tpm=100000000000", "--budget=usd=1000000", "--period=monthly"]
_OFFLINE = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "BLOG_POSTS", "POLICY_TEMPLATES", "AUTOROUTER_PRESETS")


def measure(litellm: str | None, url: str, folder: Path, duration: float) -> dict[str, float]:
    figures, calls = {}, 0
    with socket.create_server(("127.0.0.1", 0)) as provider:
        base_url, port = f"http://127.0.0.1:{provider.getsockname()[1]}/v1", _free_port()
        opened = _litellm(litellm, base_url, port, folder) if litellm else _ours(url, base_url, port, folder)
        with opened as (path, key):
            for size, (rate, latency) in FIGURES.items():
                first = Load(1, clients=CLIENTS)
                alone = Load(1, seconds=_WARM_UP + duration / 2)
                together = Load(1, clients=CLIENTS, seconds=_WARM_UP + duration)
                asyncio.run(_drive(provider, port, _request(path, key, size), [first, alone, together]))
                figures[rate] = together.rate(_WARM_UP)
                figures[latency] = statistics.median(alone.durations(_WARM_UP)) * 1000
                calls += len(first.spans) + len(alone.spans) + len(together.spans)
    if not litellm:
        table = "lingxi_spend" if url.startswith("sqlite:") else "lingxi.spend"
        booked = [json.loads(doc) for (doc,) in query(url, f"select doc from {table}")]
        assert sum(usage["output_tokens"] for usage in booked) == calls * CHUNKS, "every call must be booked once"
    return figures


@contextlib.contextmanager
def _ours(url: str, base_url: str, port: int, folder: Path) -> Iterator[tuple[str, str]]:
    config = folder / "config.toml"
    config.write_text(f'[models.instant]\nname = "instant"\nbase_url = "{base_url}"\nprice = {{input = 1, output = 2}}')
    storage = [f"--config={config}", f"--data={folder / 'data'}", f"--database={url}"]
    quietly = {"check": True, "capture_output": True, "text": True, "env": _environment(folder)}
    subprocess.run([*_PROGRAM, "migrate", *storage], **quietly)
    key = subprocess.run([*_PROGRAM, "keys", "create", "bench", *_LIMITS, *storage], **quietly).stdout.strip()
    with _running([*_PROGRAM, "serve", f"--port={port}", "--no-browser", *storage], port, _environment(folder)):
        yield "/llm/openai/v1/chat/completions", key


@contextlib.contextmanager
def _litellm(program: str, base_url: str, port: int, folder: Path) -> Iterator[tuple[str, str]]:
    config, key = folder / "litellm.yaml", "sk-" + os.urandom(16).hex()
    model = {"model": "openai/instant", "api_base": base_url, "api_key": "none"}
    settings = {"model_list": [{"model_name": "instant", "litellm_params": model}]}
    config.write_text(json.dumps(settings | {"general_settings": {"master_key": key}}))
    variables = {f"LITELLM_LOCAL_{name}": "True" for name in _OFFLINE} | {"LITELLM_LOG": "ERROR"}
    command = [program, f"--config={config}", "--host=127.0.0.1", f"--port={port}"]
    with _running(command, port, _environment(folder) | variables):
        yield "/v1/chat/completions", key


def _environment(folder: Path) -> dict[str, str]:
    return {"PATH": os.environ["PATH"], "HOME": str(folder)}


@contextlib.contextmanager
def _running(command: list[str], port: int, environment: dict[str, str]) -> Iterator[None]:
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as process:
        try:
            deadline = time.monotonic() + _START_SECONDS
            while not _listens(port):
                assert process.poll() is None, f"{command[0]} ended"
                assert time.monotonic() < deadline, f"{command[0]} did not start"
                time.sleep(0.1)
            yield
        finally:
            process.terminate()


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return taken.getsockname()[1]


def _request(path: str, key: str, size: int) -> bytes:
    turn = [{"role": role, "content": "Some words.\n" * 74} for role in ("user", "assistant")]
    messages = [*turn * (size // 2000), {"role": "user", "content": "Hello."}]
    fields = {"model": "instant", "messages": messages, "stream": True, "stream_options": {"include_usage": True}}
    body = json.dumps(fields)
    headers = f"host: localhost\r\nauthorization: Bearer {key}\r\ncontent-type: application/json"
    return f"POST {path} HTTP/1.1\r\n{headers}\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode()


def _reply() -> bytes:
    chunk = {"id": "chat", "object": "chat.completion.chunk", "created": 1, "model": "instant"}
    deltas = [({"role": "assistant"}, None), *[({"content": "word "}, None)] * CHUNKS, ({}, "stop")]
    chunks = [chunk | {"choices": [{"index": 0, "delta": delta, "finish_reason": end}]} for delta, end in deltas]
    usage = {"prompt_tokens": 10, "completion_tokens": CHUNKS, "total_tokens": 10 + CHUNKS}
    data = [*map(json.dumps, [*chunks, chunk | {"choices": [], "usage": usage}]), "[DONE]"]
    events = [f"data: {each}\n\n" for each in data]
    head = "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
    return (head + "".join(f"{len(event):x}\r\n{event}\r\n" for event in [*events, ""])).encode()


async def _read_message(reader: asyncio.StreamReader) -> tuple[bytes, bytes]:
    head = await reader.readuntil(b"\r\n\r\n")
    if length := re.search(rb"(?i)content-length: (\d+)", head):
        return head, await reader.readexactly(int(length[1]))
    return head, await reader.readuntil(b"\r\n0\r\n\r\n")


async def _drive(provider: socket.socket, port: int, request: bytes, loads: list[Load]) -> None:
    reply = _reply()

    async def provide(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        hang_ups = asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError
        with contextlib.closing(writer), contextlib.suppress(*hang_ups):
            while True:
                await _read_message(reader)
                writer.write(reply)

    async def client(load: Load) -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for _ in load.jobs():
            writer.write(request)
            head, body = await _read_message(reader)
            assert body.count(b"word ") == CHUNKS, head + body
            if b"connection: close" in head.lower():
                writer.close()
                reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.close()

    with contextlib.closing(await asyncio.start_server(provide, sock=provider.dup())):
        for load in loads:
            load.begin()
            await asyncio.gather(*(client(load) for _ in range(load.clients)))

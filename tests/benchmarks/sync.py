"""How fast clients hear: `python -m tests.benchmarks.sync [sqlite|postgres]`.

The server has a process of its own. The many subscribers are bare sockets that only look for time stamps, since a
hundred real clients in one process would measure that process. The single ones are the clients of `appliance.ui`.
"""

import contextlib
import functools
import gc
import itertools
import json
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time

import trio

from appliance import OPERATOR, migrate, open_control_plane
from appliance.control.protocol import About
from appliance.domain.events import Event, Kind
from appliance.models.providers import connect
from appliance.models.settings import ModelSettings
from appliance.server.hosting import serve_http
from appliance.server.listener import open_listener, url_of
from appliance.server.settings import ServerSettings
from appliance.storage import states
from appliance.storage.writes import Point, Write
from appliance.ui import RUNTIME_STATE, AsyncClient, SessionView, open_live_client
from appliance.worker import open_worker
from tests.benchmarks.database import Databases
from tests.models.fake_provider import FakeProvider, openai_chunk, openai_stream

TOKEN = "benchmark"
TRANSPORTS = ("SSE", "WebSocket")
_STAMP = re.compile(rb"<(\d+)>")


def stamp():
    return f"<{time.monotonic_ns()}>"


def age_ms(stamped, now):
    return (now - int(stamped)) / 1e6


async def serve(database, provider_url):
    """The server's process. Each line on stdin orders some commits, and is answered with the load meanwhile."""
    settings, model = ServerSettings(port=0), connect(ModelSettings("fake", "openai", provider_url))
    with open_listener(settings) as listener, tempfile.TemporaryDirectory() as data:
        url = url_of(listener)
        async with (
            open_control_plane(database, data=data) as control,
            open_worker(control, model=model) as worker,
            trio.open_nursery() as nursery,
        ):
            await nursery.start(worker.serve)
            await nursery.start(serve_http, control, listener, settings, TOKEN, About("0", 1, "fake", (), None))
            # As `lingxi-appliance serve` does.
            sys.setswitchinterval(0.0002)
            gc.freeze()
            print(url, flush=True)
            while line := await trio.to_thread.run_sync(sys.stdin.readline):
                wall, cpu = time.monotonic(), time.process_time()
                await commit(control, **json.loads(line))
                print((time.process_time() - cpu) / (time.monotonic() - wall), flush=True)
            nursery.cancel_scope.cancel()


async def commit(control, run_id, commits, events, rate):
    """Messages of 200 characters, stamped inside their transaction, so that the commit itself is counted."""
    store = control.setup.store
    run, _ = await store.read(states.find_run, OPERATOR, run_id)

    def emit(tx):
        row = tx.run(run.key)
        for _ in range(events):
            turn = tx.session_of(row).seq
            message = {"run_id": run_id, "role": "assistant", "text": stamp().ljust(200, ".")}
            tx.emit(row, Event(Kind.MESSAGE_SENT, turn, {"messages": {f"{run_id}.{turn}": message}}))

    began = trio.current_time()
    for number in range(commits):
        await trio.sleep_until(began + number / rate)
        await store.write(Write(Point.UPKEEP, emit, run.key))


class Bench:
    def __init__(self, server, url, client, provider):
        self._server, self._url, self._client, self._provider = server, url, client, provider
        # The share of a core that the server used during the latest commits.
        self.load = 0.0
        self._ids = (f"s{number}" for number in itertools.count())

    async def session(self):
        self._provider.script(openai_stream("Ready."))
        id = next(self._ids)
        await self._client.create_run("Go.", id=id, session_id=id)
        await self._client.read_run(id, wait=60)
        return id

    async def commit(self, id, commits, events, rate=1e9):
        order = {"run_id": id, "commits": commits, "events": events, "rate": rate}
        print(json.dumps(order), file=self._server.stdin, flush=True)
        self.load = float(await trio.to_thread.run_sync(self._server.stdout.readline, abandon_on_cancel=True))

    async def subscribe(self, transport, id):
        stream = await trio.open_tcp_stream("127.0.0.1", int(self._url.rpartition(":")[2]))
        head = f"HTTP/1.1\r\nhost: localhost\r\nx-lingxiao-token: {TOKEN}\r\n"
        if transport == "SSE":
            await stream.send_all(f"GET /api/v1/events?session={id} {head}\r\n".encode())
        else:
            upgrade = "connection: upgrade\r\nupgrade: websocket\r\nsec-websocket-version: 13\r\n"
            await stream.send_all(f"GET /api/v1/acp {head}{upgrade}sec-websocket-key: {'A' * 22}==\r\n\r\n".encode())
            await _read_until(stream, b"\r\n\r\n")
            calls = {"initialize": {"_meta": {"lingxi": {"batches": True}}}, "session/subscribe": {"sessionId": id}}
            for (method, params), reply in zip(calls.items(), (b"result", b""), strict=True):
                text = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode()
                # A short text frame, with a mask of zeros.
                await stream.send_all(bytes([0x81, 0x80 | len(text), 0, 0, 0, 0]) + text)
                await _read_until(stream, reply)
        await _read_until(stream, b"session_runtime_state")
        return stream

    async def fan_out(self, transport, subscribers, commits, events, rate=1e9):
        """Each delivery's milliseconds, and the deliveries a second."""
        id, reads = await self.session(), []
        last = b'"seq":%d,' % ((await self._client.read_session(id))["seq"] + commits * events)

        async def listen(stream):
            tail = b""
            while last not in tail:
                data = await stream.receive_some(1 << 20)
                assert data, "a subscriber was dropped"
                tail = tail[-20:] + data
                reads.append((time.monotonic_ns(), data if events == 1 else b""))

        async with contextlib.AsyncExitStack() as stack:
            streams = [await stack.enter_async_context(await self.subscribe(transport, id)) for _ in range(subscribers)]
            began = time.monotonic()
            async with trio.open_nursery() as nursery:
                for stream in streams:
                    nursery.start_soon(listen, stream)
                await self.commit(id, commits, events, rate)
            deliveries = subscribers * commits * events / (time.monotonic() - began)
        return [age_ms(stamped, now) for now, data in reads for stamped in _STAMP.findall(data)], deliveries

    async def follow(self, transport, id, heard, task_status):
        """A real client, which tells `heard` of its view at every change."""
        if transport == "SSE":
            view = SessionView(id)
            async with AsyncClient(self._url, TOKEN) as client, contextlib.aclosing(client.follow(id)) as frames:
                view.apply(await anext(frames))
                task_status.started(view)
                async for frame in frames:
                    view.apply(frame)
                    heard(view)
        async with open_live_client(self._url, TOKEN) as client:
            task_status.started(await client.follow(id))
            client.subscribe(RUNTIME_STATE, lambda view, changes: heard(view))
            await trio.sleep_forever()

    async def first_chunks(self, transport, count):
        id, ages = await self.session(), {}

        def reply(body):
            yield from (openai_chunk(role="assistant"), 0.02)
            yield from (openai_chunk(content=stamp()), 0.03, *openai_stream(".")[1:])

        def heard(view):
            for run_id, draft in view.drafts.items():
                ages.setdefault(run_id, age_ms(_STAMP.match(draft.text.encode())[1], time.monotonic_ns()))

        self._provider.script(reply)
        async with trio.open_nursery() as nursery:
            await nursery.start(self.follow, transport, id, heard)
            for _ in range(count):
                await self._client.read_run((await self._client.create_run("Go.", session_id=id)).id, wait=60)
            nursery.cancel_scope.cancel()
        return list(ages.values())

    async def opening_ms(self, transport, id):
        """From no connection to a view that holds the snapshot."""
        async with trio.open_nursery() as nursery:
            began = time.monotonic()
            view = await nursery.start(self.follow, transport, id, lambda view: None)
            took = time.monotonic() - began
            nursery.cancel_scope.cancel()
        assert view.seq >= 100_000
        return 1000 * took


async def _read_until(stream, wanted):
    seen = b""
    while wanted not in seen:
        data = await stream.receive_some()
        assert data, seen
        seen += data


async def measure(server, url, provider):
    def report(what, transport, figure, target):
        print(f"{what:<52}{transport:<11}{figure:<34}{target}", flush=True)

    def spread(ages):
        return f"p50 {statistics.median(ages):.1f} ms, p99 {statistics.quantiles(ages, n=100)[98]:.1f} ms"

    async with AsyncClient(url, TOKEN) as client:
        bench = Bench(server, url, client, provider)
        await bench.commit(long := await bench.session(), 100, 1000)
        gc.freeze()
        report("", "", "measured", "target")
        for transport in TRANSPORTS:
            row = functools.partial(report, transport=transport)
            ages, _ = await bench.fan_out(transport, 100, 600, 1, rate=200)
            row("commit to client, 100 subscribers, 200 events/s", figure=spread(ages), target="p99 20 ms")
            row("  the server's load meanwhile", figure=f"{bench.load:.0%} of a core", target="")
            _, deliveries = await bench.fan_out(transport, 100, 100, 100)
            row("a burst of 10,000 events to 100 subscribers", figure=f"{deliveries:,.0f}/s", target="500,000/s")
            ages, _ = await bench.fan_out(transport, 1000, 10, 1, rate=5)
            row("1,000 subscribers, 5 events/s", figure=spread(ages), target="all held")
            ages = await bench.first_chunks(transport, 40)
            row("a provider's first chunk to a client", figure=spread(ages), target="p50 5 ms")
            ages = [await bench.opening_ms(transport, long) for _ in range(20)]
            row("opening a session of 100,000 events", figure=spread(ages), target="50 ms")


def main(kind="sqlite"):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(4096, most), most))
    with Databases() as databases, databases.fresh(kind) as database, FakeProvider() as provider:
        migrate(database)
        command = [sys.executable, "-m", __spec__.name, "--serve", database, provider.url]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
            trio.run(measure, server, server.stdout.readline().strip(), provider)


if __name__ == "__main__":
    trio.run(serve, *sys.argv[2:]) if sys.argv[1:2] == ["--serve"] else main(*sys.argv[1:])

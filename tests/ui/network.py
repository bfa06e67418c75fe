"""A loopback proxy that behaves like a bad network."""

import contextlib
import functools
from collections.abc import AsyncIterator

import trio


class Network:
    def __init__(self, upstream_url: str) -> None:
        self.upstream_url = upstream_url
        self.url = ""
        # The next reply that holds these bytes is cut off just before them.
        self.cut_before: bytes | None = None
        self.cuts = 0
        # Seconds before each read of a reply, which is then small.
        self.slowness = 0.0
        self._connections: set[trio.CancelScope] = set()
        self._frozen: set[trio.CancelScope] = set()

    def cut(self) -> None:
        for connection in self._connections:
            connection.cancel()

    def freeze(self) -> None:
        """The connections that are open stay open, and bring nothing more."""
        self._frozen |= self._connections

    async def relay(self, client: trio.SocketStream) -> None:
        port = int(self.upstream_url.rpartition(":")[2])
        with contextlib.suppress(OSError):
            async with await trio.open_tcp_stream("127.0.0.1", port) as server, trio.open_nursery() as nursery:
                self._connections.add(nursery.cancel_scope)
                nursery.start_soon(self._pump, client, server, nursery.cancel_scope, False)
                nursery.start_soon(self._pump, server, client, nursery.cancel_scope, True)

    async def _pump(self, source, target, connection: trio.CancelScope, is_reply: bool) -> None:
        with contextlib.suppress(trio.BrokenResourceError):
            while data := await source.receive_some(700 if is_reply and self.slowness else 65536):
                if connection in self._frozen:
                    await trio.sleep_forever()
                if is_reply and self.cut_before and self.cut_before in data:
                    head, self.cut_before = data.partition(self.cut_before)[0], None
                    self.cuts += 1
                    await target.send_all(head)
                    break
                await target.send_all(data)
                await trio.sleep(self.slowness if is_reply else 0)
        connection.cancel()


@contextlib.asynccontextmanager
async def open_network(upstream_url: object) -> AsyncIterator[Network]:
    network = Network(str(upstream_url).rstrip("/"))
    async with trio.open_nursery() as nursery:
        [listener] = await nursery.start(functools.partial(trio.serve_tcp, network.relay, 0, host="127.0.0.1"))
        network.url = f"http://127.0.0.1:{listener.socket.getsockname()[1]}"
        yield network
        nursery.cancel_scope.cancel()

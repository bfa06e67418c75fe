"""A loopback TCP proxy that can lose a reply."""

import contextlib
import select
import socket
import socketserver
import threading
from collections.abc import Iterator
from urllib.parse import urlsplit

from tests.support.daemon import HOST


class Proxy(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, database: str) -> None:
        super().__init__((HOST, 0), _Relay)
        url = urlsplit(database)
        self.upstream = url.hostname, url.port
        self.url = url._replace(netloc=f"{url.username}@{HOST}:{self.server_address[1]}").geturl()
        # While set, a connection is cut just as the server says that its COMMIT went through.
        self.losing_commit_replies = False


class _Relay(socketserver.BaseRequestHandler):
    server: Proxy

    def handle(self) -> None:
        with socket.create_connection(self.server.upstream) as upstream, contextlib.suppress(ConnectionError):
            peers = {self.request: upstream, upstream: self.request}
            for end in peers:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                for source in select.select(list(peers), [], [])[0]:
                    data = source.recv(1 << 16)
                    if not data or (source is upstream and self.server.losing_commit_replies and b"COMMIT\0" in data):
                        return
                    peers[source].sendall(data)


@contextlib.contextmanager
def open_proxy(database: str) -> Iterator[Proxy]:
    with Proxy(database) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()

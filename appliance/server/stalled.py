"""Cutting off clients that have stopped reading.

Hypercorn's writes cannot be cancelled and it does not hand out its sockets, so they are found by their addresses.
"""

import contextlib
import os
import socket
from collections.abc import Collection

# Our address and the client's, each as host and port.
Ends = tuple[object, object]


def cut_off(connections: Collection[Ends]) -> None:
    for descriptor in os.listdir("/dev/fd") if connections else ():
        with contextlib.suppress(OSError):
            # Borrowed, not duplicated: closing a duplicate of a database file would drop SQLite's locks.
            borrowed = socket.socket(fileno=int(descriptor))
            try:
                is_tcp = borrowed.family in (socket.AF_INET, socket.AF_INET6)
                if is_tcp and (borrowed.getsockname()[:2], borrowed.getpeername()[:2]) in connections:
                    borrowed.shutdown(socket.SHUT_RDWR)
            finally:
                borrowed.detach()

"""Ends the requests in flight when the server stops. Streams and long polls would otherwise hold it up."""

import contextlib
import math
from collections.abc import Iterator

import trio

GRACE_SECONDS = 2.0


class Shutdown:
    def __init__(self) -> None:
        self.begun = trio.Event()
        self._scopes: set[trio.CancelScope] = set()

    def begin(self) -> None:
        self.begun.set()
        for scope in self._scopes:
            _wind_up(scope)

    @contextlib.contextmanager
    def scope(self, seconds: float = math.inf, *, durable: bool = False) -> Iterator[None]:
        """A block that the shutdown ends. A durable one gets some grace, and outlives its client's disconnect."""
        with trio.move_on_after(seconds, shield=durable) as scope:
            if self.begun.is_set():
                _wind_up(scope)
            self._scopes.add(scope)
            try:
                yield
            finally:
                self._scopes.remove(scope)


def _wind_up(scope: trio.CancelScope) -> None:
    scope.deadline = trio.current_time() + (GRACE_SECONDS if scope.shield else 0)

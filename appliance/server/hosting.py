"""Running the app under Hypercorn, with what it takes to make connections behave."""

import functools
import logging
import os
import socket

import hypercorn.trio
import trio
from hypercorn.config import Config
from hypercorn.typing import ASGIReceiveCallable, ASGIReceiveEvent, ASGISendCallable, ASGISendEvent, Scope
from quart_trio import QuartTrio

from appliance.control.plane import ControlPlane
from appliance.server.app import create_app
from appliance.server.guard import Guard
from appliance.server.protocol import MAX_BODY_BYTES, About
from appliance.server.settings import ServerSettings
from appliance.server.shutdown import GRACE_SECONDS, Shutdown

# How long the rest of a refused upload is read and dropped.
_LINGER_SECONDS = 2.0
# Longer than clients and proxies keep an idle connection, so that they close it and never race with us.
_IDLE_SECONDS = 75


async def serve_http(
    control: ControlPlane,
    listener: socket.socket,
    settings: ServerSettings,
    token: str,
    about: About,
    task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED,
) -> None:
    """Serve until cancelled, and then let the writes in flight finish."""
    shutdown = Shutdown()
    app = create_app(control, Guard(settings, token), about, shutdown)
    async with trio.open_nursery() as nursery:
        await nursery.start(_run_hypercorn, app, listener, shutdown)
        task_status.started()
        try:
            await trio.sleep_forever()
        finally:
            shutdown.begin()


async def _run_hypercorn(
    app: QuartTrio, listener: socket.socket, shutdown: Shutdown, task_status: trio.TaskStatus[None]
) -> None:
    config = Config()
    # Hypercorn takes the descriptor over, and makes it inheritable.
    descriptor = listener.detach()
    config.bind = [f"fd://{descriptor}"]
    config.backlog = socket.SOMAXCONN
    config.errorlog = logging.getLogger("hypercorn.error")
    config.graceful_timeout = GRACE_SECONDS + 1
    config.include_server_header = False
    config.keep_alive_timeout = _IDLE_SECONDS
    serve = functools.partial(hypercorn.trio.serve, _Tended(app), config, shutdown_trigger=shutdown.begun.wait)
    with trio.CancelScope(shield=True):
        async with trio.open_nursery() as nursery:
            await nursery.start(serve)
            os.set_inheritable(descriptor, False)
            task_status.started()
            await shutdown.begun.wait()


class _Tended:
    """The app, with each HTTP request passed through an `_Exchange`."""

    def __init__(self, app: QuartTrio) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: ASGIReceiveCallable, send: ASGISendCallable) -> None:
        if scope["type"] == "http":
            exchange = _Exchange(receive, send)
            receive, send = exchange.receive, exchange.send
        await self._app(scope, receive, send)


class _Exchange:
    def __init__(self, receive: ASGIReceiveCallable, send: ASGISendCallable) -> None:
        self._receive = receive
        self._send = send
        self._room = MAX_BODY_BYTES
        self._uploaded = trio.Event()

    async def receive(self) -> ASGIReceiveEvent:
        """Ends a body as soon as it passes the limit. Quart 0.23 would buffer a chunked one to its end."""
        while True:
            event = await self._receive()
            if not event.get("more_body"):
                self._uploaded.set()
            if event["type"] != "http.request":
                return event
            if self._room >= 0:
                self._room -= len(event["body"])
                return event if self._room >= 0 else {**event, "more_body": False}

    async def send(self, event: ASGISendEvent) -> None:
        self._room = -1
        if event["type"] != "http.response.body" or event.get("more_body"):
            await self._send(event)
            return
        if not self._uploaded.is_set():
            # Closing with data unread resets the connection, and the client would never see why.
            with trio.move_on_after(_LINGER_SECONDS):
                await self._uploaded.wait()
        # The last send makes Quart cancel this very task, before Hypercorn has closed or recycled the socket.
        with trio.CancelScope(shield=True):
            await self._send(event)

"""Running the app under Hypercorn, with what it takes to make connections behave."""

import functools
import logging
import os
import socket

import hypercorn.trio
import trio
from hypercorn.config import Config
from hypercorn.typing import ASGIReceiveCallable, ASGISendCallable, Scope
from quart_trio import QuartTrio

from appliance.control.plane import ControlPlane
from appliance.server.app import Problems, create_app
from appliance.server.exchange import SCOPE_KEY, Exchange
from appliance.server.guard import Guard
from appliance.server.protocol import About
from appliance.server.settings import ServerSettings
from appliance.server.shutdown import GRACE_SECONDS, Shutdown

# Longer than clients and proxies keep an idle connection, so that they close it and never race with us.
_IDLE_SECONDS = 75


async def serve_http(
    control: ControlPlane,
    listener: socket.socket,
    settings: ServerSettings,
    token: str,
    about: About,
    task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED,
    *,
    problems: Problems | None = None,
) -> None:
    """Serve until cancelled, and then let the writes in flight finish. Any of `problems` fails /health/ready."""
    shutdown = Shutdown()
    app = create_app(control, Guard(settings, token), about, shutdown, problems)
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
    """The app, with each HTTP request passed through an `Exchange`."""

    def __init__(self, app: QuartTrio) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: ASGIReceiveCallable, send: ASGISendCallable) -> None:
        if scope["type"] == "http":
            exchange = scope[SCOPE_KEY] = Exchange(receive, send)  # type: ignore[literal-required]
            receive, send = exchange.receive, exchange.send
        await self._app(scope, receive, send)

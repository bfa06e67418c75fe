"""Running the app under Hypercorn, with what it takes to make connections behave."""

import functools
import logging
import os
import socket
import ssl

import hypercorn.trio
import trio
from hypercorn.config import Config
from hypercorn.typing import ASGIReceiveCallable, ASGISendCallable, Scope
from quart_trio import QuartTrio

from appliance.control.plane import ControlPlane
from appliance.control.protocol import KEEP_ALIVE_SECONDS, MAX_REQUEST_BYTES, About
from appliance.domain.errors import ConfigurationError
from appliance.server.acp.wire import Wire
from appliance.server.app import Problems, create_app
from appliance.server.exchange import SCOPE_KEY, Exchange
from appliance.server.gateway import mount
from appliance.server.gateway.offer import LoadOffer
from appliance.server.guard import Guard
from appliance.server.serving import Serving
from appliance.server.settings import ServerSettings
from appliance.server.stalled import Ends, cut_off
from appliance.server.watcher import GRACE_SECONDS, Watcher
from appliance.server.web.host import Host
from appliance.storage.tasks import Signal, supervise

# Longer than clients and proxies keep an idle connection, so that they close it and never race with us.
_IDLE_SECONDS = 75
# For Hypercorn to close its sockets. After that it only has ping timers left to wait for.
_CLOSING_SECONDS = 0.25


async def serve_http(
    control: ControlPlane,
    listener: socket.socket,
    settings: ServerSettings,
    token: str,
    about: About,
    task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED,
    *,
    problems: Problems | None = None,
    host: Host | None = None,
    offer: LoadOffer = dict,
) -> None:
    """Serve until cancelled, and then let the writes in flight finish. Any of `problems` fails /health/ready."""
    config, watcher = _configure(settings), Watcher(control.setup.store)
    async with trio.open_nursery() as nursery:
        serving = Serving(control, settings, about, watcher, nursery, host)
        guard = Guard(settings, token, control.setup.store)
        app = _Tended(create_app(serving, guard, problems), mount.Mount(serving, guard, offer))
        nursery.start_soon(supervise, watcher.run)
        await nursery.start(_run_hypercorn, app, config, listener, watcher.stopping)
        task_status.started()
        try:
            await trio.sleep_forever()
        finally:
            watcher.stop()


def _configure(settings: ServerSettings) -> Config:
    config = Config()
    config.backlog = socket.SOMAXCONN
    config.errorlog = logging.getLogger("hypercorn.error")
    config.graceful_timeout = GRACE_SECONDS + 1
    config.include_server_header = False
    config.keep_alive_timeout = _IDLE_SECONDS
    config.websocket_max_message_size = MAX_REQUEST_BYTES
    config.websocket_ping_interval = KEEP_ALIVE_SECONDS
    if settings.tls_cert or settings.tls_key or settings.tls_client_ca:
        _configure_tls(config, settings)
    return config


def _configure_tls(config: Config, settings: ServerSettings) -> None:
    if not (settings.tls_cert and settings.tls_key):
        raise ConfigurationError("TLS needs both server.tls_cert and server.tls_key")
    config.certfile, config.keyfile, config.ca_certs = settings.tls_cert, settings.tls_key, settings.tls_client_ca
    config.verify_mode = ssl.CERT_REQUIRED if settings.tls_client_ca else None
    config.alpn_protocols = ["http/1.1"]
    # Without one, OpenSSL would ask at the terminal.
    config.keyfile_password = ""
    try:
        config.create_ssl_context()
    except OSError as error:
        files = ", ".join(filter(None, (settings.tls_cert, settings.tls_key, settings.tls_client_ca)))
        raise ConfigurationError(
            f"cannot use {files} for TLS: {error.strerror or error}."
            " server.tls_cert and server.tls_key are PEM files of a certificate and its unencrypted key."
        ) from None


class _Tended:
    """The app, with each request passed through an `Exchange` or a `Wire`, and a list of those in flight."""

    def __init__(self, app: QuartTrio, gateway: mount.Mount) -> None:
        self._app = app
        self._gateway = gateway
        self._in_flight: dict[int, Ends] = {}
        self._one_ended = Signal()

    async def __call__(self, scope: Scope, receive: ASGIReceiveCallable, send: ASGISendCallable) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return
        if scope["type"] == "http":
            exchange = scope[SCOPE_KEY] = Exchange(receive, send)  # type: ignore[literal-required]
            receive, send = exchange.receive, exchange.send
        else:
            wire = scope[SCOPE_KEY] = Wire(receive, send)  # type: ignore[literal-required]
            receive = wire.receive
        self._in_flight[id(scope)] = scope["server"], scope["client"]
        try:
            if scope["type"] == "http" and scope["path"].startswith(mount.PREFIX):
                await self._gateway.serve(scope, exchange)
            else:
                await self._app(scope, receive, send)
        except* Exception:
            # Quart 0.23 raises when it has an answer for a client that has just left.
            if not (scope["type"] == "http" and exchange.disconnected):
                raise
        finally:
            del self._in_flight[id(scope)]
            self._one_ended.set()

    async def drain(self) -> None:
        with trio.move_on_after(GRACE_SECONDS + _CLOSING_SECONDS):
            while self._in_flight:
                await self._one_ended.wait()
        cut_off(set(self._in_flight.values()))


async def _run_hypercorn(
    app: _Tended, config: Config, listener: socket.socket, stopping: trio.Event, task_status: trio.TaskStatus[None]
) -> None:
    # Hypercorn takes the descriptor over, and makes it inheritable.
    descriptor = listener.detach()
    config.bind = [f"fd://{descriptor}"]
    serve = functools.partial(hypercorn.trio.serve, app, config, shutdown_trigger=stopping.wait)
    with trio.CancelScope(shield=True) as running:
        async with trio.open_nursery() as nursery:
            await nursery.start(serve)
            os.set_inheritable(descriptor, False)
            task_status.started()
            await stopping.wait()
            await app.drain()
            running.relative_deadline = _CLOSING_SECONDS

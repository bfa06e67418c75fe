"""ACP on POST, GET and DELETE."""

from collections.abc import AsyncGenerator
from typing import Any

import trio
from quart import Response, request
from quart_trio.wrappers import TrioResponse

from appliance.control.protocol import KEEP_ALIVE_SECONDS, MAX_BODY_BYTES, MAX_REQUEST_BYTES
from appliance.domain.errors import ApplianceError
from appliance.server import sse
from appliance.server.acp import rpc
from appliance.server.acp.connections import Connections, required
from appliance.server.acp.methods import INITIALIZE, Methods, initialize
from appliance.server.acp.updates import Updates
from appliance.server.exchange import read_body
from appliance.server.guard import Grant
from appliance.server.responses import json_response
from appliance.server.serving import Serving
from appliance.storage.connections import AcpConnection


class HttpAcp:
    def __init__(self, serving: Serving, connections: Connections) -> None:
        self._serving = serving
        self._connections = connections

    async def post(self, grant: Grant) -> Response:
        connection = await self._connections.find(grant.identity, request.headers)
        message = rpc.decode(await read_body(MAX_REQUEST_BYTES if connection else MAX_BODY_BYTES))
        headers: dict[str, str] = {}
        if isinstance(message, dict) and message.get("method") == INITIALIZE:
            body = await rpc.answer(message, lambda _, params: self._open(grant, params, headers))
        else:
            connection = required(connection)
            with self._serving.watcher.watch(grant.token_id, connection.id) as watch:
                subscriptions = self._connections.subscriptions(connection)
                body = await rpc.answer(message, Methods(self._serving, grant.identity, watch, subscriptions).call)
        return TrioResponse(body or b"", 200 if body else 202, headers, content_type="application/json")

    async def get(self, grant: Grant) -> Response:
        return sse.response(self._writes(grant, await self._connection(grant)))

    async def delete(self, grant: Grant) -> Response:
        await self._connections.close(await self._connection(grant))
        return json_response({})

    async def _open(self, grant: Grant, params: dict[str, Any], headers: dict[str, str]) -> object:
        options, result = initialize(self._serving, params)
        headers |= await self._connections.open(grant.identity, standard=options.updates == "standard")
        return result

    async def _connection(self, grant: Grant) -> AcpConnection:
        return required(await self._connections.find(grant.identity, request.headers))

    async def _writes(self, grant: Grant, connection: AcpConnection) -> AsyncGenerator[bytes]:
        outgoing, to_write = trio.open_memory_channel[list[str]](0)

        async def feed() -> None:
            async with trio.open_nursery() as nursery:
                updates = Updates(self._serving.control, grant.identity, watch, nursery, outgoing.send)
                updates.standard = connection.standard
                await mirror.run(updates)

        with (
            self._serving.watcher.watch(grant.token_id, connection.id) as watch,
            self._connections.mirror(connection, watch) as mirror,
        ):
            try:
                # A generator cannot hold a nursery of its own.
                self._serving.nursery.start_soon(feed)
                yield sse.KEEP_ALIVE
                while not watch.reason:
                    notifications = []
                    with watch.scope(KEEP_ALIVE_SECONDS):
                        notifications = await to_write.receive()
                    yield sse.encode("".join(f"data: {each}\n\n" for each in notifications))
            finally:
                watch.end(ApplianceError("the stream has ended"))

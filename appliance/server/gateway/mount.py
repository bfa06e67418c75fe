"""The gateway beside the Quart app, loaded when its first request comes."""

import importlib
from typing import TYPE_CHECKING

import trio
from hypercorn.typing import HTTPScope

from appliance.server.exchange import Exchange
from appliance.server.gateway.offer import LoadOffer
from appliance.server.guard import Guard
from appliance.server.serving import Serving

if TYPE_CHECKING:
    from appliance.server.gateway.app import Gateway

PREFIX = "/llm/"


class Mount:
    def __init__(self, serving: Serving, guard: Guard, load_offer: LoadOffer) -> None:
        self._parts = serving, guard, load_offer
        self._gateway: Gateway | None = None

    async def serve(self, scope: HTTPScope, exchange: Exchange) -> None:
        if self._gateway is None:
            module = await trio.to_thread.run_sync(importlib.import_module, "appliance.server.gateway.app")
            self._gateway = self._gateway or module.Gateway(*self._parts)
        await self._gateway.serve(scope, exchange)

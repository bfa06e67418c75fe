"""The models behind the gateway."""

import contextlib
from collections.abc import Mapping

import attrs
import trio

from appliance.models.endpoint import ROUTES
from appliance.models.openai_chat import ChatCompletions
from appliance.models.providers import HttpModel
from appliance.models.settings import ModelSettings
from appliance.server.gateway.offer import Offer
from appliance.server.gateway.routes import BY_PATH

Slots = contextlib.AbstractAsyncContextManager[object]


class Upstream:
    def __init__(self, settings: ModelSettings, slots: Slots) -> None:
        self.settings = settings
        self.vendor = settings.vendor
        self.slots = slots
        self.model = HttpModel(settings)
        # What this server needs in a Chat Completions request.
        self.chat = ChatCompletions(settings)
        # A reply that is not streamed shows no progress until it is complete.
        self.unstreamed = attrs.evolve(settings, progress_timeout=settings.total_timeout)
        base = (endpoint := settings.endpoint).path.removesuffix(ROUTES[settings.provider])
        self.urls = {route: attrs.evolve(endpoint, path=base + route.path).url for route in BY_PATH.values()}


def connect(offer: Offer) -> Mapping[str, tuple[Upstream, ...]]:
    models = {id(settings): settings for chain in offer.values() for settings in chain}
    slots: dict[str, Slots] = {}
    # As for runs, the models of one server share the lowest limit among them.
    for settings in sorted(models.values(), key=lambda settings: -(settings.concurrency or 0)):
        if settings.concurrency:
            slots[settings.endpoint.server] = trio.Semaphore(settings.concurrency)
    unlimited = contextlib.nullcontext()
    upstreams = {at: Upstream(each, slots.get(each.endpoint.server, unlimited)) for at, each in models.items()}
    return {name: tuple(upstreams[id(settings)] for settings in chain) for name, chain in offer.items()}

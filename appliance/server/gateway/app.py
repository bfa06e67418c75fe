"""The gateway as a plain ASGI application: Quart's cost for a request would be a large part of its own."""

import re
from collections.abc import Mapping

import attrs
import trio
from hypercorn.typing import HTTPScope

from appliance.control.keys import PREFIX as KEY_PREFIX
from appliance.control.protocol import MAX_REQUEST_BYTES
from appliance.domain.codec import from_json, to_json
from appliance.domain.errors import ConfigurationError, InvalidRequest, TooLarge
from appliance.domain.keys import Terms
from appliance.domain.logs import log
from appliance.models.loose import Json
from appliance.server.exchange import Exchange
from appliance.server.gateway import listing, upstreams
from appliance.server.gateway.accounts import Accounts
from appliance.server.gateway.calls import Call
from appliance.server.gateway.errors import Refusal, refusal_for
from appliance.server.gateway.offer import LoadOffer
from appliance.server.gateway.outlet import Outlet
from appliance.server.gateway.routes import BY_PATH, COUNT_TOKENS, Route
from appliance.server.gateway.upstreams import Upstream
from appliance.server.guard import Guard
from appliance.server.serving import Serving
from appliance.server.watcher import Watch
from appliance.storage.keys import check_model
from appliance.storage.tasks import supervise

# Anthropic's SDK adds the version to its base URL and OpenAI's does not, so people leave it out and double it.
_PATH = re.compile(r"/llm/(openai|anthropic)(?:/v1)*(/.*?)/?")
_MODELS = "/models"


@attrs.frozen
class _Request:
    method: str
    vendor: str
    # Below the version.
    path: str
    headers: dict[str, str]

    @property
    def route(self) -> Route | None:
        return BY_PATH.get((self.vendor, self.path))

    @property
    def secret(self) -> str:
        """An SDK sends both headers if its environment holds another credential."""
        scheme, _, bearer = self.headers.get("authorization", "").partition(" ")
        given = self.headers.get("x-api-key", ""), bearer.strip() if scheme.lower() == "bearer" else ""
        return next((each for each in given if each.startswith(KEY_PREFIX)), max(given))


class Gateway:
    def __init__(self, serving: Serving, guard: Guard, load_offer: LoadOffer) -> None:
        self._watcher = serving.watcher
        self._guard = guard
        self._load_offer = load_offer
        self._accounts = Accounts(serving.control.setup.store)
        self._upstreams: Mapping[str, tuple[Upstream, ...]] | None = None
        serving.nursery.start_soon(self._tend)

    async def serve(self, scope: HTTPScope, exchange: Exchange) -> None:
        headers = {name.decode(): value.decode("latin-1") for name, value in scope["headers"]}
        vendor, path = found.groups() if (found := _PATH.fullmatch(scope["path"])) else ("openai", scope["path"])
        request, outlet = _Request(scope["method"], vendor, path, headers), Outlet(exchange)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(_cancel_on_disconnect, exchange, nursery.cancel_scope)
            nursery.start_soon(outlet.run)
            try:
                with self._watcher.watch(None) as watch, watch.call():
                    await self._answer(request, exchange, outlet, watch)
            except Exception as error:
                _refuse(request, outlet, refusal_for(error))
            outlet.close()

    async def _answer(self, request: _Request, exchange: Exchange, outlet: Outlet, watch: Watch) -> None:
        self._guard.check_site(request)
        if origin := self._guard.listed_origin(request):
            outlet.headers |= {"access-control-allow-origin": origin, "access-control-expose-headers": "*"}
            if request.method == "OPTIONS":
                asked = request.headers.get("access-control-request-headers", "")
                outlet.headers |= {"access-control-allow-headers": asked, "access-control-max-age": "600"}
                return
        secret = request.secret
        if (route := request.route) is None or request.method != "POST":
            outlet.answer(to_json(self._look_up(request, await self._accounts.terms(secret))).encode())
            return
        key_id = await self._accounts.identify(secret)
        try:
            fields, length = await _read_fields(exchange)
            call = Call(route, fields, length, request.headers, outlet, self._accounts, key_id, watch)
            if route is not COUNT_TOKENS and (chain := self._offered().get(fields["model"])):
                await call.relay(chain)
                return
        except (InvalidRequest, Refusal):
            # Only a reservation checks the key, and one that is no longer valid should learn nothing else.
            if not outlet.streaming:
                await self._accounts.terms(secret)
            raise
        await call.count_tokens(self._chain(fields["model"], await self._accounts.terms(secret))[0])

    def _look_up(self, request: _Request, terms: Terms) -> Json:
        vendor, path = request.vendor, request.path
        if path != _MODELS and not path.startswith(f"{_MODELS}/"):
            if request.route:
                raise Refusal(405, "method_not_allowed", f"{path} takes POST.")
            paths = ", ".join([*(each for owner, each in BY_PATH if owner == vendor), _MODELS])
            raise Refusal(404, "not_found", f"There is no route {path[:200]}. Below /llm/{vendor}/v1 are: {paths}.")
        if request.method != "GET":
            raise Refusal(405, "method_not_allowed", f"{_MODELS} takes GET.")
        if name := path[len(_MODELS) + 1 :]:
            return listing.describe_model(vendor, name, self._chain(name, terms)[0].model.profile)
        allowed = {name: chain[0].model.profile for name, chain in self._offered().items() if terms.allows(name)}
        return listing.list_models(vendor, allowed)

    def _chain(self, name: str, terms: Terms) -> tuple[Upstream, ...]:
        if chain := self._offered().get(name):
            check_model(terms, name)
            return chain
        allowed = ", ".join(filter(terms.allows, self._offered())) or "none"
        raise Refusal(404, "model_not_found", f"There is no model {name[:200]!r}. This key's models: {allowed}.")

    def _offered(self) -> Mapping[str, tuple[Upstream, ...]]:
        if not self._upstreams:
            try:
                self._upstreams = upstreams.connect(self._load_offer())
            except ConfigurationError as error:
                log.error("the gateway has no models", cause=str(error))
                raise Refusal(503, error.code, str(error), final=True) from None
        return self._upstreams

    async def _tend(self) -> None:
        try:
            await supervise(self._accounts.tend)
        finally:
            for chain in (self._upstreams or {}).values():
                for upstream in chain:
                    await upstream.model.aclose()


async def _cancel_on_disconnect(exchange: Exchange, scope: trio.CancelScope) -> None:
    """Hypercorn also says this when the response is complete."""
    await exchange.receive()
    scope.cancel()


async def _read_fields(exchange: Exchange) -> tuple[Json, int]:
    if (body := await exchange.read(MAX_REQUEST_BYTES)) is None:
        raise TooLarge(f"The body is larger than the limit of {MAX_REQUEST_BYTES:,} bytes.")
    try:
        fields = from_json(body)
    except ValueError as error:
        raise InvalidRequest(f"The body is not JSON: {error}.") from None
    if not isinstance(fields, dict) or not isinstance(fields.get("model"), str):
        raise InvalidRequest("The body must be a JSON object whose `model` is a name.")
    if not isinstance(fields.get("stream"), bool | None):
        raise InvalidRequest("`stream` must be true or false.")
    return fields, len(body)


def _refuse(request: _Request, outlet: Outlet, refusal: Refusal) -> None:
    if outlet.streaming and request.route:
        outlet.stream(refusal.event(request.route))
    else:
        outlet.headers |= refusal.headers()
        outlet.answer(to_json(refusal.body(request.vendor)).encode(), refusal.status)

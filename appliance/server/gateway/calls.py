"""One client request: each of its models in turn is reserved for, asked and settled, until one answers."""

import secrets
from collections.abc import Mapping, Sequence
from urllib.parse import quote as quote_for_header

import attrs
import trio

from appliance.domain.budgets import Quote
from appliance.domain.codec import to_json
from appliance.domain.errors import Forbidden, InvalidRequest
from appliance.domain.usage import Tokens
from appliance.models.anthropic_messages import fit_thinking
from appliance.models.failures import ProviderError
from appliance.models.loose import Json, as_object
from appliance.models.model import ModelError
from appliance.models.wire import Post, ReplyReader
from appliance.server.gateway.accounts import Accounts
from appliance.server.gateway.errors import Refusal, provider_failure, refusal_for
from appliance.server.gateway.outlet import Outlet
from appliance.server.gateway.passing import PassedReply
from appliance.server.gateway.routes import CHAT, COUNT_TOKENS, EMBEDDINGS, MESSAGES, Route
from appliance.server.gateway.sizing import measure
from appliance.server.gateway.translation.chat_reply import ChatReply
from appliance.server.gateway.translation.chat_request import to_chat
from appliance.server.gateway.translation.messages_reply import MessagesReply
from appliance.server.gateway.translation.messages_request import to_messages
from appliance.server.gateway.translation.reply import TranslatedReply
from appliance.server.gateway.upstreams import Upstream
from appliance.server.watcher import Watch
from appliance.storage.keys import Admitted, Claim
from appliance.worker.attempts import BYTES_PER_TOKEN

MODEL_HEADER = "x-lingxi-model"
OUTPUT_LIMIT_HEADER = "x-lingxi-output-limit"
ESTIMATED_HEADER = "x-lingxi-estimated"

_FORWARDED_HEADERS = ("anthropic-version", "anthropic-beta", "openai-beta")
_OWN_FALLBACKS = "it would get round the key's models; the operator can define an alias with fallbacks"
_UNMETERED = {
    "background": "its usage would never be reported",
    "models": _OWN_FALLBACKS,
    "fallbacks": _OWN_FALLBACKS,
}
# Each multiplies the output: OpenAI's name, vLLM's and llama.cpp's.
_CHOICE_FIELDS = ("n", "best_of", "n_cmpl")
_MOST_TOKENS = 10**9
_MOST_CHOICES = 128


class _Adapted(Exception):
    """The provider refused something that the gateway had added, and the next attempt will differ."""


@attrs.define
class Call:
    route: Route
    fields: Json
    # Of the body, in bytes.
    length: int
    headers: Mapping[str, str]
    outlet: Outlet
    accounts: Accounts
    key_id: str
    watch: Watch
    _counted: bool = False

    async def relay(self, upstreams: Sequence[Upstream]) -> None:
        for name in (name for name in _UNMETERED if self.fields.get(name)):
            raise InvalidRequest(f"`{name}` is not supported: {_UNMETERED[name]}.")
        refusals: list[Refusal] = []
        for upstream in upstreams:
            try:
                async with upstream.slots:
                    return await self._ask(upstream)
            except (InvalidRequest, Forbidden) as unsuitable:
                refusals.append(refusal_for(unsuitable))
            except Refusal as refusal:
                if self.outlet.streaming or refusal.blames_request or refusal.status == 401:
                    raise
                refusals.append(refusal)
        # One that may pass is the most use to a client.
        raise next((each for each in refusals if each.status >= 429 and not each.final), refusals[0])

    async def count_tokens(self, upstream: Upstream) -> None:
        """It is free, so nothing is reserved or booked."""
        if upstream.vendor != COUNT_TOKENS.vendor:
            self.outlet.headers[ESTIMATED_HEADER] = "true"
            self.outlet.answer(to_json({"input_tokens": measure(self.fields, self.length, None).likely}).encode())
            return
        reply = PassedReply(COUNT_TOKENS, self.outlet)
        try:
            await self._send(upstream, COUNT_TOKENS, self.fields | {"model": upstream.settings.name}, reply)
        except (ModelError, ProviderError) as error:
            raise provider_failure(error, upstream.settings, self.route.vendor) from None

    async def _ask(self, upstream: Upstream) -> None:
        while True:
            try:
                return await self._attempt(upstream)
            except _Adapted:
                pass

    async def _attempt(self, upstream: Upstream) -> None:
        choices = max(_count(self.fields, name, _MOST_CHOICES) for name in _CHOICE_FIELDS) or 1
        route, fields, reply = self._prepare(upstream, choices)
        claim = self._claim(upstream, route, fields, choices)
        admitted = await self.accounts.reserve(self.key_id, claim, self.watch)
        self._counted = True
        started, reader = trio.current_time(), reply.reader
        # What it used if it reports nothing. None is unknown.
        used: Tokens | None = Tokens()
        try:
            self._limit_output(upstream, route, fields, claim, admitted, choices)
            await trio.lowlevel.checkpoint_if_cancelled()
            used = None
            await self._send(upstream, route, fields, reply)
        except (ModelError, ProviderError) as error:
            if not (reader.size or reader.prompt_tokens()):
                used = error.tokens if isinstance(error, ModelError) else Tokens()
            if isinstance(error, ProviderError) and self._adapt(upstream, route, fields, error):
                raise _Adapted from None
            raise provider_failure(error, upstream.settings, self.route.vendor) from None
        finally:
            known = reader.tokens() or used
            tokens = known or _estimate(admitted.quote, reader, trio.current_time() - started)
            price = upstream.model.price(tokens.input)
            await self.accounts.settle(claim.id, tokens, price, estimated=known is None)

    def _prepare(self, upstream: Upstream, choices: int) -> tuple[Route, Json, PassedReply | TranslatedReply]:
        route, fields, name = self.route, self.fields, upstream.settings.name
        streamed, options = bool(fields.get("stream")), as_object(fields.get("stream_options"))
        wants_usage = bool(options.get("include_usage"))
        reply: PassedReply | TranslatedReply
        if upstream.vendor == route.vendor:
            reply = PassedReply(route, self.outlet, hide_usage=route is CHAT and not wants_usage, choices=choices)
        elif route is CHAT:
            route, fields, options = MESSAGES, to_messages(fields), {}
            reply = ChatReply(MESSAGES, self.outlet, name, streamed=streamed, wants_usage=wants_usage)
        elif route is MESSAGES:
            route, fields = CHAT, to_chat(fields, upstream.chat)
            reply = MessagesReply(CHAT, self.outlet, name, streamed=streamed, wants_usage=True)
        else:
            raise InvalidRequest(
                f"{name} is served in Anthropic's Messages format, to which {route.path} cannot be translated."
                + ("" if route is EMBEDDINGS else f" Use {CHAT.path}.")
            )
        fields = fields | {"model": name}
        if route is CHAT and streamed and upstream.chat.ask_for_usage:
            fields["stream_options"] = options | {"include_usage": True}
        return route, fields, reply

    def _claim(self, upstream: Upstream, route: Route, fields: Json, choices: int) -> Claim:
        profile = upstream.model.profile
        size = measure(fields, self.length, None if route is EMBEDDINGS else profile.context_window)
        asked = [_count(fields, name, _MOST_TOKENS) for name in route.limit_fields]
        output = (max(asked) or profile.max_output_tokens) * choices if asked else 0
        quote = Quote(profile.name, size.worst, output, upstream.model.price(size.worst), size.likely)
        return Claim(secrets.token_hex(6), self.fields["model"], quote, not self._counted, size.unbounded)

    def _limit_output(
        self, upstream: Upstream, route: Route, fields: Json, claim: Claim, admitted: Admitted, choices: int
    ) -> None:
        headers, limit = self.outlet.headers, admitted.quote.output_tokens // choices
        headers[MODEL_HEADER] = quote_for_header(upstream.settings.name, safe="/:@")
        headers.pop(OUTPUT_LIMIT_HEADER, None)
        if not route.limit_fields or not (admitted.binding or route is MESSAGES):
            return
        if not limit:
            raise InvalidRequest("`n` asks for more choices than the key has tokens left for.")
        given = [name for name in route.limit_fields if fields.get(name)]
        for name in given:
            fields[name] = min(fields[name], limit)
        # A server may ignore the name that the client chose, but OpenAI refuses both together.
        usual = upstream.chat.limit_field if route is CHAT else route.limit_fields[0]
        if "max_tokens" not in given:
            fields[usual] = min([limit, *(fields[name] for name in given)])
        if not given or admitted.quote.output_tokens < claim.quote.output_tokens:
            headers[OUTPUT_LIMIT_HEADER] = str(limit)
            if route is MESSAGES:
                fit_thinking(fields)

    async def _send(self, upstream: Upstream, route: Route, fields: Json, reply: PassedReply | TranslatedReply) -> None:
        own = self.headers if route is self.route else {}
        forwarded = {name: own[name] for name in _FORWARDED_HEADERS if own.get(name, "\x80").isascii()}
        post = Post(upstream.urls[route], to_json(fields).encode(), forwarded)
        deadlines = upstream.settings if fields.get("stream") else upstream.unstreamed
        await upstream.model.send(post, reply.reader, deadlines, reply)
        reply.finish()

    def _adapt(self, upstream: Upstream, route: Route, fields: Json, complaint: ProviderError) -> bool:
        if route is not CHAT or complaint.status not in (400, 422):
            return False
        own = self.fields if route is self.route else {}
        return upstream.chat.adapt({name: fields[name] for name in fields if name not in own}, complaint.text)


def _count(fields: Json, name: str, most: int) -> int:
    """Zero if it is not given."""
    if (value := fields.get(name)) is None:
        return 0
    if type(value) is not int or not 1 <= value <= most:
        raise InvalidRequest(f"`{name}` must be a whole number from 1 to {most:,}.")
    return value


def _estimate(quote: Quote, reader: ReplyReader, seconds: float) -> Tokens:
    """An unfinished reply may have reasoned unseen, so its time counts too."""
    output = 1 + reader.size // BYTES_PER_TOKEN
    if not (reader.stop_reason or reader.ended):
        output = max(output, quote.estimate(seconds).output)
    prompt = reader.prompt_tokens() or Tokens(quote.likely_input_tokens)
    return attrs.evolve(prompt, output=min(output, quote.output_tokens))

"""A model behind an HTTP API.

The HTTP stack and the price data are slow to import, so each loads when it is first needed.
"""

import functools
import re
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import attrs
import trio

from appliance.domain.codec import to_json
from appliance.domain.messages import Message, Reasoning
from appliance.domain.usage import Price, Tokens
from appliance.models.anthropic_messages import Messages, thinking_budget
from appliance.models.catalog import default_output_limit, listed_price, listed_window
from appliance.models.endpoint import Provider
from appliance.models.failures import ProviderError, explain, publishable
from appliance.models.images import ImageFilter
from appliance.models.loose import Json
from appliance.models.model import Failure, Model, ModelError, Profile, Prompt, Reply
from appliance.models.openai_chat import ChatCompletions
from appliance.models.responses import Responses
from appliance.models.settings import ModelSettings
from appliance.models.wire import Post, ReplyReader, Tap, WireFormat

if TYPE_CHECKING:
    from appliance.models.connections import Connections

_FORMATS: dict[Provider, Callable[[ModelSettings], WireFormat]] = {
    "openai": ChatCompletions,
    "openai-responses": Responses,
    "anthropic": Messages,
}
_COMMON_HEADERS = {
    "accept": "text/event-stream, application/json",
    # A compressing proxy holds text back until it has a block's worth.
    "accept-encoding": "identity",
    "content-type": "application/json",
    "user-agent": "lingxi-appliance",
}
_ABOUT_REASONING = re.compile(
    r"thinking\W{0,3} blocks?|thought.signature|\breasoning(_content|_details)?\W{0,3} is (unsupported|not)"
    r"|encrypted.content|\W(rs_\w+|reasoning)\W{1,3}(item|was provided|not found)",
    re.IGNORECASE,
)


def connect(settings: ModelSettings) -> Model:
    """Return the model at once. Nothing is loaded or opened until it is used."""
    return HttpModel(settings)


class HttpModel:
    def __init__(self, settings: ModelSettings) -> None:
        self._settings = settings
        self._endpoint = settings.endpoint
        self._format = _FORMATS[settings.provider](settings)
        self._origin = f"{settings.name} at {self._endpoint}"
        self._connections: Connections | None = None
        self._loading = trio.Lock()
        self._images = ImageFilter(settings.images)
        # By identity and weakly, so that an entry lasts only as long as its conversation is in memory.
        self._refused_reasoning: weakref.WeakValueDictionary[int, Reasoning] = weakref.WeakValueDictionary()

    @functools.cached_property
    def profile(self) -> Profile:
        settings = self._settings
        window = settings.context_window or listed_window(self._endpoint, settings.name)
        # Thinking counts against the output limit.
        limit = default_output_limit(settings.name, window) + thinking_budget(settings.extra_body)
        return Profile(
            settings.name,
            settings.max_output_tokens or limit,
            window,
            self._endpoint.server,
            settings.concurrency,
        )

    def price(self, input_tokens: int) -> Price | None:
        return self._settings.price or listed_price(self._endpoint, self._settings.name, input_tokens)

    async def generate(self, prompt: Prompt, on_text: Callable[[str], None]) -> Reply:
        try:
            return await self._attempt(prompt, on_text)
        except ModelError as error:
            error.args = (publishable(str(error), self._settings),)
            # Its causes may quote the key.
            error.__context__ = None
            raise error from None

    async def send(self, post: Post, reader: ReplyReader, deadlines: ModelSettings, tap: Tap | None = None) -> None:
        """One request to the model's server, with its credentials. Raises ModelError or ProviderError."""
        connections = self._connections or await self._load()
        from appliance.models.exchange import exchange

        await exchange(connections, post, reader, deadlines, tap)

    async def aclose(self) -> None:
        if self._connections:
            await self._connections.aclose()

    async def _attempt(self, prompt: Prompt, on_text: Callable[[str], None]) -> Reply:
        prompt = attrs.evolve(prompt, messages=self._images.sendable(prompt.messages))
        request = self._format.request(prompt, self._recall)
        reader = self._format.reader(prompt, on_text)
        try:
            await self.send(Post(self._endpoint.url, to_json(request).encode()), reader, self._settings)
            self._images.note_accepted(prompt.messages)
            return reader.reply(self._origin)
        except ProviderError as complaint:
            error = explain(complaint, self._settings, reader.tokens() or (None if reader.size else Tokens()))
            corrected = error.failure is Failure.REJECTED and self._adapt(prompt, request, complaint)
            if corrected or (error.failure is not Failure.OVERFLOW and self._images.adapt(prompt.messages, complaint)):
                error.failure, error.retry_after = Failure.TRANSIENT, 0.0
            raise error from None

    async def _load(self) -> "Connections":
        def load() -> "Connections":
            from appliance.models.connections import Connections

            chosen = {name.lower(): value for name, value in self._settings.headers.items()}
            headers = _COMMON_HEADERS | self._format.headers() | chosen
            return Connections(self._endpoint, headers, self._settings.connect_timeout)

        async with self._loading:
            self._connections = self._connections or await trio.to_thread.run_sync(load, abandon_on_cancel=True)
            return self._connections

    def _recall(self, message: Message) -> Any:
        reasoning = message.reasoning
        if reasoning and reasoning.origin == self._origin and id(reasoning) not in self._refused_reasoning:
            return reasoning.data
        return None

    def _adapt(self, prompt: Prompt, request: Json, complaint: ProviderError) -> bool:
        """Leave what the provider refused out of the next attempt, if the request can do without it."""
        if complaint.status not in (400, 422):
            return False
        if self._format.adapt(request, complaint.text):
            return True
        # Signed reasoning is bound to the account and to all that preceded it, which a new key, a changed
        # tool or compaction alters. The conversation would otherwise be refused for good.
        if not _ABOUT_REASONING.search(complaint.text):
            return False
        sent = {id(m.reasoning): m.reasoning for m in prompt.messages if m.reasoning and self._recall(m)}
        self._refused_reasoning.update(sent)
        return bool(sent)

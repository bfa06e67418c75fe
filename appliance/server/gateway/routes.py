"""The routes that reach a provider, and what differs between them."""

from collections.abc import Callable

import attrs
import msgspec

from appliance.models.anthropic_reply import MessagesReader
from appliance.models.endpoint import ROUTES
from appliance.models.loose import Json
from appliance.models.model import ModelError
from appliance.models.openai_reply import ChatReader
from appliance.models.responses_reply import ResponsesReader
from appliance.models.wire import ReplyReader


class _Usage(msgspec.Struct):
    usage: Json | None = None
    error: object = None


class _UsageReader(ChatReader):
    """For a reply that generates nothing. Its vectors are skipped, not parsed."""

    max_document_bytes = 256 << 20

    def read_document(self, text: str) -> None:
        try:
            found = msgspec.json.decode(text, type=_Usage)
        except msgspec.DecodeError:
            raise ModelError("the reply was cut, or is not a JSON object") from None
        super().read_document(msgspec.json.encode({"choices": [], "usage": found.usage, "error": found.error}).decode())


@attrs.frozen(eq=False)
class Route:
    vendor: str
    path: str
    reader: Callable[[Callable[[str], None]], ReplyReader]
    # The fields that limit the output.
    limit_fields: tuple[str, ...] = ()


# llama.cpp lets its `n_predict` override the others.
CHAT = Route(
    "openai",
    ROUTES["openai"],
    lambda on_text: ChatReader(on_text, ()),
    ("max_completion_tokens", "max_tokens", "n_predict"),
)
RESPONSES = Route("openai", ROUTES["openai-responses"], ResponsesReader, ("max_output_tokens",))
EMBEDDINGS = Route("openai", "/embeddings", lambda on_text: _UsageReader(on_text, ()))
MESSAGES = Route("anthropic", ROUTES["anthropic"], MessagesReader, ("max_tokens",))
COUNT_TOKENS = Route("anthropic", f"{MESSAGES.path}/count_tokens", EMBEDDINGS.reader)

BY_PATH = {(route.vendor, route.path): route for route in (CHAT, RESPONSES, EMBEDDINGS, MESSAGES, COUNT_TOKENS)}

"""Reads a reply in OpenAI's Responses format."""

from collections.abc import Callable

from appliance.domain.messages import ToolCall
from appliance.domain.usage import Tokens
from appliance.models.failures import ProviderError
from appliance.models.loose import Json, as_count, as_object, as_objects, as_text
from appliance.models.wire import ReplyReader, arguments_text, tool_call, wrong_format

_ENDINGS = ("response.completed", "response.incomplete", "response.failed")


class ResponsesReader(ReplyReader):
    """Deltas only show the text early: finished items are repeated whole, and are the truth for the rest."""

    def __init__(self, on_text: Callable[[str], None]) -> None:
        super().__init__(on_text)
        self._items: list[Json] = []
        self._response: Json = {}

    def conclude(self) -> str:
        if self._response.get("error"):
            raise ProviderError({"error": self._response["error"]})
        return super().conclude()

    def _read_whole(self, document: Json) -> None:
        if not isinstance(document.get("output"), list):
            raise wrong_format("a Responses reply")
        self._finish(document, "completed")

    def _read_chunk(self, chunk: Json) -> None:
        kind = as_text(chunk.get("type"))
        if kind == "response.output_text.delta":
            self._say(as_text(chunk.get("delta")))
        elif kind.endswith(".delta"):
            self._grow(len(as_text(chunk.get("delta"))))
        elif kind == "response.output_item.done":
            self._add(as_object(chunk.get("item")))
        elif kind in _ENDINGS:
            self._finish(as_object(chunk.get("response")), kind.removeprefix("response."))
            self.ended = True
        elif kind == "message_start" or chunk.get("choices"):
            raise wrong_format("a Responses stream")

    def _add(self, item: Json) -> None:
        # The rest was counted in its deltas.
        self._grow(1 + len(as_text(item.get("encrypted_content"))) // 8)
        self._items.append(item)

    def _finish(self, response: Json, status: str) -> None:
        self._response = response
        self._items = as_objects(response.get("output")) or self._items
        if not self._text:
            self._say("".join(_parts(item, "text") for item in self._items))
        reason = as_text(as_object(response.get("incomplete_details")).get("reason"))
        status = as_text(response.get("status")) or status
        self.stop_reason = reason or {"incomplete": "length", "failed": "error"}.get(status, status)

    def calls(self) -> tuple[ToolCall, ...]:
        return tuple(
            tool_call(as_text(item.get("name")), arguments_text(item.get("arguments")))
            for item in self._items
            if item.get("type") == "function_call"
        )

    def tokens(self) -> Tokens | None:
        usage = as_object(self._response.get("usage"))
        details = as_object(usage.get("input_tokens_details"))
        cached = as_count(details.get("cached_tokens")), as_count(details.get("cache_write_tokens"))
        prompt = as_count(usage.get("input_tokens"))
        return Tokens(prompt, as_count(usage.get("output_tokens")), *cached) if prompt else None

    def refusal(self) -> str:
        filtered = self.stop_reason if self.stop_reason == "content_filter" else ""
        return "".join(_parts(item, "refusal") for item in self._items) or filtered

    def reasoning(self) -> list[Json] | None:
        """The reasoning items in their order, between placeholders for the messages and the calls."""
        layout: list[Json] = []
        for item in self._items:
            kept = {name: item[name] for name in ("type", "id", "phase") if item.get(name)}
            if item.get("type") == "message":
                layout.append(kept | {"length": len(_parts(item, "text"))})
            elif item.get("type") == "function_call":
                layout.append(kept)
            elif item.get("type") == "reasoning":
                # Nothing is stored at the provider, so a bare id would be refused, as would those that follow it.
                if not (item.get("encrypted_content") or item.get("content")):
                    return None
                layout.append(item)
        worth_keeping = any(slot["type"] == "reasoning" or "phase" in slot for slot in layout)
        return layout if worth_keeping else None


def _parts(item: Json, field: str) -> str:
    parts = as_objects(item.get("content")) if item.get("type") == "message" else ()
    return "".join(as_text(part.get(field)) for part in parts)

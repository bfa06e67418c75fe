"""Reads a Chat Completions reply."""

from collections.abc import Callable, Collection

from appliance.domain.codec import to_json
from appliance.domain.messages import ToolCall
from appliance.domain.usage import Tokens
from appliance.models.failures import ProviderError
from appliance.models.loose import Json, as_count, as_object, as_objects, as_text
from appliance.models.openai_calls import CallJoiner
from appliance.models.wire import RECORD_SIZE, PartialCall, ReplyReader, tool_call, wrong_format

_FILTERED = ("content_filter", "refusal", "safety", "prohibited_content", "recitation", "sensitive")
# The field that grows, in each kind of OpenRouter reasoning detail that arrives in pieces.
_GROWING_FIELD = {"reasoning.text": "text", "reasoning.summary": "summary"}


class ChatReader(ReplyReader):
    def __init__(self, on_text: Callable[[str], None], tool_names: Collection[str]) -> None:
        super().__init__(on_text)
        self._joiner = CallJoiner(tool_names)
        self._usage: Json = {}
        self._side_text: dict[str, list[str]] = {}
        self._details: list[Json] = []
        self._extra_content: Json = {}

    def _read_whole(self, document: Json) -> None:
        if "choices" not in document:
            raise wrong_format("a Chat Completions reply")
        for choice in as_objects(document["choices"]):
            for index, call in enumerate(as_objects(as_object(choice.get("message")).get("tool_calls"))):
                call["index"] = index
        self._read_chunk(document)

    def _read_chunk(self, chunk: Json) -> None:
        if chunk.get("type") == "message_start":
            raise wrong_format("a Chat Completions stream")
        usage = chunk.get("usage") or as_object(chunk.get("x_groq")).get("usage")
        for choice in as_objects(chunk.get("choices"))[:1]:
            if choice.get("error"):
                raise ProviderError(choice)
            self._read_delta(as_object(choice.get("delta") or choice.get("message")))
            self.stop_reason = as_text(choice.get("finish_reason")) or self.stop_reason
            usage = usage or choice.get("usage")
        # Servers that report usage more than once report running totals.
        if usage:
            self._usage |= {name: value for name, value in as_object(usage).items() if value}

    def _read_delta(self, delta: Json) -> None:
        content = delta.get("content")
        if isinstance(content, list):
            self._grow(len(content))
            content = "".join(as_text(part.get("text")) for part in as_objects(content))
        if len(delta) == 1 and content:
            # Nearly every chunk is just this.
            self._say(as_text(content))
            return
        for field in ("refusal", "reasoning_content", "reasoning"):
            if text := as_text(delta.get(field)):
                self._grow(len(text))
                self._side_text.setdefault(field, []).append(text)
                # Some servers send the same reasoning under both names.
                if field == "reasoning_content" or (field == "reasoning" and not delta.get("reasoning_content")):
                    self.on_thought(text)
        self._say(as_text(content))
        for detail in as_objects(delta.get("reasoning_details")):
            self._read_detail(detail)
        self._extra_content = as_object(delta.get("extra_content")) or self._extra_content
        for fragment in as_objects(delta.get("tool_calls")) or [{"function": delta.get("function_call")}]:
            self._grow(self._joiner.add(fragment))

    def _read_detail(self, detail: Json) -> None:
        """A signature covers a whole block, so the pieces of one are joined again."""
        field = _GROWING_FIELD.get(as_text(detail.get("type")))
        last = self._details[-1] if self._details else {}
        same_block = all(last.get(key) == detail.get(key) for key in ("type", "index"))
        if field and same_block and not (last.get("signature") and detail.get(field)):
            piece = as_text(detail.get(field))
            self._grow(len(piece))
            text = as_text(last.get(field)) + piece
            last |= {key: value for key, value in detail.items() if value} | {field: text}
        else:
            self._grow(RECORD_SIZE + len(to_json(detail)))
            self._details.append(detail)

    def calls(self) -> tuple[ToolCall, ...]:
        return tuple(tool_call(call.name, "".join(call.pieces)) for call in self._joiner.calls)

    def partial_calls(self) -> list[PartialCall]:
        return self._joiner.calls

    def tokens(self) -> Tokens | None:
        usage, details = self._usage, as_object(self._usage.get("prompt_tokens_details"))
        prompt = as_count(usage.get("prompt_tokens"))
        # Gemini and xAI count reasoning in the total alone.
        output = max(as_count(usage.get("completion_tokens")), as_count(usage.get("total_tokens")) - prompt)
        if not prompt or (self.size and not output):
            return None
        read = details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or usage.get("cached_tokens")
        return Tokens(prompt, output, as_count(read), as_count(details.get("cache_write_tokens")))

    def refusal(self) -> str:
        filtered = self.stop_reason.lower().startswith(_FILTERED)
        return "".join(self._side_text.get("refusal", ())) or (self.stop_reason if filtered else "")

    def reasoning(self) -> Json | None:
        """`message` and `calls` hold the fields to put back on the message and on each of its calls."""
        message: Json = {field: "".join(pieces) for field, pieces in self._side_text.items()}
        if self._details:
            # OpenRouter sends the same text both ways.
            message.pop("reasoning", None)
            # The limit may have come before a block's signature.
            if not self.truncated:
                message["reasoning_details"] = self._details
        if self._extra_content:
            message["extra_content"] = self._extra_content
        partials = self._joiner.calls
        calls = [{"extra_content": call.extra_content} if call.extra_content else {} for call in partials]
        if not message and not any(calls):
            return None
        # A detail can point at a call by the provider's id, which the history replaces with ours.
        position = {call.id: at for at, call in enumerate(partials) if call.id}
        links = [position.get(as_text(detail.get("id"))) for detail in message.get("reasoning_details", ())]
        return {"message": message, "calls": calls, "links": links}

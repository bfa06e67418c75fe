"""A Messages reply as a Chat Completions reply."""

from appliance.domain.messages import ToolCall
from appliance.domain.usage import Tokens
from appliance.models.loose import Json, as_objects
from appliance.models.wire import arguments_text
from appliance.server.gateway.errors import event
from appliance.server.gateway.translation.reply import Calls, TranslatedReply
from appliance.server.gateway.translation.source import given


class ChatReply(TranslatedReply):
    def _opening(self) -> bytes:
        return self._chunk({"role": "assistant", "content": ""})

    def _text(self, text: str) -> bytes:
        return self._chunk({"content": text})

    def _thought(self, text: str) -> bytes:
        return self._chunk({"reasoning_content": text})

    def _call(self, id: str, name: str) -> bytes:
        return self._fragment(id=id, type="function", function={"name": name, "arguments": ""})

    def _arguments(self, text: str) -> bytes:
        return self._fragment(function={"arguments": text})

    def _whole_arguments(self, call: ToolCall) -> str:
        return arguments_text(call.arguments)

    def _fragment(self, **fields: object) -> bytes:
        return self._chunk({"tool_calls": [{"index": len(self._ids) - 1, **fields}]})

    def _closing(self, calls: Calls, tokens: Tokens) -> bytes:
        chunks = [self._chunk(extras)] if (extras := self._extras()) else []
        chunks.append(self._chunk({}, self._finish_reason(calls)))
        if self._wants_usage:
            chunks.append(event(self._envelope("chat.completion.chunk", []) | _usage(tokens), named=False))
        return b"".join([*chunks, b"data: [DONE]\n\n"])

    def _whole(self, text: str, thought: str, calls: Calls, tokens: Tokens) -> Json:
        message = {"role": "assistant", "content": text or (None if calls else ""), "refusal": None} | self._extras()
        message |= given(tool_calls=_calls(calls) or None, reasoning_content=thought or None)
        choice = {"index": 0, "message": message, "finish_reason": self._finish_reason(calls), "logprobs": None}
        return self._envelope("chat.completion", [choice]) | _usage(tokens)

    def _extras(self) -> Json:
        """The signed blocks go where other gateways put them, and come back with the client's next request."""
        signed = [block for block in as_objects(self.reader.reasoning()) if block["type"].endswith("thinking")]
        return given(thinking_blocks=signed or None, refusal=self.reader.refusal() or None)

    def _finish_reason(self, calls: Calls) -> str:
        if self.reader.refusal():
            return "content_filter"
        return "length" if self.reader.truncated else "tool_calls" if calls else "stop"

    def _chunk(self, delta: Json, finish_reason: str | None = None) -> bytes:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return event(self._envelope("chat.completion.chunk", [choice]), named=False)

    def _envelope(self, kind: str, choices: list[Json]) -> Json:
        id, created = f"chatcmpl-{self._id}", int(self._created)
        return {"id": id, "object": kind, "created": created, "model": self._model, "choices": choices}


def _calls(calls: Calls) -> list[Json]:
    return [
        {"id": id, "type": "function", "function": {"name": call.name, "arguments": arguments_text(call.arguments)}}
        for id, call in calls.items()
    ]


def _usage(tokens: Tokens) -> Json:
    cache = {"cached_tokens": tokens.cache_read, "cache_write_tokens": tokens.cache_write}
    counts = {"prompt_tokens": tokens.input, "completion_tokens": tokens.output}
    return {"usage": counts | {"total_tokens": tokens.input + tokens.output, "prompt_tokens_details": cache}}

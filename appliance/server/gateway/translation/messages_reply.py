"""A Chat Completions reply as a Messages reply."""

from appliance.domain.codec import to_json
from appliance.domain.messages import ToolCall
from appliance.domain.usage import Tokens
from appliance.models.history import wire_arguments
from appliance.models.loose import Json
from appliance.server.gateway.errors import event
from appliance.server.gateway.translation.reply import Calls, TranslatedReply


class MessagesReply(TranslatedReply):
    # The latest block, and its type while it is open.
    _index = -1
    _open = ""

    def _opening(self) -> bytes:
        # Chat Completions reports usage only at the end, where Messages allows it too.
        unfinished = {"stop_reason": None, "stop_sequence": None}
        return _event("message_start", message=self._message([], Tokens()) | unfinished)

    def _text(self, text: str) -> bytes:
        start = b"" if self._open == "text" else self._start(_text_block(""))
        return start + self._delta("text_delta", text=text)

    def _thought(self, text: str) -> bytes:
        start = b"" if self._open == "thinking" else self._start(_thinking_block(""))
        return start + self._delta("thinking_delta", thinking=text)

    def _call(self, id: str, name: str) -> bytes:
        return self._start({"type": "tool_use", "id": id, "name": name, "input": {}})

    def _arguments(self, text: str) -> bytes:
        return self._delta("input_json_delta", partial_json=text)

    def _whole_arguments(self, call: ToolCall) -> str:
        return to_json(wire_arguments(call))

    def _closing(self, calls: Calls, tokens: Tokens) -> bytes:
        events = self._stop() + _event("message_delta", delta=self._ending(calls), usage=_usage(tokens))
        return events + _event("message_stop")

    def _whole(self, text: str, thought: str, calls: Calls, tokens: Tokens) -> Json:
        content = [_thinking_block(thought)] * bool(thought) + [_text_block(text)] * bool(text) + _uses(calls)
        return self._message(content, tokens) | self._ending(calls)

    def _message(self, content: list[Json], tokens: Tokens) -> Json:
        envelope = {"id": f"msg_{self._id}", "type": "message", "role": "assistant", "model": self._model}
        return envelope | {"content": content, "usage": _usage(tokens)}

    def _ending(self, calls: Calls) -> Json:
        if refusal := self.reader.refusal():
            details = {"type": "refusal", "category": None, "explanation": refusal}
            return {"stop_reason": "refusal", "stop_sequence": None, "stop_details": details}
        reason = "max_tokens" if self.reader.truncated else "tool_use" if calls else "end_turn"
        return {"stop_reason": reason, "stop_sequence": None}

    def _start(self, block: Json) -> bytes:
        stop = self._stop()
        self._index, self._open = self._index + 1, block["type"]
        return stop + _event("content_block_start", index=self._index, content_block=block)

    def _delta(self, kind: str, **fields: str) -> bytes:
        return _event("content_block_delta", index=self._index, delta={"type": kind, **fields})

    def _stop(self) -> bytes:
        return _event("content_block_stop", index=self._index) if self._open else b""


def _event(kind: str, **fields: object) -> bytes:
    return event({"type": kind, **fields}, named=True)


def _text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def _thinking_block(text: str) -> Json:
    return {"type": "thinking", "thinking": text, "signature": ""}


def _uses(calls: Calls) -> list[Json]:
    return [{"type": "tool_use", "id": id, "name": c.name, "input": wire_arguments(c)} for id, c in calls.items()]


def _usage(tokens: Tokens) -> Json:
    return {
        "input_tokens": max(0, tokens.input - tokens.cache_read - tokens.cache_write),
        "cache_read_input_tokens": tokens.cache_read,
        "cache_creation_input_tokens": tokens.cache_write,
        "output_tokens": tokens.output,
    }

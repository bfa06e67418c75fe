"""Reads an Anthropic Messages reply."""

from collections.abc import Callable

import attrs

from appliance.domain.codec import to_json
from appliance.domain.messages import ToolCall
from appliance.domain.usage import Tokens
from appliance.models.loose import Json, as_count, as_index, as_object, as_objects, as_text
from appliance.models.wire import RECORD_SIZE, PartialCall, ReplyReader, arguments_text, tool_call, wrong_format

_FIELDS_OF_DELTAS = ("thinking", "signature", "partial_json")


@attrs.define
class _Block:
    start: Json
    pieces: dict[str, list[str]] = attrs.Factory(dict)
    text_length: int = 0

    @property
    def type(self) -> str:
        return as_text(self.start.get("type"))

    def joined(self, field: str) -> str:
        return as_text(self.start.get(field)) + "".join(self.pieces.get(field, ()))


class MessagesReader(ReplyReader):
    def __init__(self, on_text: Callable[[str], None]) -> None:
        super().__init__(on_text)
        self._blocks: list[_Block] = []
        self._by_index: dict[int | None, _Block] = {}
        self._calls: list[PartialCall] = []
        self._usage: Json = {}
        self._output_counted = False
        self._explanation = ""

    def _read_whole(self, document: Json) -> None:
        if not isinstance(document.get("content"), list):
            raise wrong_format("a Messages reply")
        for block in as_objects(document["content"]):
            self._open(None, block)
        self._stop(document, as_object(document.get("usage")))

    def _read_chunk(self, chunk: Json) -> None:
        index = as_index(chunk.get("index"))
        match chunk.get("type"):
            case "message_start":
                self._count(as_object(as_object(chunk.get("message")).get("usage")))
            case "content_block_start":
                self._open(index, as_object(chunk.get("content_block")))
            case "content_block_delta":
                self._extend(index, as_object(chunk.get("delta")))
            case "message_delta":
                self._stop(as_object(chunk.get("delta")), as_object(chunk.get("usage")))
            case "message_stop":
                self.ended = True
            case _ if chunk.get("choices"):
                raise wrong_format("a Messages stream")

    def _open(self, index: int | None, start: Json) -> _Block:
        self._grow(RECORD_SIZE + len(to_json(start)))
        block = self._by_index[index] = self._by_index[None] = _Block(start)
        self._blocks.append(block)
        if block.type == "tool_use":
            arguments = block.pieces["partial_json"] = []
            self._calls.append(PartialCall(block.joined("id"), block.joined("name"), arguments))
        block.text_length = self._say(as_text(start.get("text")))
        if thought := as_text(start.get("thinking")):
            self.on_thought(thought)
        return block

    def _extend(self, index: int | None, delta: Json) -> None:
        block = self._by_index.get(index)
        if block is None:
            kind = "text" if "text" in delta else "tool_use" if "partial_json" in delta else "thinking"
            block = self._open(index, {"type": kind})
        block.text_length += self._say(as_text(delta.get("text")))
        for field in _FIELDS_OF_DELTAS:
            if piece := as_text(delta.get(field)):
                self._grow(len(piece))
                block.pieces.setdefault(field, []).append(piece)
                if field == "thinking":
                    self.on_thought(piece)

    def _stop(self, fields: Json, usage: Json) -> None:
        self.stop_reason = as_text(fields.get("stop_reason")) or self.stop_reason
        self._explanation = as_text(as_object(fields.get("stop_details")).get("explanation"))
        # The output count at the start of a stream is a placeholder.
        self._output_counted |= bool(usage.get("output_tokens")) or not self._blocks
        self._count(usage)

    def _count(self, usage: Json) -> None:
        self._usage |= {name: value for name, value in usage.items() if value}

    def calls(self) -> tuple[ToolCall, ...]:
        return tuple(
            tool_call(block.joined("name"), block.joined("partial_json") or arguments_text(block.start.get("input")))
            for block in self._blocks
            if block.type == "tool_use"
        )

    def partial_calls(self) -> list[PartialCall]:
        return self._calls

    def tokens(self) -> Tokens | None:
        return self.prompt_tokens() if self._output_counted else None

    def prompt_tokens(self) -> Tokens | None:
        fresh, output, read, write = (
            as_count(self._usage.get(f"{part}_tokens"))
            for part in ("input", "output", "cache_read_input", "cache_creation_input")
        )
        prompt = fresh + read + write
        return Tokens(prompt, output, read, write) if prompt else None

    def refusal(self) -> str:
        refused = self.stop_reason in ("refusal", "content_filter")
        return self._explanation or self.stop_reason if refused else ""

    def reasoning(self) -> list[Json] | None:
        """The thinking blocks in their order, between placeholders for the text and the calls."""
        layout: list[Json] = []
        for block in self._blocks:
            if block.type == "text":
                layout.append({"type": "text", "length": block.text_length})
            elif block.type == "tool_use":
                layout.append({"type": "tool_use"})
            elif block.type == "redacted_thinking":
                layout.append(block.start)
            # A block that the limit cut has no signature, and would be refused.
            elif block.type == "thinking" and (block.joined("signature") or not self.truncated):
                layout.append(block.start | {field: block.joined(field) for field in ("thinking", "signature")})
        return layout if any(block["type"].endswith("thinking") for block in layout) else None

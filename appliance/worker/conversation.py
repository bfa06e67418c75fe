"""A leased run's conversation: read from the journal once, then kept in memory.

It only grows, so each model request extends the one before, until a compaction or a forget. Every change
returns the event that records it, and reading those events gives the same conversation again.
"""

import contextlib
import secrets
from collections.abc import Callable, Sequence
from typing import Any

import attrs
import msgspec

from appliance.domain.actions import OPEN, Action, ActionStatus, Evaluation, Receipt
from appliance.domain.codec import to_json, well_formed
from appliance.domain.errors import Corrupt
from appliance.domain.events import Event, Kind, State, apply_patch, empty_state, receipt_event
from appliance.domain.messages import Image, Message, Reasoning, StoredFile, ToolCall
from appliance.domain.requests import MAX_JSON_DEPTH, Request, nested_too_deeply
from appliance.domain.teams import Review
from appliance.domain.waits import Wait, WaitStatus
from appliance.models.model import Reply
from appliance.storage.blobs import Blobs
from appliance.storage.journal import Entry
from appliance.storage.rows import RunRow

# What a wire format adds around a message, in tokens.
_FRAMING = 8
# Providers scale an image down to about 1,600 tokens.
IMAGE_SIZE = 5000
_CUT_SHORT = Message("assistant", "(This request was cancelled or failed here. I will not go on with it unless asked.)")
_TOO_DEEP = "(nested too deeply)"


def size_of(text: str) -> int:
    """UTF-8 bytes and framing: no tokenizer makes more tokens than that."""
    return _FRAMING + (len(text) if text.isascii() else len(text.encode(errors="replace")))


@attrs.define
class Passage:
    """A message with the results of its calls: compaction keeps or drops it whole."""

    id: str
    run: int
    turn: int
    # Where it starts in `Conversation.messages`.
    start: int
    size: int = 0
    # From another agent.
    mail: bool = False


@attrs.frozen
class FinalReply:
    """A reply without calls, with which the model means to end the run."""

    turn: int
    text: str
    truncated: bool


@attrs.frozen
class Count:
    """The tokens that a provider counted, and the sizes that they stand for."""

    model: str
    tokens: int
    size: int
    kit_size: int


class Conversation:
    def __init__(self, run: RunRow, entries: list[Entry], blobs: Callable[[], Blobs]) -> None:
        """Blocks if there are images to load."""
        self._run_key, self._run_id, self._blobs = run.key, run.id, blobs
        self.turn = run.turn
        # The first is the instructions, which come from the configuration and not from the journal.
        self.messages = [Message("system", "")]
        self.passages: list[Passage] = []
        self.size = 0
        self.counted: Count | None = None
        self.final_reply: FinalReply | None = None
        # The fingerprint of the core documents that the model was last given, if any.
        self.core_memory = ""

        state, order = _fold(entries)
        records, calls = state["messages"], state["tool_calls"]
        for id, origin in order:
            self._replay(id, records[id], origin, calls)
        request = records[f"{run.id}.0"]
        self.request = msgspec.convert({"text": request["text"], **state["runs"][run.id]}, Request)
        self.started = bool(request.get("read"))
        # Messages that the model has not been given yet.
        self.unread = {
            id: record
            for id, record in records.items()
            if record.get("run_id") == run.id and record["role"] == "user" and not record.get("read")
        }
        own = [_action(id, record) for id, record in calls.items() if record.get("run_id") == run.id]
        self.earlier_actions = {action.id: action for action in own if action.turn != run.turn}
        self.actions = [action for action in own if action.turn == run.turn]
        self.waits = [msgspec.convert(w, Wait) for w in state["waits"].values() if w.get("run_id") == run.id]
        self.reviews = [msgspec.convert(review, Review) for review in state["reviews"].values()]
        self._results_at = self._find_results()

    @property
    def revised(self) -> bool:
        return any("version" in record for record in self.unread.values())

    @property
    def ends_with_own_turn(self) -> bool:
        """Whether the model, given this, would be answering this run."""
        return bool(self.passages) and self.passages[-1].run == self._run_key

    def open_actions(self) -> list[Action]:
        """In order, but for host calls, which come before the cell that made them."""
        actions = [action for action in self.actions if action.status in OPEN or self.open_wait(action)]
        return sorted(actions, key=lambda action: not action.cell) if len(actions) > 1 else actions

    def open_wait(self, action: Action) -> Wait | None:
        waits = (wait for wait in self.waits if wait.action_id == action.id and wait.status is WaitStatus.OPEN)
        return next(waits, None) if self.waits else None

    def read_unread(self, placed: dict[str, list[str]]) -> Event:
        """`placed` has the paths that each message's attachments were given. Blocks if there are images."""
        patch = {id: {"read": True} | ({"paths": placed[id]} if id in placed else {}) for id in self.unread}
        for id, record in self.unread.items():
            self._append_incoming(id, self._run_key, record | patch[id])
        self.unread, self.started = {}, True
        return Event(Kind.MESSAGE_RECEIVED, 0, {"messages": patch})

    def add_note(self, text: str, *, lasting: bool = False, **marks: str) -> Event:
        """A lasting note belongs to the request, and survives compaction with it."""
        id, turn, text = self.new_id("note"), 0 if lasting else self.turn + 1, well_formed(text)
        self._append(id, self._run_key, turn, Message("system", text))
        return Event(Kind.MESSAGE_SENT, turn, {"messages": {id: self._record("system", text) | marks}})

    def add_core_memory(self, text: str, fingerprint: str) -> Event:
        self.core_memory = fingerprint
        return self.add_note(text, lasting=True, memory=fingerprint)

    def add_reply(self, reply: Reply, details: dict[str, Any]) -> dict[str, Any]:
        """Start the next turn. Returns the patch."""
        patch = self.add_calls(reply.calls)
        id, text = f"{self._run_id}.{self.turn}", well_formed(reply.text)
        record = self._record("assistant", text) | details
        if self.actions:
            record["calls"] = len(self.actions)
        if reply.truncated:
            record["truncated"] = True
        if reply.reasoning:
            record["reasoning"] = reply.reasoning
        self._append_reply(id, self._run_key, self.turn, text, self.actions, reply.reasoning)
        self._results_at = len(self.messages) - len(self.actions)
        if reply.tokens:
            self._count(record, reply.tokens.input + reply.tokens.output, self.actions)
        if not self.actions:
            self.final_reply = FinalReply(self.turn, text, reply.truncated)
        return {"messages": {id: record}, **patch}

    def add_calls(self, calls: tuple[ToolCall, ...], *, check: bool = False) -> dict[str, Any]:
        """Start the next turn with calls that no model is shown. Returns the patch."""
        self.turn += 1
        self._results_at, self.actions = None, []
        marks = {"check": True} if check else {}
        records = dict([self.add_call(f"{self._run_id}.{self.turn}.{n}", call, marks) for n, call in enumerate(calls)])
        return {"tool_calls": records} if records else {}

    def add_call(self, id: str, call: ToolCall, marks: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        action = Action(id, well_formed(call.name), _as_stored(call.arguments), **marks)
        self.actions.append(action)
        record = {"run_id": self._run_id, "name": action.name, "arguments": action.arguments, "status": action.status}
        return id, record | marks

    def close(self, action: Action, receipt: Receipt, permission: Evaluation | None = None) -> Event:
        self.take_receipt(action, receipt)
        return receipt_event(action.id, self.turn, receipt, permission)

    def take_receipt(self, action: Action, receipt: Receipt) -> None:
        growth = size_of(receipt.output) - size_of(action.output) + IMAGE_SIZE * len(receipt.images)
        action.status, action.output = receipt.status, receipt.output
        action.images, action.is_json = receipt.images, receipt.is_json
        if self._results_at is not None and not action.cell:
            self.messages[self._results_at + int(action.id.rpartition(".")[2])] = self._result(action)
            self.passages[-1].size += growth
            self.size += growth

    def new_id(self, label: str) -> str:
        return f"{self._run_id}.{label}-{secrets.token_hex(4)}"

    def _record(self, role: str, text: str) -> dict[str, Any]:
        return {"run_id": self._run_id, "role": role, "text": text}

    def _replay(self, id: str, record: dict[str, Any], origin: Entry, calls: dict[str, dict[str, Any]]) -> None:
        if record["role"] == "user":
            self._append_incoming(id, origin.run, record)
        elif record["role"] == "system":
            self._append(id, origin.run, origin.turn, Message("system", record["text"]))
            self.core_memory = record.get("memory", self.core_memory)
        else:
            actions = [_action(f"{id}.{n}", calls[f"{id}.{n}"]) for n in range(record.get("calls", 0))]
            reasoning = Reasoning(**record["reasoning"]) if "reasoning" in record else None
            self._append_reply(id, origin.run, origin.turn, record["text"], actions, reasoning)
            if tokens := record.get("tokens"):
                self._count(record, tokens["input"] + tokens["output"], actions)
            if origin.run == self._run_key and not actions:
                self.final_reply = FinalReply(origin.turn, record["text"], record.get("truncated", False))

    def _append_incoming(self, id: str, run: int, record: dict[str, Any]) -> None:
        text = record["text"]
        images: tuple[Image, ...] = ()
        if paths := record.get("paths"):
            text += f"\n\nAttached, in the workspace: {', '.join(paths)}"
            images = self._images(msgspec.convert(record["attachments"], list[StoredFile]))
        self._append(id, run, 0, Message("user", text, images=images))
        self.passages[-1].mail = "from" in record

    def _append_reply(
        self, id: str, run: int, turn: int, text: str, actions: list[Action], reasoning: Reasoning | None
    ) -> None:
        calls = tuple([ToolCall(action.name, action.arguments, action.id) for action in actions])
        self._append(id, run, turn, Message("assistant", text, calls, reasoning), *map(self._result, actions))

    def _append(self, id: str, run: int, turn: int, *messages: Message) -> None:
        if self._left_hanging(run):
            # Or the model would take the next request for an addition to one that the user called off.
            self._append("", self.passages[-1].run, self.passages[-1].turn, _CUT_SHORT)
        size = sum([size_of(message.text) + IMAGE_SIZE * len(message.images) for message in messages])
        if (first := messages[0]).calls or first.reasoning:
            size += size_of(to_json((first.calls, first.reasoning)))
        self.passages.append(Passage(id, run, turn, len(self.messages), size))
        self.messages += messages
        self.size += size
        self.final_reply = None

    def _left_hanging(self, run: int) -> bool:
        """Whether the conversation ends with another run's request or results, which got no reply."""
        return bool(self.passages) and self.passages[-1].run != run and self.messages[-1].role in ("user", "tool")

    def _result(self, action: Action) -> Message:
        failed = action.status is not ActionStatus.SUCCEEDED
        return Message("tool", action.output, (), None, action.id, failed, self._images(action.images))

    def _images(self, files: Sequence[StoredFile]) -> tuple[Image, ...]:
        return tuple(filter(None, map(self._image, files))) if files else ()

    def _image(self, file: StoredFile) -> Image | None:
        # An image that was lost must not take its session with it.
        with contextlib.suppress(Corrupt):
            if file.media_type:
                with self._blobs().open(file.sha256, file.size) as blob:
                    return Image(file.media_type, blob.read())
        return None

    def _count(self, record: dict[str, Any], tokens: int, actions: list[Action]) -> None:
        results = sum([size_of(action.output) + IMAGE_SIZE * len(action.images) for action in actions])
        self.counted = Count(record["model"], tokens, self.size - results, record["kit"])

    def _find_results(self) -> int | None:
        id = f"{self._run_id}.{self.turn}"
        return next((passage.start + 1 for passage in reversed(self.passages) if passage.id == id), None)


def _action(id: str, record: dict[str, Any]) -> Action:
    return msgspec.convert({"id": id, **record}, Action)


def _fold(entries: list[Entry]) -> tuple[State, list[tuple[str, Entry]]]:
    """The state, and the ids of the messages that the model has been given, in order, with their first events."""
    state = empty_state()
    order: list[str] = []
    origins: dict[str, Entry] = {}
    for entry in entries:
        patch = msgspec.json.decode(entry.patch)
        apply_patch(state, patch)
        for id, fields in patch.get("messages", {}).items():
            if "role" in fields:
                origins[id] = entry
            if "forgotten" in fields or fields.get("keeps", ()) is None:
                # The news of an erasure, or a summary that one voided. Counts are now for another prompt.
                for message in state["messages"].values():
                    message.pop("tokens", None)
                continue
            if "keeps" in fields:
                order = [id, *fields["keeps"]]
                # Counts from before a compaction are for a longer prompt.
                for kept in fields["keeps"]:
                    state["messages"].get(kept, {}).pop("tokens", None)
            elif fields.get("read") or fields["role"] != "user":
                order.append(id)
    return state, [(id, origins[id]) for id in order if id in origins]


def _as_stored(arguments: dict[str, Any] | str) -> dict[str, Any] | str:
    """What the journal will give back, so that a call is the same before and after a restart."""
    try:
        text = to_json(arguments)
    except RecursionError:
        return _TOO_DEEP
    if text.count("[") + text.count("{") > MAX_JSON_DEPTH and nested_too_deeply(arguments):
        return _TOO_DEEP
    return msgspec.json.decode(text)  # type: ignore[no-any-return]

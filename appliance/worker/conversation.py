"""A leased run's conversation: read from the journal once, then kept in memory.

It only grows, so each model request extends the one before, until a compaction. Every change returns the
event that records it, and reading those events gives the same conversation again.
"""

import secrets
from typing import Any

import attrs
import msgspec

from appliance.domain.actions import OPEN, Action, ActionStatus, Evaluation, Receipt
from appliance.domain.codec import to_json, well_formed
from appliance.domain.events import Event, Kind, apply_patch, empty_state, receipt_event
from appliance.domain.messages import Message, Reasoning, ToolCall
from appliance.domain.requests import Request, nested_too_deeply
from appliance.domain.waits import Wait, WaitStatus
from appliance.models.model import Reply
from appliance.storage.journal import Entry
from appliance.storage.rows import RunRow

# What a wire format adds around a message, in tokens.
_FRAMING = 8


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


class Conversation:
    def __init__(self, run: RunRow, entries: list[Entry]) -> None:
        self._run_key, self._run_id = run.key, run.id
        self.turn = run.turn
        # The first is the instructions, which come from the configuration and not from the journal.
        self.messages = [Message("system", "")]
        self.passages: list[Passage] = []
        self.size = 0
        # The latest count by a provider: its model, the tokens, and the size that they stand for.
        self.counted: tuple[str, int, int] | None = None

        state = empty_state()
        order: list[str] = []
        origins: dict[str, Entry] = {}
        for entry in entries:
            patch = msgspec.json.decode(entry.patch)
            apply_patch(state, patch)
            for id, fields in patch.get("messages", {}).items():
                origins.setdefault(id, entry)
                if "keeps" in fields:
                    order = [id, *fields["keeps"]]
                    # Counts from before a compaction are for a longer prompt.
                    for kept in fields["keeps"]:
                        state["messages"][kept].pop("tokens", None)
                elif fields.get("read") or fields["role"] != "user":
                    order.append(id)
        records, calls = state["messages"], state["tool_calls"]
        for id in order:
            self._replay(id, records[id], origins[id], calls)

        self._request_record = state["runs"][run.id]
        self._text: str = records[f"{run.id}.0"]["text"]
        self.started = bool(records[f"{run.id}.0"].get("read"))
        # User messages that the model has not been given yet.
        self.unread = {
            id: record["text"]
            for id, record in records.items()
            if record.get("run_id") == run.id and record["role"] == "user" and not record.get("read")
        }
        own = [_action(id, record) for id, record in calls.items() if record.get("run_id") == run.id]
        self.earlier_actions = {action.id: action for action in own if action.turn != run.turn}
        self.actions = [action for action in own if action.turn == run.turn]
        self.waits = [msgspec.convert(wait, Wait) for wait in state["waits"].values() if wait.get("run_id") == run.id]
        self._results_at = self._find_results()

    @property
    def request(self) -> Request:
        return msgspec.convert({"text": self._text, **self._request_record}, Request)

    @property
    def ends_with_own_turn(self) -> bool:
        """Whether the model, given this, would be answering this run."""
        return bool(self.passages) and self.passages[-1].run == self._run_key and self.messages[-1].role != "assistant"

    def open_actions(self) -> list[Action]:
        return [action for action in self.actions if action.status in OPEN or self.open_wait(action)]

    def open_wait(self, action: Action) -> Wait | None:
        waits = (wait for wait in self.waits if wait.action_id == action.id and wait.status is WaitStatus.OPEN)
        return next(waits, None) if self.waits else None

    def gaps(self) -> tuple[str, ...]:
        actions = (*self.earlier_actions.values(), *self.actions)
        return tuple(action.gap for action in actions if action.status is ActionStatus.UNKNOWN)

    def read_unread(self) -> Event:
        for id, text in self.unread.items():
            self._append(id, self._run_key, 0, Message("user", text))
        event = Event(Kind.MESSAGE_RECEIVED, 0, {"messages": {id: {"read": True} for id in self.unread}})
        self.unread, self.started = {}, True
        return event

    def add_note(self, text: str, *, lasting: bool = False) -> Event:
        """A lasting note belongs to the request, and survives compaction with it."""
        id, turn, text = self.new_id("note"), 0 if lasting else self.turn + 1, well_formed(text)
        self._append(id, self._run_key, turn, Message("system", text))
        return Event(Kind.MESSAGE_SENT, turn, {"messages": {id: self._record("system", text)}})

    def add_reply(self, reply: Reply, details: dict[str, Any]) -> dict[str, Any]:
        """Start the next turn. Returns the patch."""
        patch = self.add_calls(reply.calls)
        id, text = f"{self._run_id}.{self.turn}", well_formed(reply.text)
        record = self._record("assistant", text) | details
        if self.actions:
            record["calls"] = len(self.actions)
        if reply.reasoning:
            record["reasoning"] = reply.reasoning
        self._append_reply(id, self._run_key, self.turn, text, self.actions, reply.reasoning)
        self._results_at = len(self.messages) - len(self.actions)
        if reply.tokens:
            self._count(details["model"], reply.tokens.input + reply.tokens.output, self.actions)
        return {"messages": {id: record}, **patch}

    def add_calls(self, calls: tuple[ToolCall, ...]) -> dict[str, Any]:
        """Start the next turn with calls that no model is shown. Returns the patch."""
        self.earlier_actions |= {a.id: a for a in self.actions if a.status is ActionStatus.UNKNOWN}
        self.turn += 1
        self._results_at = None
        self.actions = [
            Action(f"{self._run_id}.{self.turn}.{position}", well_formed(call.name), _as_stored(call.arguments))
            for position, call in enumerate(calls)
        ]
        records = {
            action.id: {
                "run_id": self._run_id,
                "name": action.name,
                "arguments": action.arguments,
                "status": action.status,
            }
            for action in self.actions
        }
        return {"tool_calls": records} if records else {}

    def close(self, action: Action, receipt: Receipt, permission: Evaluation | None = None) -> Event:
        self.take_receipt(action, receipt)
        return receipt_event(action.id, self.turn, receipt, permission)

    def take_receipt(self, action: Action, receipt: Receipt) -> None:
        growth = size_of(receipt.output) - size_of(action.output)
        action.status, action.output = receipt.status, receipt.output
        if self._results_at is not None:
            self.messages[self._results_at + int(action.id.rpartition(".")[2])] = _result(action)
            self.passages[-1].size += growth
            self.size += growth

    def new_id(self, label: str) -> str:
        return f"{self._run_id}.{label}-{secrets.token_hex(4)}"

    def _record(self, role: str, text: str) -> dict[str, Any]:
        return {"run_id": self._run_id, "role": role, "text": text}

    def _replay(self, id: str, record: dict[str, Any], origin: Entry, calls: dict[str, dict[str, Any]]) -> None:
        if record["role"] != "assistant":
            self._append(id, origin.run, origin.turn, Message(record["role"], record["text"]))
            return
        actions = [_action(f"{id}.{n}", calls[f"{id}.{n}"]) for n in range(record.get("calls", 0))]
        reasoning = Reasoning(**record["reasoning"]) if "reasoning" in record else None
        self._append_reply(id, origin.run, origin.turn, record["text"], actions, reasoning)
        if tokens := record.get("tokens"):
            self._count(record["model"], tokens["input"] + tokens["output"], actions)

    def _append_reply(
        self, id: str, run: int, turn: int, text: str, actions: list[Action], reasoning: Reasoning | None
    ) -> None:
        calls = tuple([ToolCall(action.name, action.arguments, action.id) for action in actions])
        self._append(id, run, turn, Message("assistant", text, calls, reasoning), *map(_result, actions))

    def _append(self, id: str, run: int, turn: int, *messages: Message) -> None:
        size = sum([size_of(message.text) for message in messages])
        if (first := messages[0]).calls or first.reasoning:
            size += size_of(to_json((first.calls, first.reasoning)))
        self.passages.append(Passage(id, run, turn, len(self.messages), size))
        self.messages += messages
        self.size += size

    def _count(self, model: str, tokens: int, actions: list[Action]) -> None:
        self.counted = model, tokens, self.size - sum([size_of(action.output) for action in actions])

    def _find_results(self) -> int | None:
        id = f"{self._run_id}.{self.turn}"
        return next((passage.start + 1 for passage in reversed(self.passages) if passage.id == id), None)


def _action(id: str, record: dict[str, Any]) -> Action:
    return msgspec.convert({"id": id, **record}, Action)


def _result(action: Action) -> Message:
    return Message("tool", action.output, call_id=action.id, failed=action.status is not ActionStatus.SUCCEEDED)


def _as_stored(arguments: dict[str, Any] | str) -> dict[str, Any] | str:
    """What the journal will give back, so that a call is the same before and after a restart."""
    if nested_too_deeply(arguments):
        return "(nested too deeply)"
    return msgspec.json.decode(to_json(arguments))  # type: ignore[no-any-return]

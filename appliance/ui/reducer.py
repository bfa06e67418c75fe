"""The reducer: frames in, one session's state out, with what changed. No I/O."""

from collections.abc import Iterable, Mapping
from typing import Any

import attrs

from appliance.domain.actions import OPEN
from appliance.domain.events import DRAFT, HEARTBEAT, SNAPSHOT, Patch, State, apply_patch, empty_state
from appliance.domain.runs import ENDED, Status

Record = dict[str, Any]

# The parts of a view that are not journaled, under the names that `Changes` gives them.
DRAFTS, OUTPUTS, HEARTBEATS = "drafts", "outputs", "heartbeats"

_OUTPUT_KEPT = 64_000
# What a record has from its first event on. A patch without it is for one that a snapshot left out.
_BIRTHMARKS = {
    "runs": {"status", "delivery", "version"},
    "messages": {"role"},
    "tool_calls": {"name"},
    "waits": {"kind"},
}


@attrs.frozen
class Draft:
    """Growing text: a model's reply so far, or the latest output of a tool call."""

    text: str
    # Where `text` begins within the whole. Only a tool call's output loses its start.
    start: int = 0
    attempt: int | None = None

    @property
    def end(self) -> int:
        return self.start + len(self.text)


@attrs.define
class Changes:
    """What to draw again. After a `reset`, everything."""

    reset: bool = False
    # (collection, id), in the order of their first change. One that is no longer in the view was removed.
    keys: dict[tuple[str, str], None] = attrs.Factory(dict)

    def __bool__(self) -> bool:
        return self.reset or bool(self.keys)

    def ids(self, collection: str) -> list[str]:
        return [id for name, id in self.keys if name == collection]

    def note(self, collection: str, ids: Iterable[str]) -> None:
        for id in ids:
            self.keys[collection, id] = None

    def absorb(self, later: "Changes") -> None:
        self.reset |= later.reset
        self.keys |= later.keys


class OutOfStep(Exception):
    """An event was skipped. The view needs the replay after its `seq`."""


class SessionView:
    """One session as a client knows it. Records are in the order in which they came to be."""

    def __init__(self, id: str) -> None:
        self.id = id
        # None until the first snapshot or event.
        self.seq: int | None = None
        # What to ask for to get the page of older records, or None if there is none.
        self.before: int | None = None
        self.state: State = empty_state()
        self.deleted = False
        # By run, by tool call, and by run.
        self.drafts: dict[str, Draft] = {}
        self.outputs: dict[str, Draft] = {}
        self.heartbeats: dict[str, Record] = {}
        # Patches to records that are older than the snapshot. They stay out of `state` until a page completes them.
        self.fragments: State = {}
        # By run: the last attempt whose result is journaled. A draft from another process may come after it.
        self._settled: dict[str, int] = {}

    @property
    def session(self) -> Record:
        return self.state["session"].get(self.id, {})

    @property
    def open_waits(self) -> list[Record]:
        return [wait for wait in self.state["waits"].values() if wait["status"] == "open"]

    @property
    def fragment_count(self) -> int:
        return sum(map(len, self.fragments.values()))

    def snapshot(self) -> Record:
        """The view as a `session_runtime_state` frame. It shares the view's records."""
        return {"kind": SNAPSHOT, "session_id": self.id, "seq": self.seq, "before": self.before, "state": self.state}

    def apply(self, *frames: Mapping[str, Any], changes: Changes | None = None) -> Changes:
        """An event that was already applied changes nothing. Raises OutOfStep."""
        changes = Changes() if changes is None else changes
        for frame in frames:
            kind = frame["kind"]
            if "patch" in frame and "seq" in frame:
                self._apply_event(frame, changes)
            elif kind == SNAPSHOT or "patch" in frame:
                # The only patch without a seq is that of a session's deletion.
                self._reset(frame)
                self.deleted, changes.reset = kind != SNAPSHOT, True
            elif kind == DRAFT:
                (self._extend_output if "tool_call" in frame else self._extend_draft)(frame, changes)
            elif kind == HEARTBEAT and self._is_unfinished(frame["run_id"]):
                self.heartbeats[frame["run_id"]] = {"at": frame["at"], "activity": frame.get("activity")}
                changes.note(HEARTBEATS, [frame["run_id"]])
        return changes

    def merge(self, page: Mapping[str, Any]) -> Changes:
        """Add the records of a page, or of a later snapshot, that the view lacks.

        Those that it has are left to the events, whether the page was read before or after them.
        """
        changes = Changes()
        for collection, records in page["state"].items():
            known, fragments = self.state.get(collection, {}), self.fragments.get(collection, {})
            if new := {id: record | fragments.pop(id, {}) for id, record in records.items() if id not in known}:
                self.state[collection] = _interleave(records, new, known)
                changes.note(collection, new)
        self.fragments = {collection: records for collection, records in self.fragments.items() if records}
        if self.before is not None and (page["before"] or 0) < self.before:
            self.before = page["before"]
        return changes

    def _reset(self, snapshot: Mapping[str, Any]) -> None:
        self.seq, self.before = snapshot.get("seq"), snapshot.get("before")
        self.state = empty_state()
        apply_patch(self.state, snapshot.get("state", {}))
        self.drafts, self.outputs, self.heartbeats, self.fragments, self._settled = {}, {}, {}, {}, {}

    def _apply_event(self, event: Mapping[str, Any], changes: Changes) -> None:
        expected = (self.seq or 0) + 1
        if event["seq"] < expected:
            return
        if event["seq"] > expected:
            raise OutOfStep(f"event {event['seq']} of the session {self.id!r} came in place of {expected}")
        self.seq = expected
        patch = event["patch"] if self.before is None else self._without_fragments(event["patch"])
        apply_patch(self.state, patch)
        for collection, records in patch.items():
            changes.note(collection, records)
        self._end_live_parts(event["run_id"], patch, changes)

    def _without_fragments(self, patch: Patch) -> Patch:
        whole: Patch = {}
        for collection, records in patch.items():
            for id, fields in records.items():
                if id in self.state.get(collection, ()) or fields is None or _is_whole(collection, fields):
                    whole.setdefault(collection, {})[id] = fields
                else:
                    apply_patch(self.fragments, {collection: {id: fields}})
        return whole

    def _end_live_parts(self, run_id: str, patch: Patch, changes: Changes) -> None:
        # A run's own event books its attempt, whether that gave a message, failed or was interrupted.
        if usage := patch.get("usage", {}).get(run_id):
            self._settled[run_id] = usage["calls"]
            if (draft := self.drafts.get(run_id)) and (draft.attempt or 0) <= usage["calls"]:
                _drop(self.drafts, DRAFTS, run_id, changes)
        for id, fields in patch.get("runs", {}).items():
            if fields is None or fields.get("status", Status.RUNNING) != Status.RUNNING:
                _drop(self.drafts, DRAFTS, id, changes)
                _drop(self.heartbeats, HEARTBEATS, id, changes)
        for id in patch.get("tool_calls", ()) if self.outputs else ():
            if not self._is_open(id):
                _drop(self.outputs, OUTPUTS, id, changes)

    def _extend_draft(self, frame: Mapping[str, Any], changes: Changes) -> None:
        run_id, attempt, offset = frame["run_id"], frame["attempt"], frame["offset"]
        draft = self.drafts.get(run_id)
        known = draft.text if draft and draft.attempt == attempt else ""
        over = attempt <= self._settled.get(run_id, 0) or not self._is_unfinished(run_id)
        # After a gap, the text stands still until the server sends it whole, or the message comes.
        if not over and offset <= len(known) < offset + len(frame["text"]):
            self.drafts[run_id] = Draft(known[:offset] + frame["text"], 0, attempt)
            changes.note(DRAFTS, [run_id])

    def _extend_output(self, frame: Mapping[str, Any], changes: Changes) -> None:
        id, start, text = frame["tool_call"], frame["offset"], frame["text"]
        if not self._is_open(id):
            return
        if (known := self.outputs.get(id)) and known.start <= start <= known.end:
            start, text = known.start, known.text[: start - known.start] + text
        cut = max(0, len(text) - _OUTPUT_KEPT)
        self.outputs[id] = Draft(text[cut:], start + cut)
        changes.note(OUTPUTS, [id])

    def _is_unfinished(self, run_id: str) -> bool:
        return run_id in self.state["runs"] and self.state["runs"][run_id]["status"] not in ENDED

    def _is_open(self, call_id: str) -> bool:
        return self.state["tool_calls"].get(call_id, {}).get("status") in OPEN


def _is_whole(collection: str, fields: Record) -> bool:
    return fields.keys() >= _BIRTHMARKS.get(collection, set())


def _drop(part: dict[str, Any], name: str, id: str, changes: Changes) -> None:
    if part.pop(id, None) is not None:
        changes.note(name, [id])


def _interleave(order: Iterable[str], new: dict[str, Record], known: dict[str, Record]) -> dict[str, Record]:
    """Each new record goes after the known one that precedes it in `order`, and else first."""
    following: dict[str | None, list[str]] = {}
    anchor = None
    for id in order:
        if id in known:
            anchor = id
        else:
            following.setdefault(anchor, []).append(id)
    merged = {id: new[id] for id in following.get(None, ())}
    for id, record in known.items():
        merged[id] = record
        merged.update((later, new[later]) for later in following.get(id, ()))
    return merged

"""Events, and the fold that turns them into state.

An event is a patch, `{collection: {id: {field: value}}}`: listed fields replace the old ones and a null
record deletes it. Each event belongs to one turn of one run (turn 0 is the run itself), and so does every
record but `session`, `agents` and `usage`. That is the index from records to their events.
"""

import datetime
import enum
import functools
import json
from typing import Any

import attrs

from appliance.domain.actions import Evaluation, Receipt
from appliance.domain.codec import to_json

State = dict[str, dict[str, dict[str, Any]]]
Patch = dict[str, dict[str, Any]]

COLLECTIONS = (
    *("session", "runs", "agents", "messages", "tool_calls"),
    *("waits", "reviews", "changes", "artifacts", "usage", "errors"),
)
SNAPSHOT = "session_runtime_state"
DRAFT = "draft"
HEARTBEAT = "agent_heartbeat"


class Kind(enum.StrEnum):
    TASK_CREATED = "task_created"
    TASK_UPDATED = "task_updated"
    TASK_DISPATCHED = "task_dispatched"
    TASK_COMPLETED = "task_completed"
    TASK_FAILED = "task_failed"
    TASK_BLOCKED = "task_blocked"
    AGENT_STARTED = "agent_started"
    AGENT_EXITED = "agent_exited"
    AGENT_RESULT = "agent_result"
    TOOL_CALL_STARTED = "tool_call_started"
    TOOL_CALL_COMPLETED = "tool_call_completed"
    MESSAGE_SENT = "message_sent"
    MESSAGE_RECEIVED = "message_received"
    REVIEW_REQUESTED = "review_requested"
    REVIEW_COMPLETED = "review_completed"
    CODE_CHANGED = "code_changed"
    GIT_OPERATION = "git_operation"
    SESSION_STATUS_CHANGED = "session_status_changed"
    SESSION_ERROR = "session_error"
    ERROR = "error"
    BLOCKED = "blocked"


@attrs.frozen
class Event:
    """An event on its way to the journal. The patch is encoded at once, so nothing can alter it later."""

    kind: Kind
    turn: int
    patch: str = attrs.field(converter=to_json)


@attrs.frozen
class Frame:
    """What clients receive, encoded once for all of them. A draft has no seq."""

    kind: str
    session_id: str
    seq: int | None
    json: str

    @property
    def data(self) -> dict[str, Any]:
        return dict(json.loads(self.json))


def event_frame(session_id: str, seq: int, run_id: str, kind: str, at: float, patch: str) -> Frame:
    head = to_json({"kind": kind, "session_id": session_id, "seq": seq, "run_id": run_id, "at": timestamp(at)})
    return Frame(kind, session_id, seq, f'{head[:-1]},"patch":{patch}}}')


def live_frame(kind: str, session_id: str, run_id: str, **fields: object) -> Frame:
    """A draft or a heartbeat: never journaled, and best effort."""
    return Frame(kind, session_id, None, to_json({"kind": kind, "session_id": session_id, "run_id": run_id} | fields))


def empty_snapshot(session_id: str) -> Frame:
    data = {"kind": SNAPSHOT, "session_id": session_id, "seq": 0, "before": None, "state": empty_state()}
    return Frame(SNAPSHOT, session_id, 0, to_json(data))


def deletion_frame(session_id: str) -> Frame:
    """The last frame of a session. Its journal is gone, so it has no seq."""
    data = {"kind": Kind.SESSION_STATUS_CHANGED, "session_id": session_id, "patch": {"session": {session_id: None}}}
    return Frame(Kind.SESSION_STATUS_CHANGED, session_id, None, to_json(data))


def receipt_event(action_id: str, turn: int, receipt: Receipt, permission: Evaluation | None = None) -> Event:
    record: dict[str, object] = {"status": receipt.status, "output": receipt.output, "duration_ms": receipt.duration_ms}
    if receipt.confirmed:
        record["confirmed"] = True
    if receipt.images:
        record["images"] = receipt.images
    if permission:
        record["permission"] = permission
    return Event(Kind.TOOL_CALL_COMPLETED, turn, {"tool_calls": {action_id: record}})


def empty_state() -> State:
    return {collection: {} for collection in COLLECTIONS}


def apply_patch(state: State, patch: Patch) -> None:
    for collection, changes in patch.items():
        records = state.setdefault(collection, {})
        for id, fields in changes.items():
            if fields is None:
                records.pop(id, None)
            else:
                records.setdefault(id, {}).update(fields)


@functools.lru_cache(maxsize=64)
def timestamp(unix_time: float) -> str:
    moment = datetime.datetime.fromtimestamp(unix_time, datetime.UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")

"""Read-only views over time. Records carry no times, so these come from the events."""

from typing import Any, Literal

import attrs
import msgspec

from appliance.domain.actions import OPEN
from appliance.domain.events import Kind, Patch, apply_patch, empty_state
from appliance.domain.requests import Identity
from appliance.domain.usage import Usage
from appliance.domain.waits import WaitStatus
from appliance.storage.database import Connection
from appliance.storage.rows import decode_run, decode_session
from appliance.storage.states import find_run, members, visible_to

_TIMELINE_EVENTS = 3000
_TOP_SESSIONS = 10


@attrs.define
class Span:
    id: str
    run_id: str
    kind: Literal["model", "tool", "wait"]
    name: str
    status: str
    # Unix time. It has no end while it lasts.
    start: float
    end: float | None = None


@attrs.frozen
class Timeline:
    spans: list[Span]
    # Earlier calls were left out.
    truncated: bool
    now: float


@attrs.define
class Total:
    runs: int = 0
    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    usd: float = 0.0
    # Some calls had no known price, and are not in `usd`.
    unpriced: bool = False

    def add(self, used: Usage) -> None:
        self.runs += 1
        self.calls += used.calls
        self.input_tokens += used.input_tokens
        self.output_tokens += used.output_tokens
        self.usd += used.priced_usd
        self.unpriced |= used.usd is None


@attrs.frozen
class SessionTotal:
    id: str
    title: str
    total: Total


@attrs.frozen
class UsageReport:
    total: Total
    steps: list[Total]
    # Those with the most tokens.
    sessions: list[SessionTotal]


def timeline(connection: Connection, identity: Identity, run_id: str) -> Timeline:
    """The latest model calls, tool calls and waits of a run and its team."""
    connection.begin()
    run, _ = find_run(connection, identity, run_id)
    ids = {each.key: each.id for each in (run, *members(connection, [run.key]))}
    # The patches are fetched apart, so that those of a long run need not all be sorted.
    latest = "select seq from lingxi.events where run in (?*) and turn > 0 order by seq desc limit ?"
    seqs = [seq for (seq,) in connection.query(latest, list(ids), _TIMELINE_EVENTS)]
    sql = "select run, at, patch from lingxi.events where session = ? and seq in (?*) order by seq"
    spans: dict[str, Span] = {}
    state = empty_state()
    for key, at, text in connection.query(sql, run.session, seqs) if seqs else []:
        apply_patch(state, patch := msgspec.json.decode(text))
        _add_spans(spans, state, patch, ids[key], at)
    return Timeline(
        sorted(spans.values(), key=lambda span: span.start), len(seqs) == _TIMELINE_EVENTS, connection.clock()
    )


def _add_spans(spans: dict[str, Span], state: Patch, patch: Patch, run_id: str, at: float) -> None:
    for id, message in _records(patch, "messages"):
        if "model" in message:
            spans[id] = Span(id, run_id, "model", message["model"], "succeeded", at - message["duration_ms"] / 1000, at)
    for id, error in _records(patch, "errors"):
        spans[f"error {id}"] = Span(f"error {id}", run_id, "model", error["model"], "failed", at, at)
    for id, call in _records(patch, "tool_calls"):
        status, name = call.get("status"), state["tool_calls"][id].get("name")
        if name and status == "running":
            spans[id] = Span(id, run_id, "tool", name, status, at)
        elif name and status and status not in OPEN:
            began = at - (call.get("duration_ms") or 0) / 1000
            spans[id] = Span(
                id, run_id, "tool", name, status, min(began, spans[id].start) if id in spans else began, at
            )
    for id, wait in _records(patch, "waits"):
        if wait.get("status") == WaitStatus.OPEN:
            spans[id] = Span(id, run_id, "wait", wait["kind"], "waiting", at)
        elif id in spans and spans[id].end is None:
            spans[id].status, spans[id].end = state["waits"][id]["status"], at


def _records(patch: Patch, collection: str) -> list[tuple[str, dict[str, Any]]]:
    return [(id, fields) for id, fields in patch.get(collection, {}).items() if fields]


def usage(connection: Connection, identity: Identity, since: float, step: float, count: int) -> UsageReport:
    """A run counts, with its team, at the time of its request."""
    connection.begin()
    visible, owner = visible_to(identity)
    active = f"from lingxi.sessions where {visible} and updated_at >= ?"
    sql = f"""
    select e.session, e.at, r.doc from lingxi.events e join lingxi.runs r on r.key = e.run
    where e.session in (select key {active}) and e.kind = '{Kind.TASK_CREATED}' and e.at >= ? and r.parent is null"""
    total, steps = Total(), [Total() for _ in range(count)]
    by_session: dict[int, Total] = {}
    for session, at, doc in connection.query(sql, *owner, since, since):
        used = decode_run(doc).usage
        for each in (total, steps[min(int((at - since) / step), count - 1)], by_session.setdefault(session, Total())):
            each.add(used)
    top = sorted(by_session, key=lambda key: -by_session[key].input_tokens - by_session[key].output_tokens)
    top = top[:_TOP_SESSIONS]
    rows = connection.query("select key, doc, seq from lingxi.sessions where key in (?*)", top) if top else []
    named = {key: decode_session(doc, seq) for key, doc, seq in rows}
    return UsageReport(total, steps, [SessionTotal(named[key].id, named[key].title, by_session[key]) for key in top])

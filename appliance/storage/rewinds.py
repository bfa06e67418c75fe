"""The journal's side of a rewind: what happened since a point, and the event that skips it."""

from collections.abc import Iterator
from typing import Any

import attrs
import msgspec

from appliance.domain.errors import Conflict, InvalidRequest
from appliance.domain.events import Event, Kind, State
from appliance.domain.requests import Identity
from appliance.domain.rewinds import RewindPoint
from appliance.storage import journal
from appliance.storage.database import Connection
from appliance.storage.rows import SessionRow
from appliance.storage.states import find_run, find_session, not_found
from appliance.storage.transaction import Transaction

Ranges = tuple[tuple[int, int], ...]


@attrs.frozen
class Stretch:
    """The part of a journal that a rewind takes back."""

    session: SessionRow
    state: State
    # What actions and earlier rewinds did to the files, in order, as pairs of checkpoints.
    steps: list[tuple[str, str]]
    # What the conversation leaves out afterwards.
    skipped: Ranges
    # The earlier rewinds' records, by id.
    rewinds: dict[str, dict[str, Any]]


def since(connection: Connection, identity: Identity, session_id: str, point: RewindPoint) -> Stretch:
    connection.begin()
    session = find_session(connection, identity, session_id)
    sql = f"select seq, patch from lingxi.events where session = ? and turn = 0 and kind = '{Kind.CODE_CHANGED}'"
    rewinds = {
        id: record | {"seq": seq}
        for seq, patch in sorted(connection.query(sql, session.key))
        for id, record in msgspec.json.decode(patch)["changes"].items()
    }
    if point.undo is not None and point.undo not in rewinds:
        raise not_found("rewind", point.undo)
    first = rewinds[point.undo]["seq"] if point.undo is not None else _first_seq(connection, identity, session, point)
    earlier = [record["skipped"] for record in rewinds.values() if record["seq"] < first]
    skipped = (*(tuple(pair) for pair in (earlier[-1] if earlier else ())), (first, session.seq))
    rows = connection.query(
        "select seq, run, turn, patch from lingxi.events where session = ? and seq >= ?", session.key, first
    )
    entries = sorted(journal.Entry(*row) for row in rows)
    return Stretch(session, journal.fold(entries), list(_steps(entries)), skipped, rewinds)


def record(tx: Transaction, stretch: Stretch, id: str, fields: dict[str, Any]) -> None:
    run = tx.run(stretch.session.latest_key)
    session = tx.session_of(run)
    if id in journal.turn_state(tx, run, 0)["changes"]:
        return
    # The files have been restored by now, so a run that slipped in does not stop this.
    session.rewound, session.history_from = stretch.skipped, 0
    tx.save(session)
    tx.emit(run, Event(Kind.CODE_CHANGED, 0, {"changes": {id: {"skipped": stretch.skipped, **fields}}}))


def require_idle(session: SessionRow) -> None:
    if session.active_id:
        raise Conflict(f"the run {session.active_id!r} is in progress; cancel it, or wait, before you rewind")


def _steps(entries: list[journal.Entry]) -> Iterator[tuple[str, str]]:
    for patch in (msgspec.json.decode(entry.patch) for entry in entries if '"step"' in entry.patch):
        for fields in (*patch.get("tool_calls", {}).values(), *patch.get("changes", {}).values()):
            if "step" in fields:
                yield tuple(fields["step"])


def _first_seq(connection: Connection, identity: Identity, session: SessionRow, point: RewindPoint) -> int:
    run, _ = find_run(connection, identity, point.run_id or "")
    if run.session != session.key or run.parent:
        raise InvalidRequest(f"{run.id!r} is not a request of this session")
    # A request is journaled when it is sent, which may be in the middle of the run before it.
    kind = "" if point.turn else f"and kind = '{Kind.TASK_DISPATCHED}'"
    seqs = connection.query(
        f"select seq from lingxi.events where run = ? and turn = ? {kind}", run.key, point.turn or 0
    )
    if not seqs:
        raise InvalidRequest(f"the run {run.id!r} {f'has no turn {point.turn}' if point.turn else 'never started'}")
    return int(min(seqs)[0])

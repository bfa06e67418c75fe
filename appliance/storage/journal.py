"""Reading the journal: replay, snapshots, and a conversation's history."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec

from appliance.domain.actions import Action
from appliance.domain.codec import to_json
from appliance.domain.events import SNAPSHOT, Event, Frame, Kind, State, apply_patch, empty_state, event_frame
from appliance.domain.requests import Identity
from appliance.storage.database import Connection
from appliance.storage.rows import RunRow, SessionRow, decode_run, decode_session, decode_wait
from appliance.storage.states import agent_record, find_session, members, session_record
from appliance.storage.transaction import Transaction

WINDOW = 400
_REPLAY_EVENTS = 500
# A replay of large events is read in smaller pieces.
_REPLAY_CHARACTERS = 4_000_000


class Entry(NamedTuple):
    seq: int
    run: int
    turn: int
    patch: str


def replay(connection: Connection, session: SessionRow, after: int) -> list[Frame]:
    """The next events after a seq."""
    sql = """
    select e.seq, r.name, e.kind, e.at, e.patch from lingxi.events e join lingxi.runs r on r.key = e.run
    where e.session = ? and e.seq > ? and e.seq <= ? order by e.seq"""
    frames: list[Frame] = []
    size, count = 0, 16
    while size < _REPLAY_CHARACTERS and len(frames) < _REPLAY_EVENTS:
        rows = connection.query(sql, session.key, after, after + count)
        for seq, run_name, kind, at, patch in rows:
            frames.append(event_frame(session.id, seq, run_name.rpartition("/")[2], kind, at, patch))
            size += len(patch)
        if len(rows) < count:
            break
        after += count
        count *= 2
    return frames


def snapshot(connection: Connection, identity: Identity, session_id: str, before: int | None = None) -> Frame:
    """Every open record and those of the latest events; or, with `before`, those of earlier events.

    Each record is whole and current, so pages merge in any order. `before` in the frame is what to ask
    for next, or null at the start of the journal.
    """
    connection.begin()
    session = find_session(connection, identity, session_id)
    last = session.seq if before is None else min(before - 1, session.seq)
    first = max(1, last - WINDOW + 1)
    window = "select run, turn from lingxi.events where session = ? and seq >= ? and seq <= ?"
    turns = set(connection.query(window, session.key, first, last))
    runs = _runs(connection, "key in (?*)", list({run for run, _ in turns}))
    if before is None:
        waits = "select doc from lingxi.waits where session = ? and status = 'open'"
        turns |= {((row := decode_wait(doc)).run, row.turn) for (doc,) in connection.query(waits, session.key)}
        unfinished = _runs(connection, "session = ? and position is not null", session.key)
        turns |= {(run.key, run.turn) for run in unfinished.values()}
        runs |= unfinished
        runs |= _runs(connection, "key in (?*)", list({run for run, _ in turns} - runs.keys()))
    # A task graph is shown whole.
    runs |= _runs(connection, "key in (?*)", list({run.root for run in runs.values() if run.root} - runs.keys()))
    runs |= {task.key: task for task in members(connection, [key for key, run in runs.items() if run.team_size])}
    state = fold(_entries_of(connection, turns | {(run, 0) for run in runs}))
    state["session"] = {session.id: session_record(session)}
    state["agents"] = {run.id: agent_record(run) for run in runs.values()}
    state["usage"] = {run.id: msgspec.to_builtins(run.usage) for run in runs.values()}
    head = {"kind": SNAPSHOT, "session_id": session.id, "seq": session.seq}
    return Frame(
        SNAPSHOT, session.id, session.seq, to_json(head | {"before": first if first > 1 else None, "state": state})
    )


def history(connection: Connection, session: SessionRow, run: RunRow) -> list[Entry]:
    """What a claimed run needs: the events since the last compaction, and the requests behind them.

    A task has a conversation of its own, and a session's root runs share one.
    """
    connection.begin()
    if (run if run.parent else session).history_from:
        # A forget may have voided the summary since the worker last saw these rows.
        run = _runs(connection, "key = ?", run.key).get(run.key, run)
        [row] = connection.query("select doc, seq from lingxi.sessions where key = ?", session.key)
        session = decode_session(*row)
    select = "select e.seq, e.run, e.turn, e.patch from lingxi.events e"
    if run.parent:
        rows = connection.query(f"{select} where e.run = ? and e.seq >= ?", run.key, run.history_from)
    else:
        roots = "join lingxi.runs r on r.key = e.run where e.session = ? and e.seq >= ? and r.parent is null"
        rows = connection.query(f"{select} {roots}", session.key, session.history_from)
    entries = [Entry(*row) for row in rows]
    if (run if run.parent else session).history_from or session.rewound:
        requests = _entries_of(connection, {(key, 0) for key in {run.key, *(entry.run for entry in entries)}})
        entries = [
            entry
            for entry in {*requests, *entries}
            if entry.run == run.key or not any(first <= entry.seq <= last for first, last in session.rewound)
        ]
    return sorted(entries)


def start_epoch(tx: Transaction, run: RunRow, first_kept: tuple[int, int] | None) -> None:
    """From now on, history is read from the first event of this (run, turn), or else from the next event."""
    session = tx.session_of(run)
    tx.flush()
    owner = run if run.parent else session
    owner.history_from = _entries_of(tx.connection, {first_kept})[0].seq if first_kept else session.seq + 1
    tx.save(owner)


def first_histories(tx: Transaction, runs: list[int]) -> dict[int, list[Entry]]:
    """For runs that have not taken a step yet, in one query."""
    tx.flush()
    histories: dict[int, list[Entry]] = {run: [] for run in runs}
    for entry in _entries_of(tx.connection, {(run, 0) for run in runs}):
        histories[entry.run].append(entry)
    return histories


def state_of(connection: Connection, runs: list[int]) -> State:
    """Everything that these runs did, whatever compaction has dropped."""
    rows = connection.query("select seq, run, turn, patch from lingxi.events where run in (?*)", runs)
    return fold(sorted(Entry(*row) for row in rows))


def turn_entries(tx: Transaction, run: RunRow, turn: int) -> list[Entry]:
    tx.flush()
    return _entries_of(tx.connection, {(run.key, turn)})


def turn_state(tx: Transaction, run: RunRow, turn: int) -> State:
    return fold(turn_entries(tx, run, turn))


def resend_if_old(tx: Transaction, run: RunRow) -> None:
    """Before a patch to an ended run: a client whose snapshot no longer held it gets its record whole."""
    session = tx.session_of(run)
    if run.shown_at and session.seq - run.shown_at >= WINDOW - 1:
        record = {"runs": {run.id: turn_state(tx, run, 0)["runs"][run.id]}}
        tx.emit(
            run,
            Event(Kind.TASK_UPDATED, 0, record | {"agents": {run.id: agent_record(run)}, "usage": {run.id: run.usage}}),
        )
        run.shown_at = session.seq
        tx.touch(run)


def actions_in(state: State) -> dict[str, Action]:
    return {id: msgspec.convert({"id": id, **record}, Action) for id, record in state["tool_calls"].items()}


def fold(entries: Iterable[Entry]) -> State:
    state = empty_state()
    for entry in entries:
        apply_patch(state, msgspec.json.decode(entry.patch))
    return state


def _runs(connection: Connection, where: str, parameter: Any) -> dict[int, RunRow]:
    rows = connection.query(f"select key, doc from lingxi.runs where {where}", parameter) if parameter else []
    return {key: decode_run(doc) for key, doc in rows}


def _entries_of(connection: Connection, turns: set[tuple[int, int]]) -> list[Entry]:
    """The events of these (run, turn) pairs, in order."""
    select = "select seq, run, turn, patch from lingxi.events where"
    rows = connection.query(f"{select} run in (?*) and turn = 0", [run for run, turn in turns if turn == 0])
    later: dict[int, list[int]] = {}
    for run, turn in turns:
        if turn:
            later.setdefault(run, []).append(turn)
    for run, numbers in later.items():
        rows += connection.query(f"{select} run = ? and turn in (?*)", run, numbers)
    return sorted(Entry(*row) for row in rows)

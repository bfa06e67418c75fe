"""Erasing a session's doomed copies: the one thing that changes events after they were committed.

Each blank goes into the stored events, and out again as a new event. So a client that replays the journal and one
that has followed it all along fold the same state.
"""

from collections import defaultdict
from typing import Any

import attrs
import msgspec

from appliance.domain.actions import OPEN, ActionStatus, Receipt
from appliance.domain.codec import to_json
from appliance.domain.events import Event, Kind, Patch, State, receipt_event
from appliance.domain.memory import FORGOTTEN, TOO_OLD
from appliance.domain.requests import AGENT_KIND
from appliance.domain.waits import Wait, WaitStatus
from appliance.storage import journal, waits
from appliance.storage.database import Connection, Contended, Locked
from appliance.storage.rows import RunRow, decode_outbox, decode_wait
from appliance.storage.transaction import Transaction

# Arguments that say which document it was, and hold none of its text.
_KEPT_ARGUMENTS = ("path", "scope")
_VOID_SUMMARY = {"text": FORGOTTEN, "keeps": None, "forgotten": True}


def erase_copies(tx: Transaction, member: RunRow) -> None:
    """Of the session that this run belongs to."""
    session = member.session
    sql = "select distinct run, turn, record from lingxi.memory_copies where state = 'doomed' and session = ?"
    if not (doomed := sorted(tx.query(sql, session))):
        return
    turns = defaultdict[tuple[int, int], set[str]](set)
    for key, turn, id in doomed:
        turns[key, turn].add(id)
    # By conversation: a task's key, or None for the one that the root runs share.
    first_copies: dict[int | None, int] = {}
    for (key, turn), ids in turns.items():
        run = tx.run(key)
        seq, conversation = _erase_turn(tx, run, turn, ids), key if run.parent else None
        first_copies[conversation] = min(seq, first_copies.get(conversation, seq))
    _void_summaries(tx, session, first_copies)
    tx.execute("delete from lingxi.memory_copies where session = ? and record = ?", *((session, d[2]) for d in doomed))
    running = "select key from lingxi.runs where session = ? and position is not null and status = 'running'"
    for run in [tx.run(key) for (key,) in tx.query(running, session)]:
        # A processor has no prompt, and would start over.
        if run.kind == AGENT_KIND:
            tx.interrupt(run)


def empty_write_ahead_log(connection: Connection) -> None:
    """SQLite zeroes what is deleted, but its log and its file keep the old pages until a checkpoint."""
    connection.query("pragma checkpoint_fullfsync = on")
    # The first holds up no writer, and shows whether a long read would make the second do so in vain.
    for mode in ("passive", "truncate"):
        [(busy, pages, copied)] = connection.query(f"pragma wal_checkpoint({mode})")
        if busy or copied < pages:
            raise Contended("a reader of the database still sees the text that is being erased")


def _erase_turn(tx: Transaction, run: RunRow, turn: int, ids: set[str]) -> int:
    """Returns the seq at which the first of these records appeared."""
    entries = journal.turn_entries(tx, run, turn)
    state = journal.fold(entries)
    blanks = _blanks(state, ids)
    first = _overwrite(tx, run, turn, entries, blanks)
    if blanks.get("waits"):
        _erase_waits(tx, run, blanks["waits"])
    for id in sorted(ids & state["tool_calls"].keys()):
        # Only a write is recorded before its receipt.
        if state["tool_calls"][id]["status"] in OPEN:
            tx.emit(run, receipt_event(id, turn, Receipt(ActionStatus.DENIED, TOO_OLD)))
            tx.interrupt(run)
    return first


def _blanks(state: State, ids: set[str]) -> Patch:
    calls = {id: _blank_call(call) for id, call in state["tool_calls"].items() if id in ids}
    notes = {id: {"text": FORGOTTEN, "memory": "", "forgotten": True} for id in sorted(ids & state["messages"].keys())}
    approvals = {
        id: {"arguments": calls[wait["action_id"]]["arguments"], "preview": None}
        for id, wait in state["waits"].items()
        if wait.get("action_id") in calls
    }
    return {name: part for name, part in (("tool_calls", calls), ("messages", notes), ("waits", approvals)) if part}


def _blank_call(call: dict[str, Any]) -> dict[str, Any]:
    given = call["arguments"] if isinstance(call["arguments"], dict) else {}
    arguments = {
        name: value if name in _KEPT_ARGUMENTS or isinstance(value, int | float | None) else FORGOTTEN
        for name, value in given.items()
    }
    has_result = call["status"] not in OPEN and call["output"] != TOO_OLD
    return {"arguments": arguments, "forgotten": True} | ({"output": FORGOTTEN} if has_result else {})


def _overwrite(tx: Transaction, run: RunRow, turn: int, entries: list[journal.Entry], blanks: Patch) -> int:
    """Returns the seq of the first event that it changed."""
    changed = []
    for entry in entries:
        patch = msgspec.json.decode(entry.patch)
        mentions = [
            (fields, blank)
            for collection, records in blanks.items()
            for id, blank in records.items()
            if (fields := patch.get(collection, {}).get(id))
        ]
        for fields, blank in mentions:
            fields |= {name: value for name, value in blank.items() if name in fields}
        if mentions:
            changed.append((to_json(patch), run.session, entry.seq))
    tx.execute("update lingxi.events set patch = ? where session = ? and seq = ?", *changed)
    # Whole, because a client may not have records as old as these.
    state = journal.fold(entries)
    whole = {part: {id: state[part][id] | blank for id, blank in records.items()} for part, records in blanks.items()}
    tx.emit(run, Event(Kind.TASK_UPDATED, turn, whole))
    return changed[0][2]


def _erase_waits(tx: Transaction, run: RunRow, blanks: dict[str, Any]) -> None:
    def blanked(wait: Wait) -> Wait:
        return attrs.evolve(wait, **blanks.get(wait.id, {}))

    for row in tx.select(decode_wait, "select doc from lingxi.waits where run = ? order by key", run.key):
        if row.wait.id in blanks:
            row.wait = blanked(row.wait)
            tx.save(row)
            if row.wait.status is WaitStatus.OPEN:
                waits.close(tx, run, row, WaitStatus.VOID)
                waits.resume_if_parked_on(tx, run, row)
    # A courier takes these rows without their session's lock.
    where, root = "from lingxi.outbox o where o.run = ? and o.status <> 'delivered'", run.root or run.key
    rows = tx.select(decode_outbox, f"select o.doc {where} {{lock o}}", root)
    if len(rows) < len(tx.query(f"select 1 {where}", root)):
        raise Locked("another transaction holds a delivery")
    for delivery in rows:
        assert delivery.state is not None
        delivery.state = attrs.evolve(delivery.state, waits=tuple(map(blanked, delivery.state.waits)))
        tx.save(delivery)


def _void_summaries(tx: Transaction, session: int, first_copies: dict[int | None, int]) -> None:
    """Their conversations are then read from the start again, and compacted afresh."""
    sql = f"""
    select seq, run, turn, patch from lingxi.events
    where session = ? and seq > ? and kind = '{Kind.MESSAGE_SENT}' and patch like '%"keeps":[%' order by seq"""
    for entry in [journal.Entry(*row) for row in tx.query(sql, session, min(first_copies.values()))]:
        run = tx.run(entry.run)
        summaries = [id for id, message in journal.fold([entry])["messages"].items() if "keeps" in message]
        if summaries and entry.seq > first_copies.get(run.key if run.parent else None, entry.seq):
            _overwrite(tx, run, entry.turn, [entry], {"messages": dict.fromkeys(summaries, _VOID_SUMMARY)})
            owner = run if run.parent else tx.session_of(run)
            owner.history_from = 0
            tx.save(owner)

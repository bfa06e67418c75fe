"""Claiming runs, and getting them back from workers that died.

A worker renews one lease for all of its runs, on the database's clock. Recovery puts a run back in the
queue, so that taking it over is an ordinary claim.
"""

import attrs

from appliance.domain.events import Event, Kind, timestamp
from appliance.domain.runs import Deferral, Move, Result, Status
from appliance.storage import endings, ledger, strategies
from appliance.storage.database import Connection
from appliance.storage.journal import Entry, first_histories
from appliance.storage.moves import STRIKES_TO_FAIL, make_ready, move
from appliance.storage.rows import Lane, RunRow, SessionRow, decode_run
from appliance.storage.transaction import Transaction

# A session's first run lines up after the two events that create it.
_FIRST_POSITION = 2


@attrs.frozen
class Claim:
    run: RunRow
    session: SessionRow
    fence: int
    # As of the claim: later writes of the same batch may go on to change `run`.
    interruptions: int
    mail: int
    history: list[Entry] | None


@attrs.frozen
class Survey:
    """What needs a worker's attention."""

    other_workers: list[str]
    expired_workers: list[str]
    # Keys and fences of running runs without a live worker.
    orphans: list[tuple[int, int]]
    due: list[int]
    suspects: bool


def claim(tx: Transaction, worker: str, kinds: list[str], lane: Lane, limit: int, session: int | None) -> list[Claim]:
    ready = "where r.lane = ? and r.kind in (?*)"
    if session is None:
        where, values = f"{ready} order by r.key limit ?", [lane, kinds, limit]
    else:
        where, values = f"{ready} and r.session = ? and r.position is not null limit ?", [lane, kinds, session, limit]
    runs, has_strategies = tx.select_runs_and(strategies.TENANT_HAS_ANY, where, *values)
    # A task has its leader's pin.
    if has_strategies and (first := [run for run in runs if not (run.fence or run.parent)]):
        strategies.pin_active(tx, first)
    # For these, the run's own events are all of its history.
    fresh = [run.key for run in runs if not run.step and (run.parent or run.position == _FIRST_POSITION)]
    histories = first_histories(tx, fresh) if fresh else {}
    for run in runs:
        if run.strategy and not run.fence:
            move(tx, run, Move.CLAIM, strategy=run.strategy)
        else:
            move(tx, run, Move.CLAIM)
        run.worker = worker
        run.fence += 1
    return [
        Claim(run, tx.session_of(run), run.fence, run.interruptions, run.mail, histories.get(run.key)) for run in runs
    ]


def requeue(tx: Transaction, run: RunRow, fence: int, *, crashed: bool) -> None:
    """Take a run from the holder of this fence."""
    if run.status is not Status.RUNNING or run.fence != fence:
        return
    tx.interrupt(run)
    run.lost_fence = fence
    run.strikes += crashed
    if run.strikes >= STRIKES_TO_FAIL:
        cause = (
            f"The run's worker died {run.strikes} times in a row without the run making progress, also when"
            " it ran alone. One of its tools probably kills the process or exhausts its memory."
        )
        endings.fail(tx, run, Result.failure("crash_loop", cause))
    else:
        ledger.settle_abandoned_attempt(tx, run)
        move(tx, run, Move.REQUEUE)


def defer(tx: Transaction, run: RunRow, seconds: float, reason: str) -> None:
    """Put a run back in the queue for later."""
    until = tx.now + seconds
    move(tx, run, Move.REQUEUE, deferred=Deferral(timestamp(until), reason))
    run.lane, run.wake_at, run.deferred_because = None, until, reason


def wake(tx: Transaction, run: RunRow) -> None:
    if run.wake_at is not None and run.wake_at <= tx.now:
        run.wake_at = None
        make_ready(tx, run)
        tx.emit(run, Event(Kind.TASK_UPDATED, 0, {"runs": {run.id: {"deferred": None}}}))


def renew(tx: Transaction, worker: str, seconds: float) -> None:
    sql = "insert into lingxi.workers values (?, ?) on conflict (id) do update set expires_at = excluded.expires_at"
    tx.execute(sql, (worker, tx.connection.clock() + seconds))


def retire(tx: Transaction, worker: str, *, only_if_expired: bool = False) -> None:
    before = tx.connection.clock() if only_if_expired else 1e300
    tx.execute("delete from lingxi.workers where id = ? and expires_at < ?", (worker, before))


def survey(connection: Connection, worker: str, local_time: float) -> Survey:
    connection.begin()
    now = connection.clock()
    leases = connection.query("select id, expires_at from lingxi.workers where id <> ?", worker)
    orphans = connection.query(
        "select doc from lingxi.runs where worker is not null and worker <> ?"
        " and worker not in (select id from lingxi.workers)",
        worker,
    )
    due = connection.query("select key from lingxi.runs where wake_at <= ? order by wake_at limit 1000", local_time)
    return Survey(
        other_workers=[id for id, _ in leases],
        expired_workers=[id for id, expires_at in leases if expires_at < now],
        orphans=[((run := decode_run(doc)).key, run.fence) for (doc,) in orphans],
        due=[key for (key,) in due],
        suspects=bool(connection.query("select 1 from lingxi.runs where lane = ? limit 1", Lane.ALONE)),
    )


def held_by(connection: Connection, worker: str) -> list[RunRow]:
    return [decode_run(doc) for (doc,) in connection.query("select doc from lingxi.runs where worker = ?", worker)]

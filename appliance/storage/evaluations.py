"""Evaluations: their reports in the appliance's database, and their runs in a database of their own."""

import attrs
import msgspec

from appliance.domain.budgets import Budget
from appliance.domain.codec import to_json
from appliance.domain.evaluations import Conclusion, Report
from appliance.domain.events import State, timestamp
from appliance.domain.strategies import Lineage, Strategy
from appliance.storage import journal, ledger, states, strategies
from appliance.storage.database import Connection
from appliance.storage.rows import RunRow, decode_day
from appliance.storage.transaction import Transaction

_decode = msgspec.json.Decoder(Report).decode
_STALE = "The active strategy changed during the evaluation. Evaluate the candidate again."


def record(tx: Transaction, report: Report, baseline: Lineage, by: str) -> Report:
    """Keep a report and, in the same commit, activate the candidate that it accepts. A finished one is final."""
    known = find(tx, report.tenant_id, report.id)
    if known and known.conclusion is not Conclusion.UNFINISHED:
        return known
    if candidate := report.candidate:
        if strategies.read(tx, baseline.tenant_id, baseline.agent_id).history != baseline.history:
            report = attrs.evolve(report, conclusion=Conclusion.STALE, reasons=(_STALE, *report.reasons))
        elif report.conclusion is Conclusion.ACCEPTED:
            strategies.activate(tx, baseline, candidate.version, by, report.id)
    if known:
        tx.execute("delete from lingxi.evaluations where id = ?", (report.id,))
    row = report.id, report.tenant_id, tx.now, to_json(report.summary()), to_json(report)
    tx.execute("insert into lingxi.evaluations values (?, ?, ?, ?, ?)", row)
    return report


def find(source: Connection | Transaction, tenant: str, id: str) -> Report | None:
    rows = source.query("select doc from lingxi.evaluations where id = ? and tenant = ?", id, tenant)
    return _decode(rows[0][0]) if rows else None


def list_reports(connection: Connection, tenant: str, limit: int, offset: int) -> list[Report]:
    sql = "select summary from lingxi.evaluations where tenant = ? order by at desc limit ? offset ?"
    return [_decode(doc) for (doc,) in connection.query(sql, tenant, limit, offset)]


# In an evaluation's own database.


def pin(tx: Transaction, run: RunRow, lineage: Lineage, strategy: Strategy) -> None:
    """Before any worker starts. Nothing is active here, so that baseline and candidate can run side by side."""
    if strategy not in strategies.read(tx, lineage.tenant_id, lineage.agent_id).strategies:
        strategies.insert(tx, lineage.tenant_id, lineage.agent_id, strategy)
    run.strategy = strategy.version
    tx.touch(run)


def allow(tx: Transaction, run: RunRow, total: Budget) -> Budget:
    """Give today what the other days have left of the total. A day that is given nothing allows nothing."""
    today = timestamp(tx.now)[:10]
    days = (decode_day(doc) for name, doc in tx.query("select name, doc from lingxi.days") if not name.endswith(today))
    left = total.limits()
    for day in days:
        used = {"calls": day.usage.calls, "tokens": day.usage.tokens, "usd": day.usage.priced_usd}
        left = {name: max(0, limit - used[name] - getattr(day.held, name)) for name, limit in left.items()}
    allowance = Budget(**left)  # type: ignore[arg-type]
    ledger.raise_limits(tx, run, allowance, daily=True)
    return allowance


def journal_of(connection: Connection, run: RunRow) -> State:
    """Everything that a run and its team did."""
    connection.begin()
    return journal.state_of(connection, [run.key, *(task.key for task in states.members(connection, [run.key]))])

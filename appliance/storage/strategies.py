"""Strategies and their activations. Both only grow.

The next version and the next activation each have one possible key. So of two writers that saw the same state,
one conflicts, is run again, and then sees the other's change.
"""

import msgspec

from appliance.domain.agents import DEFAULT_AGENT
from appliance.domain.codec import to_json
from appliance.domain.errors import Conflict
from appliance.domain.events import timestamp
from appliance.domain.strategies import Activation, Lineage, Strategy, in_force
from appliance.storage.database import Connection
from appliance.storage.rows import RunRow, name_of
from appliance.storage.transaction import Transaction

# A column for the claim's own query, so that a tenant without strategies costs no further statement.
TENANT_HAS_ANY = "exists (select 1 from lingxi.activations a where a.tenant = s.tenant)"

_decode_strategy = msgspec.json.Decoder(Strategy).decode
_decode_activation = msgspec.json.Decoder(Activation).decode


def lineage_of(run: RunRow) -> str:
    return name_of(run.tenant, run.agent_id or DEFAULT_AGENT)


def pin_active(tx: Transaction, runs: list[RunRow]) -> None:
    sql = """
    select a.name, a.version from lingxi.activations a where a.name in (?*)
    and a.number = (select max(b.number) from lingxi.activations b where b.name = a.name)"""
    active: dict[str, int | None] = dict(tx.query(sql, list({lineage_of(run) for run in runs})))
    for run in runs:
        run.strategy = active.get(lineage_of(run))


def text_of(connection: Connection, name: str, version: int) -> str:
    [(doc,)] = connection.query("select doc from lingxi.strategies where name = ? and version = ?", name, version)
    return _decode_strategy(doc).text


def read(source: Connection | Transaction, tenant: str, agent: str) -> Lineage:
    name = name_of(tenant, agent)
    # In this order, every activation that is read has its strategy.
    changes = source.query("select doc from lingxi.activations where name = ? order by number", name)
    versions = source.query("select doc from lingxi.strategies where name = ? order by version", name)
    history = tuple(_decode_activation(doc) for (doc,) in changes)
    return Lineage(tenant, agent, in_force(history)[-1], tuple(_decode_strategy(doc) for (doc,) in versions), history)


def agents_of(connection: Connection, tenant: str) -> list[str]:
    names = connection.query("select distinct name from lingxi.strategies where tenant = ?", tenant)
    return sorted(name.rpartition("/")[2] for (name,) in names)


def add(tx: Transaction, tenant: str, agent: str, text: str, author: str, seen: tuple[str, ...] = ()) -> Strategy:
    """The same text again is the same version."""
    known = read(tx, tenant, agent).strategies
    if same := next((strategy for strategy in known if strategy.text == text), None):
        return same
    strategy = Strategy(len(known) + 1, text, author, timestamp(tx.now), seen)
    insert(tx, tenant, agent, strategy)
    return strategy


def insert(tx: Transaction, tenant: str, agent: str, strategy: Strategy) -> None:
    row = name_of(tenant, agent), strategy.version, tenant, to_json(strategy)
    tx.execute("insert into lingxi.strategies values (?, ?, ?, ?)", row)


def roll_back(tx: Transaction, tenant: str, agent: str, version: int, by: str) -> Activation:
    """Take back the active version. It is named, so that a resend takes back nothing more."""
    lineage = read(tx, tenant, agent)
    if lineage.active == version:
        return activate(tx, lineage, in_force(lineage.history)[-2], by, None)
    if lineage.history and (last := lineage.history[-1]).previous == version and not last.evaluation_id:
        return last
    active = f"version {lineage.active} is" if lineage.active else "none is"
    raise Conflict(f"version {version} is not the active strategy of `{agent}`: {active}")


def activate(tx: Transaction, lineage: Lineage, version: int | None, by: str, evaluation_id: str | None) -> Activation:
    """A compare-and-set: its key is taken if anything was activated or rolled back since `lineage` was read."""
    change = Activation(len(lineage.history) + 1, version, lineage.active, by, timestamp(tx.now), evaluation_id)
    row = name_of(lineage.tenant_id, lineage.agent_id), change.number, lineage.tenant_id, version, to_json(change)
    tx.execute("insert into lingxi.activations values (?, ?, ?, ?, ?)", row)
    return change

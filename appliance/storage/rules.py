"""Saved approvals."""

import msgspec

from appliance.domain.codec import digest, to_json
from appliance.domain.events import timestamp
from appliance.domain.requests import Identity, is_id
from appliance.domain.waits import Rule, RuleScope, Wait
from appliance.storage.database import Connection
from appliance.storage.rows import RunRow, SessionRow
from appliance.storage.states import visible_to
from appliance.storage.transaction import Transaction

_decode = msgspec.json.Decoder(Rule).decode


def save(tx: Transaction, run: RunRow, wait: Wait, scope: RuleScope) -> None:
    assert wait.tool is not None
    assert wait.contract is not None
    target = _targets(tx.session_of(run))[scope]
    subject = _subject(run, wait.contract, scope, target)
    id = f"rule-{digest(subject, wait.grants)}"
    rule = Rule(id, wait.tool, wait.contract, scope, target, timestamp(tx.now), wait.grants, wait.caution)
    sql = "insert into lingxi.rules values (?, ?, ?, ?, ?) on conflict do nothing"
    tx.execute(sql, (rule.id, run.tenant, run.principal, subject, to_json(rule)))


def find(connection: Connection, run: RunRow, session: SessionRow, contract: str) -> list[Rule]:
    """The rules for the tool with this contract, here."""
    subjects = [_subject(run, contract, scope, target) for scope, target in _targets(session).items()]
    return [_decode(doc) for (doc,) in connection.query("select doc from lingxi.rules where subject in (?*)", subjects)]


def list_rules(connection: Connection, identity: Identity) -> list[Rule]:
    visible, owner = visible_to(identity)
    rules = (_decode(doc) for (doc,) in connection.query(f"select doc from lingxi.rules where {visible}", *owner))
    return sorted(rules, key=lambda rule: rule.created_at)


def revoke(tx: Transaction, identity: Identity, rule_id: str) -> None:
    if is_id(rule_id):
        visible, owner = visible_to(identity)
        tx.execute(f"delete from lingxi.rules where id = ? and {visible}", (rule_id, *owner))


def _subject(run: RunRow, contract: str, scope: RuleScope, target: str) -> str:
    return digest(run.tenant, run.principal, contract, scope, target)


def _targets(session: SessionRow) -> dict[RuleScope, str]:
    # Without a host folder, the workspace is the session's own home.
    return {"session": session.id, "workspace": session.workspace or session.id}

"""What a run leaves behind: artifacts and changed files. Both count for its leaders too."""

from collections.abc import Iterator
from typing import Any

import msgspec

from appliance.domain.codec import to_json
from appliance.domain.events import Event, Kind
from appliance.domain.outcomes import Artifact
from appliance.domain.requests import Identity, is_id
from appliance.storage.database import Connection
from appliance.storage.rows import RunRow, name_of
from appliance.storage.states import not_found
from appliance.storage.transaction import Transaction

# A run's state lists its latest ones. The journal has them all.
_LISTED = 200


def add_artifact(tx: Transaction, run: RunRow, turn: int, artifact: Artifact) -> None:
    for owner in _with_leaders(tx, run):
        others = [other for other in owner.artifacts if other.path != artifact.path]
        owner.artifacts = (*others, artifact)[-_LISTED:]
    row = name_of(run.tenant, artifact.id), run.session, run.principal, to_json(artifact)
    tx.execute("insert into lingxi.artifacts values (?, ?, ?, ?) on conflict do nothing", row)
    record = {"run_id": run.id, **msgspec.to_builtins(artifact)}
    tx.emit(run, Event(Kind.TASK_UPDATED, turn, {"artifacts": {artifact.id: record}}))


def add_change(tx: Transaction, run: RunRow, turn: int, id: str, record: dict[str, Any]) -> None:
    """Without an `action_id`, it is a change that was found between the run's actions."""
    for owner in _with_leaders(tx, run) if "action_id" in record else ():
        owner.files = tuple(dict.fromkeys([*owner.files, *(file["path"] for file in record["files"])]))[-_LISTED:]
    tx.emit(run, Event(Kind.CODE_CHANGED, turn, {"changes": {id: {"run_id": run.id, **record}}}))


def find_artifact(connection: Connection, identity: Identity, artifact_id: str) -> tuple[Artifact, str]:
    """With its session's id."""
    sql = """
    select a.principal, a.doc, s.name from lingxi.artifacts a
    join lingxi.sessions s on s.key = a.session where a.name = ?"""
    rows = connection.query(sql, name_of(identity.tenant_id, artifact_id)) if is_id(artifact_id) else []
    for principal, doc, session_name in rows:
        if identity.may_see(identity.tenant_id, principal):
            return msgspec.json.decode(doc, type=Artifact), session_name.rpartition("/")[2]
    raise not_found("artifact", artifact_id)


def _with_leaders(tx: Transaction, run: RunRow) -> Iterator[RunRow]:
    while True:
        tx.touch(run)
        yield run
        if run.parent is None:
            return
        run = tx.run(run.parent)

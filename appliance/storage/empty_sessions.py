"""Sessions that are set up ahead of a request. The first event of the journal carries the session's record."""

from typing import Any

from appliance.domain.errors import Conflict
from appliance.domain.requests import Identity
from appliance.domain.sessions import SessionSummary
from appliance.storage.rows import SessionRow, name_of, new_key
from appliance.storage.states import not_found, summary
from appliance.storage.transaction import Transaction
from appliance.storage.writes import Point, Write

_TITLE = "New session"


def create(
    identity: Identity, id: str, workspace: str | None, default_workspace: str | None, mcp: dict[str, Any] | None
) -> Write[SessionSummary]:
    """One that exists keeps its folder, and takes the MCP servers."""
    name = name_of(identity.tenant_id, id)

    def apply(tx: Transaction) -> SessionSummary:
        tx.look_up([], [name])
        if (session := tx.session_named(name)) is None:
            owner = identity.tenant_id, identity.principal_id
            session = SessionRow(new_key(), *owner, id, _TITLE, tx.now, tx.now, workspace or default_workspace, mcp)
            tx.add(session)
        elif not identity.may_see(session.tenant, session.principal):
            raise not_found("session", id)
        elif workspace not in (None, session.workspace):
            raise Conflict(f"the id {id!r} belongs to a session that works elsewhere; choose a new id")
        elif mcp not in (None, session.mcp):
            # A worker writes back its own copy of the row for as long as the seq has not moved.
            if session.unfinished:
                raise Conflict("the session's MCP servers cannot change while it has a run in progress")
            session.mcp = mcp
            tx.save(session)
        return summary(session)

    return Write(Point.ENQUEUE, apply)

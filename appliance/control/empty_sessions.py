"""Setting a session up ahead of its first request, as an editor does."""

import secrets
from typing import Any

from appliance.control.plane import ControlPlane
from appliance.control.validation import parse_request
from appliance.domain.requests import Identity
from appliance.domain.sessions import SessionSummary
from appliance.storage import empty_sessions


async def create(
    control: ControlPlane, identity: Identity, id: str | None, workspace: str | None, mcp: dict[str, Any] | None
) -> SessionSummary:
    # The same checks as for a request that creates a session.
    checked = parse_request(identity, "-", {"session_id": id, "workspace": workspace, "mcp": mcp})
    default = control._workspace if identity.operator else None
    write = empty_sessions.create(identity, id or f"s-{secrets.token_hex(8)}", checked.workspace, default, checked.mcp)
    return await control.setup.store.write(write)

"""What tools, hooks and processors are told about the run that calls them."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import attrs

from appliance.domain.codec import digest
from appliance.domain.requests import Identity
from appliance.tools.desk import Desk


@attrs.frozen
class RunContext:
    identity: Identity
    run_id: str
    session_id: str
    agent_id: str | None
    # The request, as it was first sent.
    text: str
    metadata: dict[str, Any]
    _session_key: int
    _find_workspace: Callable[[], Path]

    @property
    def tenant_id(self) -> str:
        return self.identity.tenant_id

    @property
    def principal_id(self) -> str:
        return self.identity.principal_id

    @property
    def workspace(self) -> Path:
        """The session's host folder, or else its own home, which is made on first use."""
        return self._find_workspace()

    def for_action(self, action_id: str, db: Any = None, desk: Desk | None = None) -> "ToolContext":
        run = self.identity, self.run_id, self.session_id, self.agent_id, self.text, self.metadata
        return ToolContext(*run, self._session_key, self._find_workspace, action_id, db, desk)


@attrs.frozen
class ToolContext(RunContext):
    action_id: str
    _db: Any
    _desk: Desk | None

    @property
    def desk(self) -> Desk:
        if self._desk is None:
            raise AttributeError("ctx.desk exists only inside a built-in tool")
        return self._desk

    @property
    def action_key(self) -> str:
        """The same on every execution of this action, and on no other: pass it as an idempotency key."""
        return digest(self._session_key, self.action_id)

    @property
    def db(self) -> Any:
        """The driver's own connection (psycopg or sqlite3), inside the transaction of the receipt."""
        if self._db is None:
            raise AttributeError('ctx.db exists only inside a tool declared with effect="transaction"')
        return self._db

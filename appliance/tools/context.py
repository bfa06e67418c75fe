"""What tools, hooks and processors are told about the run that calls them."""

from pathlib import Path
from typing import Any

import attrs

from appliance.domain.codec import digest
from appliance.domain.requests import Identity


@attrs.frozen
class RunContext:
    identity: Identity
    run_id: str
    session_id: str
    agent_id: str | None
    # The request, as it was first sent.
    text: str
    metadata: dict[str, Any]
    # The host folder, or the name of the session's home within the homes root.
    _host_folder: str | None
    _homes_root: Path
    _home: int

    @property
    def tenant_id(self) -> str:
        return self.identity.tenant_id

    @property
    def principal_id(self) -> str:
        return self.identity.principal_id

    @property
    def workspace(self) -> Path:
        """The session's host folder, or else its own home, which is made on first use."""
        if self._host_folder:
            return Path(self._host_folder)
        home = self._homes_root / f"{self._home:x}"
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        return home

    def for_action(self, action_id: str, db: Any = None) -> "ToolContext":
        run = self.identity, self.run_id, self.session_id, self.agent_id, self.text, self.metadata
        return ToolContext(*run, self._host_folder, self._homes_root, self._home, action_id, db)


@attrs.frozen
class ToolContext(RunContext):
    action_id: str
    _db: Any

    @property
    def action_key(self) -> str:
        """The same on every execution of this action, and on no other: pass it as an idempotency key."""
        return digest(self._home, self.action_id)

    @property
    def db(self) -> Any:
        """The driver's own connection (psycopg or sqlite3), inside the transaction of the receipt."""
        if self._db is None:
            raise AttributeError('ctx.db exists only inside a tool declared with effect="transaction"')
        return self._db

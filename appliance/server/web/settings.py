"""What the page is told about the appliance. The TUI reads it too, so this stays quick to import."""

import attrs

from appliance.domain.budgets import Budget
from appliance.domain.requests import Permission


@attrs.frozen
class AgentTerms:
    id: str
    # What a request gets that asks for nothing.
    permission_in_home: Permission
    permission_in_folder: Permission
    budget: Budget


@attrs.frozen
class PageSettings:
    operator: bool
    hardened: bool
    model: str | None
    needs_model: bool
    has_demo: bool
    workspace: str | None
    agents: list[AgentTerms]

"""Named agents and tenants: settings that are defaults for a request, and ceilings on it."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

import attrs

from appliance.domain.budgets import Budget, as_budget
from appliance.domain.errors import Forbidden, InvalidRequest
from appliance.domain.requests import Identity, Permission, as_permission
from appliance.domain.teams import LEADER, RESEARCHER, REVIEWER, WORKER, Role

DEFAULT_AGENT = "default"


@attrs.frozen(kw_only=True)
class Ceiling:
    # Names, in which `*` stands for anything.
    tools: tuple[str, ...] | None = None
    permission: Permission | None = attrs.field(default=None, converter=as_permission)
    budget: Budget | None = attrs.field(default=None, converter=as_budget)


@attrs.frozen(kw_only=True)
class Agent(Ceiling):
    instructions: str | None = None
    # Names among the worker's models.
    model: str | None = None
    fallback: str | None = None


@attrs.frozen(kw_only=True)
class Tenant(Ceiling):
    # For all of the tenant's runs together, in one UTC day.
    daily_budget: Budget | None = attrs.field(default=None, converter=as_budget)


@attrs.frozen
class Terms:
    """An agent's and a tenant's settings, as they apply to one caller."""

    agent: Agent
    tenant: Tenant
    operator: bool

    def allows(self, tool: str, roles: Sequence[Role]) -> bool:
        lists = (self.agent.tools, self.tenant.tools, *(role.tools for role in roles))
        return all(names is None or any(fnmatchcase(tool, name) for name in names) for names in lists)

    def opts_into(self, tool: str) -> bool:
        """A tenant gets a built-in tool by naming it."""
        return tool in (self.tenant.tools or ())

    def permission(self, asked: Permission | None, default: Permission) -> Permission:
        if asked and self.operator:
            return asked
        own = asked or self.agent.permission or default
        ceilings = [limit.permission for limit in (self.agent, self.tenant) if limit.permission]
        return min(own, *ceilings, key=lambda permission: permission.width) if ceilings else own

    def budget(self, asked: Budget | None, default: Budget) -> Budget:
        if (ceiling := self._budget_ceiling()) is not None:
            asked = ceiling if asked is None else asked.over(ceiling) if self.operator else asked.within(ceiling)
        return default if asked is None else asked.over(default)

    def check(self, permission: Permission | None, budget: Budget | None) -> None:
        """Refuse what only the operator may ask for."""
        if self.operator:
            return
        if permission and (most := self.permission(permission, permission)) is not permission:
            raise Forbidden(f"permission is limited to `{most}` here; only the operator can pass that")
        if budget and (ceiling := self._budget_ceiling()):
            for name, limit in budget.above(ceiling).items():
                raise Forbidden(f"budget.{name} is limited to {limit:.10g} here; only the operator can pass that")

    def _budget_ceiling(self) -> Budget | None:
        agent, tenant = self.agent.budget, self.tenant.budget
        return agent.within(tenant) if agent and tenant else agent or tenant


_UNLIMITED_AGENT = Agent()
_UNLIMITED_TENANT = Tenant()


@attrs.frozen
class Roster:
    agents: Mapping[str, Agent] = attrs.Factory(dict)
    # The entry "*" is for every tenant without one of its own.
    tenants: Mapping[str, Tenant] = attrs.Factory(dict)
    roles: Mapping[str, Role] = attrs.Factory(dict)

    @property
    def agent_names(self) -> list[str]:
        return sorted({DEFAULT_AGENT, *self.agents})

    @property
    def role_names(self) -> list[str]:
        return list(dict.fromkeys([WORKER, RESEARCHER, REVIEWER, LEADER, *self.roles]))

    def role(self, name: str) -> Role:
        role = self.roles.get(name) or Role()
        if role.permission is None and name in (RESEARCHER, REVIEWER):
            return attrs.evolve(role, permission=Permission.READ)
        return role

    def terms(self, identity: Identity, agent_id: str | None) -> Terms:
        agent = self.agents.get(agent_id or DEFAULT_AGENT)
        if agent is None and agent_id not in (None, DEFAULT_AGENT):
            known = ", ".join(self.agent_names)
            raise InvalidRequest(f"there is no agent `{agent_id}`; the agents are: {known}")
        tenant = self.tenants.get(identity.tenant_id) or self.tenants.get("*")
        return Terms(agent or _UNLIMITED_AGENT, tenant or _UNLIMITED_TENANT, identity.operator)

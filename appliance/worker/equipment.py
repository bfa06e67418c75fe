"""What a worker has to run with: models, tools and rules."""

import math
from collections.abc import Mapping

import attrs
import trio

from appliance.control.plane import Setup
from appliance.domain.agents import Terms
from appliance.domain.codec import to_json
from appliance.domain.errors import ConfigurationError
from appliance.domain.messages import ToolSpec
from appliance.domain.requests import Permission
from appliance.domain.teams import LEADER, MAX_DEPTH, REVIEWER, WORKER
from appliance.models.model import Model
from appliance.tools.builtin import RUN_CODE, TOOLS
from appliance.tools.definition import Tool
from appliance.worker import builtin, prompts
from appliance.worker.conversation import size_of
from appliance.worker.policy import Policy
from appliance.worker.workshop import Workshop

DEFAULT_MODEL = "default"
FALLBACK_MODEL = "fallback"


@attrs.frozen
class Kit:
    """What one kind of run is given."""

    instructions: str
    # The first, and then its fallback if there is one.
    models: list[Model]
    tools: Mapping[str, Tool]
    specs: tuple[ToolSpec, ...]
    # Of the instructions and the tools together.
    size: int
    has_workspace: bool
    has_memory: bool


class Equipment:
    def __init__(
        self, setup: Setup, models: Mapping[str, Model], policy: Policy, workshop: Workshop, background: trio.Nursery
    ) -> None:
        self.setup = setup
        self.models = models
        self.policy = policy
        self.workshop = workshop
        # For what outlives its run: a thread that cannot be stopped, and its late receipt.
        self.background = background
        # A user's tool takes the place of a built-in one of the same name.
        self._optional = {t.name: t for t in (*TOOLS, *builtin.TEAMWORK, *builtin.MEMORY) if t.name not in setup.tools}
        self._always = {t.name: t for t in builtin.ALWAYS if t.name not in setup.tools}
        self._kits: dict[object, Kit] = {}
        self._kits_for = workshop.mcp.tools
        caps: dict[str, float] = {}
        for profile in (model.profile for model in models.values()):
            caps[profile.provider] = min(caps.get(profile.provider, math.inf), profile.concurrency or math.inf)
        self.provider_slots = {name: trio.CapacityLimiter(cap) for name, cap in caps.items() if cap < math.inf}
        roster = setup.roster
        for name, agent in roster.agents.items():
            self._check(f"agent `{name}`", (agent.model, agent.fallback), agent.tools)
        for name, role in roster.roles.items():
            self._check(f"role `{name}`", (role.model,), role.tools)

    @property
    def runs_code(self) -> bool:
        """Whether anybody may get a tool that needs the sandbox."""
        named = {name for tenant in self.setup.roster.tenants.values() for name in tenant.tools or ()}
        return any(self.is_built_in(t.name) and (self.setup.builtin_tools or t.name in named) for t in RUN_CODE)

    def is_built_in(self, name: str) -> bool:
        return name in self._optional

    def kit(self, terms: Terms, roles: tuple[str, ...], permission: Permission) -> Kit:
        if self._kits_for is not self.workshop.mcp.tools:
            self._kits, self._kits_for = {}, self.workshop.mcp.tools
        key = id(terms.agent), id(terms.tenant), terms.operator, roles, permission
        if key not in self._kits:
            self._kits[key] = self._assemble(terms, roles, permission)
        return self._kits[key]

    def _assemble(self, terms: Terms, roles: tuple[str, ...], permission: Permission) -> Kit:
        roster, switch = self.setup.roster, self.setup.builtin_tools
        lineage = [roster.role(name) for name in (LEADER, *roles)]
        name, role = (LEADER, *roles)[-1], lineage[-1]
        everyone = switch is True or (switch == "operator" and terms.operator)
        optional = {n: tool for n, tool in self._optional.items() if everyone or terms.opts_into(n)}
        offered = {**self._kits_for, **self.setup.tools, **optional, **self._always}
        tools = {n: tool for n, tool in offered.items() if terms.allows(n, lineage)}
        if roles and permission is Permission.READ:
            tools = {n: tool for n, tool in tools.items() if tool.can_read}
        leads = tools.get("delegate") is builtin.delegate and len(roles) < MAX_DEPTH and name != REVIEWER
        # A reviewer speaks through its verdict alone.
        talks = leads or (bool(roles) and name != REVIEWER)
        unneeded = {builtin.delegate: not leads, builtin.task: not leads, builtin.message: not talks}
        tools = {n: tool for n, tool in tools.items() if not unneeded.get(tool) and tool is not builtin.verdict}
        # Paging reads only what another tool has returned, and a review cannot end without a verdict.
        tools.setdefault(builtin.read_output.name, builtin.read_output)
        if name == REVIEWER:
            tools[builtin.verdict.name] = builtin.verdict
        has_workspace = any(tool in TOOLS for tool in tools.values())

        at_work = prompts.READING if roles and permission is Permission.READ else prompts.AT_WORK
        parts = [terms.agent.instructions or (at_work if has_workspace else prompts.ASSISTANT)]
        if roles and name == LEADER:
            parts.append(prompts.ROLES[WORKER])
        if roles or leads:
            parts.append(role.instructions or prompts.ROLES.get(name, prompts.ROLES[WORKER]))
        if leads and roster.roles.keys() - prompts.ROLES.keys():
            parts.append(f"The roles that a task can have are: {', '.join(roster.role_names)}.")
        instructions = "\n\n".join(parts)
        first = (role.model or terms.agent.model) if roles else (terms.agent.model or role.model)
        names = dict.fromkeys([first or DEFAULT_MODEL, terms.agent.fallback or FALLBACK_MODEL])
        models = [self.models[name] for name in names if name in self.models]
        specs = tuple(tool.spec for tool in tools.values())
        size, has_memory = (
            size_of(instructions) + size_of(to_json(specs)),
            any(t in builtin.MEMORY for t in tools.values()),
        )
        return Kit(instructions, models, tools, specs, size, has_workspace, has_memory)

    def _check(self, whose: str, models: tuple[str | None, ...], tools: tuple[str, ...] | None) -> None:
        for model in models if self.models else ():
            if model and model not in self.models:
                raise ConfigurationError(f"the {whose} names the model `{model}`; there are: {', '.join(self.models)}")
        known = {**self.setup.tools, **self._optional, **self._always}
        for tool in tools or ():
            if tool not in known and "*" not in tool and not self.workshop.may_be_remote(tool):
                raise ConfigurationError(f"the {whose} names the tool `{tool}`; there are: {', '.join(known)}")

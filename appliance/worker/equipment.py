"""What a worker has to run with: models, tools and rules."""

import math
from collections.abc import Mapping

import attrs
import trio

from appliance.control.plane import Setup
from appliance.domain.agents import Agent, Terms
from appliance.domain.codec import to_json
from appliance.domain.errors import ConfigurationError
from appliance.domain.messages import ToolSpec
from appliance.models.model import Model
from appliance.tools.definition import Tool
from appliance.worker.builtin import BUILT_IN
from appliance.worker.conversation import size_of
from appliance.worker.policy import Policy

DEFAULT_MODEL = "default"
FALLBACK_MODEL = "fallback"


@attrs.frozen
class Toolbox:
    tools: Mapping[str, Tool]
    specs: tuple[ToolSpec, ...]
    size: int


class Equipment:
    def __init__(self, setup: Setup, models: Mapping[str, Model], policy: Policy, background: trio.Nursery) -> None:
        self.setup = setup
        self.models = models
        self.policy = policy
        # For what outlives its run: a thread that cannot be stopped, and its late receipt.
        self.background = background
        # A user's tool takes the place of a built-in one of the same name.
        self._tools = {**setup.tools, **{name: tool for name, tool in BUILT_IN.items() if name not in setup.tools}}
        self._toolboxes: dict[object, Toolbox] = {}
        caps: dict[str, float] = {}
        for profile in (model.profile for model in models.values()):
            caps[profile.provider] = min(caps.get(profile.provider, math.inf), profile.concurrency or math.inf)
        self.provider_slots = {name: trio.CapacityLimiter(cap) for name, cap in caps.items() if cap < math.inf}
        for name, agent in setup.roster.agents.items():
            self._check(name, agent)

    def toolbox(self, terms: Terms) -> Toolbox:
        key = _listed(terms.agent.tools), _listed(terms.tenant.tools)
        if key not in self._toolboxes:
            # Paging only reads what another tool of this session has already returned.
            tools = {n: t for n, t in self._tools.items() if terms.allows(n) or t is BUILT_IN["read_output"]}
            specs = tuple(tool.spec for tool in tools.values())
            self._toolboxes[key] = Toolbox(tools, specs, size_of(to_json(specs)))
        return self._toolboxes[key]

    def models_for(self, agent: Agent) -> list[Model]:
        """The agent's model, and then its fallback if there is one."""
        names = dict.fromkeys([agent.model or DEFAULT_MODEL, agent.fallback or FALLBACK_MODEL])
        return [self.models[name] for name in names if name in self.models]

    def _check(self, name: str, agent: Agent) -> None:
        for kind, wanted, known in (
            ("model", (agent.model, agent.fallback) if self.models else (), self.models),
            ("tool", agent.tools or (), self._tools),
        ):
            for missing in (item for item in wanted if item and item not in known):
                raise ConfigurationError(
                    f"the agent `{name}` names the {kind} `{missing}`; there are: {', '.join(known)}"
                )


def _listed(tools: tuple[str, ...] | None) -> tuple[str, ...] | None:
    return None if tools is None else tuple(tools)

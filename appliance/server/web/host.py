"""What the page needs from the program that serves it."""

from typing import Literal, Protocol

import attrs

from appliance.domain.budgets import Budget
from appliance.domain.requests import Identity


@attrs.frozen
class ModelChoice:
    name: str
    provider: Literal["openai", "anthropic"]
    base_url: str | None = None
    api_key: str | None = attrs.field(default=None, repr=False)


class Host(Protocol):
    @property
    def model(self) -> str | None: ...

    @property
    def needs_model(self) -> bool:
        """This process would execute runs if it had one."""

    @property
    def has_demo(self) -> bool: ...

    @property
    def agents(self) -> list[str]:
        """Those that a person can choose."""

    @property
    def workspace(self) -> str | None:
        """The folder of the operator's new sessions."""

    @property
    def budget(self) -> Budget:
        """Of a run that nothing else limits."""

    async def set_model(self, choice: ModelChoice) -> None:
        """Try the model, save it, and start executing runs."""

    async def start_demo(self, identity: Identity) -> str:
        """Returns the id of its session."""

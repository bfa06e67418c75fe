"""A strategy is a text that joins an agent's instructions. Its versions never change, and one at most is active."""

from collections.abc import Iterable

import attrs

MAX_STRATEGY_CHARACTERS = 20_000


@attrs.frozen
class Strategy:
    version: int
    text: str
    author: str
    created_at: str
    # For a proposed one: fingerprints of the cases that its proposer was shown, which can never be its holdout.
    seen: tuple[str, ...] = ()


@attrs.frozen
class Activation:
    """One change of the active version. None stands for the agent without a strategy."""

    number: int
    version: int | None
    previous: int | None
    by: str
    at: str
    # The evaluation that earned it. A rollback has none.
    evaluation_id: str | None = None


@attrs.frozen
class Lineage:
    """An agent's strategies in one tenant, and their history. Both are oldest first."""

    tenant_id: str
    agent_id: str
    active: int | None
    strategies: tuple[Strategy, ...]
    history: tuple[Activation, ...]


def in_force(history: Iterable[Activation]) -> list[int | None]:
    """The active version last, after those that each further rollback would bring back."""
    versions: list[int | None] = [None]
    for activation in history:
        if activation.evaluation_id:
            versions.append(activation.version)
        else:
            versions.pop()
    return versions

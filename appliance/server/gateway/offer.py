"""Which models the gateway serves, and under which names."""

from collections.abc import Callable, Mapping

import attrs

from appliance.domain.errors import ConfigurationError
from appliance.models.settings import ModelSettings
from appliance.worker.equipment import DEFAULT_MODEL, FALLBACK_MODEL

# By the name that clients use: the models to try, in order.
Offer = Mapping[str, tuple[ModelSettings, ...]]
# Called at the first request, since a process that executes no runs may have no provider's key.
LoadOffer = Callable[[], Offer]

# They say what a model is to runs.
_ONLY_IN_ALIASES = (DEFAULT_MODEL, FALLBACK_MODEL)


@attrs.frozen(kw_only=True)
class GatewaySettings:
    aliases: dict[str, tuple[str, ...]] = attrs.Factory(dict)


def make_offer(models: Mapping[str, ModelSettings], aliases: Mapping[str, tuple[str, ...]]) -> Offer:
    """Each model under its own name and its table's, and the aliases, which may stand in for either."""
    named: dict[str, ModelSettings] = {}
    for model in models.values():
        named.setdefault(model.name, model)
    own = named | {table: model for table, model in models.items() if table not in _ONLY_IN_ALIASES}
    named = {**models} | own
    for alias, names in aliases.items():
        if not names:
            raise ConfigurationError(f"gateway.aliases.{alias} must name at least one model")
        for name in (name for name in names if name not in named):
            known = ", ".join(named) or "none"
            raise ConfigurationError(f"gateway.aliases.{alias} names {name!r}, which is not a model. Models: {known}.")
    offer: dict[str, tuple[ModelSettings, ...]] = {name: (model,) for name, model in own.items()}
    return offer | {alias: tuple(named[name] for name in names) for alias, names in aliases.items()}

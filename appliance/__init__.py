"""A durable agent runtime: a crash loses nothing and repeats nothing.

This is the control plane and what tools need. `appliance.worker` executes runs.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from appliance._public import *  # noqa: F403


def __getattr__(name: str) -> object:
    # On first use, so that `lingxi-appliance --help` does not pay for Trio and the rest.
    if name.startswith("_") and name != "__all__":
        raise AttributeError(name)
    public = importlib.import_module("appliance._public")
    if name != "__all__" and name not in public.__all__:
        raise AttributeError(f"module 'appliance' has no attribute {name!r}")
    return getattr(public, name)


def __dir__() -> list[str]:
    return list(importlib.import_module("appliance._public").__all__)

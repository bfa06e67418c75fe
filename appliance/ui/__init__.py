"""Clients of an appliance, and the reducer that gives every one of them the same state."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from appliance.control.protocol import Unauthorized as Unauthorized
    from appliance.ui.address import Address as Address
    from appliance.ui.feed import RUNTIME_STATE as RUNTIME_STATE
    from appliance.ui.feed import StateFeed as StateFeed
    from appliance.ui.feed import open_state_feed as open_state_feed
    from appliance.ui.http_clients import AsyncClient as AsyncClient
    from appliance.ui.http_clients import Client as Client
    from appliance.ui.live import Connection as Connection
    from appliance.ui.live import ConnectionStatus as ConnectionStatus
    from appliance.ui.live import LiveClient as LiveClient
    from appliance.ui.live import open_live_client as open_live_client
    from appliance.ui.reducer import Changes as Changes
    from appliance.ui.reducer import Draft as Draft
    from appliance.ui.reducer import OutOfStep as OutOfStep
    from appliance.ui.reducer import SessionView as SessionView
else:
    # Loaded on first use: the server wants only the reducer, and each client only its own transport.
    _MODULES = {
        ".address": ("Address",),
        ".feed": ("RUNTIME_STATE", "StateFeed", "open_state_feed"),
        ".http_clients": ("AsyncClient", "Client"),
        ".live": ("Connection", "ConnectionStatus", "LiveClient", "open_live_client"),
        "appliance.control.protocol": ("Unauthorized",),
        ".reducer": ("Changes", "Draft", "OutOfStep", "SessionView"),
    }
    __all__ = [name for names in _MODULES.values() for name in names]

    def __getattr__(name):
        for module, names in _MODULES.items():
            if name in names:
                return getattr(importlib.import_module(module, __name__), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

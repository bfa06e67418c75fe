"""Clients of an appliance, and the reducer that gives every one of them the same state."""

from appliance.ui.reducer import Changes, Draft, SessionView

__all__ = ["Changes", "Draft", "SessionView"]

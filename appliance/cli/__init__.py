"""The command line."""

from appliance.cli.commands import main

__all__ = ["main"]

"""The command line."""

from appliance.cli.commands import main
from appliance.cli.tokens import tokens

main.add_command(tokens)

__all__ = ["main"]

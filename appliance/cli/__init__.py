"""The command line."""

from appliance.cli.commands import main
from appliance.cli.evaluation import evaluation, strategies
from appliance.cli.keys import keys
from appliance.cli.memory import memory
from appliance.cli.tokens import tokens

main.add_command(tokens)
main.add_command(memory)
main.add_command(keys)
main.add_command(evaluation)
main.add_command(strategies)

__all__ = ["main"]

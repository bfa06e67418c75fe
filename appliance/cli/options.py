"""What the commands are declared with: their common flags, and the way into their work."""

import gc
import logging
import os
import sys
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import click

if TYPE_CHECKING:
    from appliance.cli.configuration import Configuration
    from appliance.cli.exits import Exit

Command = TypeVar("Command", bound=Callable[..., Any])

DAY = 86_400


def together(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def add(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return add


storage_options = together(
    click.option("--config", metavar="FILE", help="The TOML file. Default: config.toml in your config folder."),
    click.option("--data", metavar="DIR", help="The data folder. Default: in your user data folder."),
    click.option("--database", metavar="URL", help="postgresql://... or sqlite:///PATH. Default: in the data folder."),
)
execution_options = together(
    click.option("--tools", metavar="FILE_OR_MODULE", multiple=True, help="Load its @tool functions. Repeatable."),
    click.option("--model", metavar="NAME", help="The model, as LINGXI_MODEL."),
)
url_option = click.option(
    "--url", metavar="URL", help="The appliance to use, with LINGXI_TOKEN. Default: the local one."
)
client_options = together(
    url_option,
    click.option("--json", "as_json", is_flag=True, help="Print the result as JSON."),
    storage_options,
)
limit_option = click.option(
    "--limit", metavar="N", type=click.IntRange(1), default=100, help="At most N. Default: 100."
)


class WithDefault(click.Group):
    def __init__(self, *args: Any, default: str, **options: Any) -> None:
        super().__init__(*args, **options)
        self._default = default

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        own = {"--version", *ctx.help_option_names}
        bare = not args or (args[0].startswith("-") and args[0] not in own)
        return super().parse_args(ctx, [self._default, *args] if bare else args)

    def invoke(self, ctx: click.Context) -> Any:
        # Loading makes no garbage, and looking for some takes a tenth of the start-up. `launch` turns it on again.
        gc.disable()
        return super().invoke(ctx)


def execute(
    flags: dict[str, Any], work: "Callable[[Configuration], Awaitable[Exit]]", log_level: int = logging.WARNING
) -> NoReturn:
    from appliance.cli.configuration import load_configuration

    launch(lambda: work(load_configuration(flags, os.environ)), log_level)


def launch(work: "Callable[[], Awaitable[Exit]]", log_level: int, **options: Any) -> NoReturn:
    from appliance.cli.process import run_to_exit

    gc.freeze()
    gc.enable()
    run_to_exit(work, log_level, **options)


def given_text(words: tuple[str, ...]) -> str:
    if words and words != ("-",):
        return " ".join(words)
    if not words and (sys.stdin is None or sys.stdin.isatty()):
        raise click.UsageError("Give the text as an argument, or on stdin.")
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig")
    except UnicodeError:
        raise click.UsageError("The text on stdin is not UTF-8.") from None

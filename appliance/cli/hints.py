"""Commands to suggest. They repeat this command's flags, so that they reach the same runs with the same tools."""

import re
import shlex
from collections.abc import Sequence

from appliance.cli.configuration import Configuration
from appliance.domain.waits import Wait
from appliance.ui.replies import describe_wait, reply_examples

_PASSWORD = re.compile(r"://[^/]*:[^/]*@|[?&]password=")
_EXECUTING = ("answer", "follow", "retry")


def command_line(config: Configuration, command: str, id: str, *options: str) -> str:
    settings = config.settings
    values: dict[str, Sequence[object]] = {
        "url": [config.url],
        "config": [config.file],
        "data": [config.data],
        "database": ["URL" if _PASSWORD.search(config.database) else config.database],
        "tools": settings.tools.load,
        "model": [config.model_name],
    }
    if command not in _EXECUTING:
        del values["tools"], values["model"]
    flags = [word for name in values if name in config.flags for value in values[name] for word in (f"--{name}", value)]
    separator = ["--"] if id.startswith("-") else []
    return shlex.join(["lingxi-appliance", *command.split(), *map(str, flags), *options, *separator, id])


def how_to_answer(config: Configuration, wait: Wait) -> str:
    command = command_line(config, "answer", wait.id)
    return "\n".join([describe_wait(wait), *(f"  {command} {reply}" for reply in reply_examples(wait))])

"""An MCP server's settings, from the configuration file."""

import fnmatch
import math
import re
from collections.abc import Mapping
from typing import Literal

import attrs

from appliance.domain.errors import ConfigurationError

# Not `transaction`: a server's writes cannot share our commit.
McpEffect = Literal["read", "idempotent", "external"]

_VARIABLE = re.compile(r"\$\{(\w+)\}")
# Shorter values, such as "1" or "true", also occur inside ordinary words.
_SHORTEST_SECRET = 8


@attrs.frozen
class McpTool:
    """Where one tool differs from its server."""

    effect: McpEffect | None = None
    approval: bool | None = None
    timeout: float | None = None

    def __attrs_post_init__(self) -> None:
        _require_seconds(self.timeout)


@attrs.frozen
class McpServer:
    """In `url` and the values of `env` and `headers`, `${NAME}` stands for a variable of our own environment."""

    command: str | None = None
    args: tuple[str, ...] = ()
    env: dict[str, str] = attrs.field(factory=dict, repr=False)
    cwd: str | None = None
    url: str | None = attrs.field(default=None, repr=False)
    headers: dict[str, str] = attrs.field(factory=dict, repr=False)
    # Patterns for the server's own names of its tools.
    include: tuple[str, ...] = ("*",)
    exclude: tuple[str, ...] = ()
    effect: McpEffect = "external"
    approval: bool = True
    # In seconds: for one call, and for starting up and listing the tools.
    timeout: float = 120.0
    connect_timeout: float = 30.0
    # `legacy` is for a server that cannot bear being asked which protocol versions it speaks.
    protocol: Literal["auto", "legacy"] = "auto"
    tools: dict[str, McpTool] = attrs.Factory(dict)

    def __attrs_post_init__(self) -> None:
        _require(bool(self.command) != bool(self.url), "needs either command or url")
        if self.url:
            _require(not (self.args or self.env or self.cwd), "with a url takes no args, env or cwd")
            _require(self.url.startswith(("http://", "https://", "${")), "needs a url like https://HOST/mcp")
        else:
            _require(not self.headers, "with a command takes no headers: use env")
        _require_seconds(self.timeout)
        _require_seconds(self.connect_timeout)

    def takes(self, tool: str) -> bool:
        included, excluded = (
            any(fnmatch.fnmatchcase(tool, pattern) for pattern in patterns) for patterns in (self.include, self.exclude)
        )
        return included and not excluded

    def with_variables(self, environ: Mapping[str, str]) -> "McpServer":
        """Raises ConfigurationError if one is not set."""

        def value_of(reference: re.Match[str]) -> str:
            if not (value := environ.get(reference[1], "").strip()):
                raise ConfigurationError(f"the variable {reference[1]} is not set")
            return value

        def filled(values: dict[str, str]) -> dict[str, str]:
            return {name: _VARIABLE.sub(value_of, value) for name, value in values.items()}

        url = self.url and _VARIABLE.sub(value_of, self.url)
        return attrs.evolve(self, url=url, env=filled(self.env), headers=filled(self.headers))

    def without_secrets(self, text: str, environ: Mapping[str, str]) -> str:
        """A failing server, or the HTTP client, may quote what it was given."""
        values = [self.url or "", *self.env.values(), *self.headers.values()]
        values += [environ.get(name, "") for name in _VARIABLE.findall(" ".join(values))]
        for secret in (word for value in values for word in value.split() if len(word) >= _SHORTEST_SECRET):
            text = text.replace(secret, "[hidden]")
        return text


def _require_seconds(seconds: float | None) -> None:
    _require(seconds is None or 0 < seconds < math.inf, "needs timeouts that are positive numbers of seconds")


def _require(holds: bool, rule: str) -> None:
    if not holds:
        raise ConfigurationError(f"an MCP server {rule}")

"""How a built-in tool differs from a user's: what a call does can depend on its arguments."""

from collections.abc import Callable, Sequence
from typing import Any, Unpack

from appliance.domain.actions import Conduct, Effect
from appliance.domain.errors import ToolError
from appliance.tools.definition import Function, Options, Tool
from appliance.tools.desk import Desk

LONGEST_COMMAND = 3600.0
# Their own timeouts come first.
COMMAND_TOOL_TIMEOUT = LONGEST_COMMAND + 120

Arguments = dict[str, Any]


def builtin(
    conduct: Conduct | Callable[[Desk, Arguments], Conduct],
    *,
    can_read: bool = False,
    admits: Callable[[Sequence[str], Arguments], bool] | None = None,
    **options: Unpack[Options],
) -> Callable[[Function], Tool]:
    def declare(function: Function) -> Tool:
        tool = Tool(function, **options)
        tool.conduct = conduct if callable(conduct) else lambda desk, arguments: conduct
        tool.can_read = can_read or (isinstance(conduct, Conduct) and conduct.effect is Effect.READ)
        tool.admits = admits
        return tool

    return declare


def running_code(desk: Desk, *, network: bool = False, grants: tuple[str, ...] = ()) -> Conduct:
    if desk.sandbox_fault:
        raise ToolError(f"no code can run, because the sandbox does not work here. {desk.sandbox_fault}")
    if not desk.access.sandboxed:
        return Conduct(Effect.EXTERNAL, "UNSANDBOXED: it can reach all that your account can", True, grants)
    if network:
        return Conduct(Effect.EXTERNAL, "it asks for the network", True, grants)
    return Conduct(Effect.WORKSPACE, None, True, grants)


def check_timeout(seconds: float) -> None:
    if not 0 < seconds <= LONGEST_COMMAND:
        raise ToolError(f"timeout is in seconds, and must be above 0 and at most {LONGEST_COMMAND:g}.")

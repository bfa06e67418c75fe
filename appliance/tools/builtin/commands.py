"""The shell, its background jobs, and git."""

import shlex
from collections.abc import Sequence
from typing import Literal

import attrs
import trio

from appliance.domain.actions import Conduct, Effect
from appliance.domain.errors import ToolError
from appliance.sandbox import Ending, Output, admits, suggested_prefixes
from appliance.sandbox.git_arguments import GitAccess, check_git_arguments
from appliance.tools.builtin.declaring import (
    COMMAND_TOOL_TIMEOUT,
    LONGEST_COMMAND,
    Arguments,
    builtin,
    check_timeout,
    running_code,
)
from appliance.tools.builtin.git_user import settings_for_git
from appliance.tools.builtin.scopes import placeholders
from appliance.tools.context import ToolContext
from appliance.tools.desk import Desk

ENDINGS = {
    Ending.TIMED_OUT: "It timed out, and was stopped.",
    Ending.STOPPED: "It was stopped.",
    Ending.OUT_OF_MEMORY: "It passed the memory limit, and was stopped.",
    Ending.TOO_MANY_PROCESSES: "It started too many processes, and was stopped.",
}
_GIT_TIMEOUT = 600.0
# As in a shell rule, it admits no further words.
_WHOLE = " $"


def _shell_conduct(desk: Desk, arguments: Arguments) -> Conduct:
    check_timeout(arguments["timeout"])
    return running_code(desk, network=arguments["network"], grants=suggested_prefixes(arguments["command"]))


@builtin(
    _shell_conduct,
    admits=lambda grants, arguments: admits(grants, arguments["command"]),
    preview=lambda command: command,
    timeout=COMMAND_TOOL_TIMEOUT,
)
async def shell(
    ctx: ToolContext, command: str, timeout: float = 120, network: bool = False, background: bool = False
) -> str:
    """Run a shell command in the workspace, and get its output and exit code.

    Each call is a new bash with no input, in a sandbox of its own. Only the workspace lasts: not /tmp, not
    the home folder, and no process that it started. .git is read-only (use `git`). There is no network unless
    you set `network`, which the user must approve; installing packages needs it. Each call has its own
    localhost, so start a server and its client in the same command. `timeout` is in seconds, up to 3600.
    With `background`, it returns at once with an id for `job`.
    """
    desk = ctx.desk
    access = attrs.evolve(desk.access, network=network)
    if background:
        id = await desk.sandbox.jobs.start(desk.job_owner, command, access, timeout=LONGEST_COMMAND)
        return f"Started job {id}. It is stopped when you give your final answer, or after an hour."
    with placeholders(desk):
        result = await desk.sandbox.run(command, access, timeout=timeout, on_output=desk.show)
    return _report(desk, result.output, result.ending, result.exit_code)


@builtin(Conduct(Effect.READ), timeout=COMMAND_TOOL_TIMEOUT)
async def job(ctx: ToolContext, id: str, action: Literal["poll", "stop"] = "poll", wait: float = 0) -> str:
    """Get a background job's new output, after waiting up to `wait` seconds for it to end; or stop it."""
    jobs, owner = ctx.desk.sandbox.jobs, ctx.desk.job_owner
    state = await (jobs.stop(owner, id) if action == "stop" else jobs.poll(owner, id, wait=min(wait, 600)))
    status = (
        "It is still running." if state.ending is None else ENDINGS.get(state.ending, f"[exit code {state.exit_code}]")
    )
    return f"{shown(state.output)}\n{status}".lstrip("\n")


def _git_conduct(desk: Desk, arguments: Arguments) -> Conduct:
    words = _words(arguments["args"])
    access = check_git_arguments(words)
    # Where further words could do harm that nothing contains, a rule is for the whole command.
    whole = access is GitAccess.PUSH or words[0].startswith("-") or not desk.access.sandboxed
    grants = (f"{shlex.join(words)}{_WHOLE}" if whole else words[0],)
    conduct = running_code(desk, network=access in (GitAccess.NETWORK, GitAccess.PUSH), grants=grants)
    if conduct.effect is Effect.WORKSPACE and access is GitAccess.READ:
        return Conduct(Effect.READ, grants=grants)
    if access is GitAccess.PUSH:
        return attrs.evolve(conduct, caution="it pushes" if desk.access.sandboxed else f"it pushes, {conduct.caution}")
    return conduct


def _git_admitted(grants: Sequence[str], arguments: Arguments) -> bool:
    words = _words(arguments["args"])
    return f"{shlex.join(words)}{_WHOLE}" in grants or words[0] in grants


@builtin(
    _git_conduct,
    can_read=True,
    admits=_git_admitted,
    preview=lambda args: shlex.join(["git", *_words(args)]),
    timeout=COMMAND_TOOL_TIMEOUT,
)
async def git(ctx: ToolContext, args: list[str] | str) -> str:
    """Run git in the workspace, with the words that follow `git`: ["commit", "-m", "Fix the parser"].

    It cannot change the repository's configuration or hooks. Fetching and pushing need the user's approval,
    and have none of the user's credentials.
    """
    desk, words = ctx.desk, _words(args)
    kind = check_git_arguments(words)
    writes, network = kind is not GitAccess.READ, kind in (GitAccess.NETWORK, GitAccess.PUSH)
    access = attrs.evolve(desk.access, writable=writes and desk.access.writable, git_writable=writes, network=network)
    host_folder = access.workspace if desk.in_host_folder else None
    settings = await trio.to_thread.run_sync(settings_for_git, access.settings or desk.sandbox.settings, host_folder)
    access = attrs.evolve(access, settings=settings)
    result = await desk.sandbox.run(["git", *words], access, timeout=_GIT_TIMEOUT, on_output=desk.show)
    desk.facts["git"] = {"args": words, "access": kind, "exit_code": result.exit_code}
    return _report(desk, result.output, result.ending, result.exit_code)


def _words(args: list[str] | str) -> list[str]:
    try:
        words = shlex.split(args) if isinstance(args, str) else args
    except ValueError as error:
        raise ToolError(f"args cannot be split into words ({error}); pass a list.") from None
    if not (words := words[words[:1] == ["git"] :]):
        raise ToolError("args is empty.")
    return words


def shown(output: Output) -> str:
    """The count of what was dropped goes last, where a further cut for the model leaves it in view."""
    dropped = (
        f"\n[{output.omitted_bytes:,} bytes omitted from the middle were not kept]" if output.omitted_bytes else ""
    )
    return output.text.rstrip() + dropped


def _report(desk: Desk, output: Output, ending: Ending, exit_code: int) -> str:
    desk.facts["exit_code"] = exit_code
    status = ENDINGS.get(ending, f"[exit code {exit_code}]")
    text = f"{shown(output)}\n{status}".lstrip("\n")
    if exit_code or ending is not Ending.FINISHED:
        raise ToolError(text)
    return text

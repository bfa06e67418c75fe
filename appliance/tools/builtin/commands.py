"""The shell, its background jobs, and git."""

import contextlib
import shlex
import subprocess
from collections.abc import Sequence
from typing import Literal

import attrs
import trio

from appliance.domain.actions import Conduct, Effect
from appliance.domain.errors import ToolError
from appliance.sandbox import Ending, Output, admits, suggested_prefixes
from appliance.sandbox.checkpoints import GitAccess, check_git_arguments
from appliance.tools.builtin.declaring import (
    COMMAND_TOOL_TIMEOUT,
    LONGEST_COMMAND,
    Arguments,
    builtin,
    check_timeout,
    running_code,
)
from appliance.tools.context import ToolContext
from appliance.tools.desk import Desk

ENDINGS = {
    Ending.TIMED_OUT: "It timed out, and was stopped.",
    Ending.STOPPED: "It was stopped.",
    Ending.OUT_OF_MEMORY: "It passed the memory limit, and was stopped.",
    Ending.TOO_MANY_PROCESSES: "It started too many processes, and was stopped.",
}
_GIT_TIMEOUT = 600.0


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

    Each call is a new shell with no input, in a sandbox where only the workspace lasts and .git is
    read-only (use `git`). There is no network unless you set `network`, which the user must approve.
    `timeout` is in seconds. With `background`, it returns at once with an id for `job`.
    """
    desk = ctx.desk
    access = attrs.evolve(desk.access, network=network)
    if background:
        id = await desk.sandbox.jobs.start(desk.job_owner, command, access, timeout=LONGEST_COMMAND)
        return f"Started job {id}. It ends with this request, or after an hour."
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
    return f"{state.output.text.rstrip()}\n{status}".lstrip("\n")


def _git_conduct(desk: Desk, arguments: Arguments) -> Conduct:
    words = _words(arguments["args"])
    access = check_git_arguments(words)
    # Pushing is allowed by the whole command, and anything else by its subcommand.
    grants = (shlex.join(words if access is GitAccess.PUSH or words[0].startswith("-") else words[:1]),)
    conduct = running_code(desk, network=access in (GitAccess.NETWORK, GitAccess.PUSH), grants=grants)
    if conduct.effect is Effect.WORKSPACE and access is GitAccess.READ:
        return Conduct(Effect.READ, grants=grants)
    if access is GitAccess.PUSH:
        return attrs.evolve(conduct, caution="it pushes" if desk.access.sandboxed else f"it pushes, {conduct.caution}")
    return conduct


def _git_admitted(grants: Sequence[str], arguments: Arguments) -> bool:
    words = _words(arguments["args"])
    return shlex.join(words) in grants or (words[0] in grants and check_git_arguments(words) is not GitAccess.PUSH)


@builtin(
    _git_conduct,
    can_read=True,
    admits=_git_admitted,
    preview=lambda args: shlex.join(["git", *_words(args)]),
    timeout=COMMAND_TOOL_TIMEOUT,
)
async def git(ctx: ToolContext, args: list[str] | str) -> str:
    """Run git in the workspace, with the words that follow `git`: ["commit", "-m", "Fix the parser"].

    It cannot change the repository's configuration or hooks. Fetching and pushing need the user's approval.
    """
    desk, words = ctx.desk, _words(args)
    kind = check_git_arguments(words)
    writes, network = kind is not GitAccess.READ, kind in (GitAccess.NETWORK, GitAccess.PUSH)
    access = attrs.evolve(desk.access, writable=writes and desk.access.writable, git_writable=writes, network=network)
    # The user's own configuration is not in the sandbox. The repository's still comes first.
    settings = desk.access.settings or desk.sandbox.settings
    variables = {**await trio.to_thread.run_sync(_identity, desk.access.workspace), **_QUIET_GIT, **settings.variables}
    access = attrs.evolve(access, settings=attrs.evolve(settings, variables=variables))
    result = await desk.sandbox.run(["git", *words], access, timeout=_GIT_TIMEOUT, on_output=desk.show)
    desk.facts["git"] = {"args": words, "access": kind, "exit_code": result.exit_code}
    return _report(desk, result.output, result.ending, result.exit_code)


_QUIET_GIT = {"GIT_EDITOR": "true", "GIT_PAGER": "cat", "GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0"}


def _identity(workspace: object) -> dict[str, str]:
    """Who commits: the user, as git knows them here. Reading configuration runs no program."""
    found = {"user.name": "lingxi-appliance", "user.email": "agent@localhost"}
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        command = ["git", "-C", str(workspace), "config", "--no-includes", "--get-regexp", r"^user\.(name|email)$"]
        listed = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=5).stdout
        found |= {key: value for key, _, value in (line.partition(" ") for line in listed.splitlines()) if value}
    return {
        f"GIT_{who}_{key.upper()}": found[f"user.{key}"] for who in ("AUTHOR", "COMMITTER") for key in ("name", "email")
    }


def _words(args: list[str] | str) -> list[str]:
    try:
        words = shlex.split(args) if isinstance(args, str) else args
    except ValueError as error:
        raise ToolError(f"args cannot be split into words ({error}); pass a list.") from None
    if not (words := words[words[:1] == ["git"] :]):
        raise ToolError("args is empty.")
    return words


def _report(desk: Desk, output: Output, ending: Ending, exit_code: int) -> str:
    desk.facts["exit_code"] = exit_code
    status = ENDINGS.get(ending, f"[exit code {exit_code}]")
    text = f"{output.text.rstrip()}\n{status}".lstrip("\n")
    if exit_code or ending is not Ending.FINISHED:
        raise ToolError(text)
    return text

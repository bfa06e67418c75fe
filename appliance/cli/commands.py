"""The commands and their flags. Each imports its work when it runs, so that `--help` answers at once."""

import logging
import os
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

from appliance.cli.options import (
    WithDefault,
    client_options,
    execute,
    execution_options,
    given_text,
    launch,
    limit_option,
    storage_options,
    together,
    url_option,
)

if TYPE_CHECKING:
    from appliance.cli.exits import Exit
    from appliance.cli.runs import RunCommand
    from appliance.domain.requests import Attachment

_EXIT_CODES = """\b
Exit codes: 0 completed, 1 failed, 2 refused, 3 waiting for a person,
4 deferred by a provider outage, 5 cancelled, 6 unavailable,
7 a check failed, 8 a check could not tell, 130 Ctrl-C."""


_hardened = click.option("--hardened", is_flag=True, default=None, help="No code without a sandbox, no tokens in URLs.")
_following = together(
    click.option("--quiet", "-q", is_flag=True, help="Show no activity, only the answer."),
    click.option("--no-input", is_flag=True, help="Never ask: print an open wait and exit with 3."),
    click.option("--detach", is_flag=True, help="Print the run's id and exit, without following it."),
    client_options,
    execution_options,
)
_serving = together(
    click.option("--workspace", metavar="DIR", help="The host folder that new sessions work in."),
    _hardened,
    click.option("--workers", metavar="N", type=click.IntRange(0), help="Runs at once. Default: 64."),
    storage_options,
    execution_options,
)


@click.group(
    cls=WithDefault,
    default="serve",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="lingxi-appliance", message="lingxi-appliance %(version)s")
def main() -> None:
    """A durable agent runtime: a crash loses nothing and repeats nothing.

    Without a command, it serves. Settings come from flags, then LINGXI_* variables, then the TOML file.
    """


@main.command()
@click.option("--host", metavar="HOST", help="The address to listen on. Default: 127.0.0.1.")
@click.option("--port", metavar="PORT", type=click.IntRange(0, 65535), help="0 takes a free one. Default: 8470.")
@click.option("--no-browser", is_flag=True, help="Do not open the web UI.")
@click.option("--session", metavar="ID", help="Open this session, and print its events URL.")
@_serving
def serve(session: str | None, no_browser: bool, **flags: Any) -> None:
    """Serve the web UI and the HTTP API, and execute runs.

    With --workers 0 it only accepts requests, and `worker` processes execute them.
    """
    from appliance.cli import serving

    execute(flags, lambda config: serving.serve(config, session, browser=not no_browser), logging.INFO)


@main.command()
@_serving
def worker(**flags: Any) -> None:
    """Execute runs, and serve no API."""
    from appliance.cli import serving

    execute(flags, serving.work, logging.INFO)


@main.command(epilog=_EXIT_CODES)
@click.argument("words", metavar="[TEXT]", nargs=-1)
@click.option("--session", "session_id", metavar="ID", help="Continue this session, or create it.")
@click.option("--id", metavar="ID", help="The run's id. Repeating the command with it picks up the same run.")
@click.option("--agent", "agent_id", metavar="NAME", help="An agent of the configuration.")
@click.option("--permission", type=click.Choice(["read", "ask", "auto"]), help="What tools may do unasked.")
@click.option("--budget", metavar="LIMITS", multiple=True, help="Like calls=20,tokens=500000,usd=0.5,seconds=600.")
@click.option("--on-busy", type=click.Choice(["queue", "steer", "replace"]), help="If the session has a run.")
@click.option("--output-schema", metavar="FILE", help="A JSON Schema that the answer must fit.")
@click.option("--wait-timeout", metavar="SECONDS", type=float, help="How long a wait for a person stays open.")
@click.option("--workspace", metavar="DIR", help="The folder that a new session works in. Default: this one.")
@click.option("--home", is_flag=True, help="Work in a home of the session's own, and not in a folder of yours.")
@click.option("--attach", metavar="FILE", multiple=True, help="Send a file along. Repeatable, like the next three.")
@click.option("--check", metavar="COMMAND", multiple=True, help="It must succeed at the end.")
@click.option("--deliver", metavar="PATH", multiple=True, help="This file must be handed over as an artifact.")
@click.option("--require-action", metavar="TOOL", multiple=True, help="A call of this tool must have succeeded.")
@_following
def run(words: tuple[str, ...], budget: tuple[str, ...], output_schema: str | None, **flags: Any) -> None:
    """Send a request, and follow it to its answer.

    It uses the running appliance, or else runs in this process. Without TEXT, or with -, stdin is the text.
    """
    from appliance.cli.workspaces import Place
    from appliance.ui.replies import parse_budget

    names = ("session_id", "id", "agent_id", "permission", "on_busy", "wait_timeout")
    request = {name: flags.pop(name) for name in names} | {"text": given_text(words)}
    request["attachments"] = [_attachment(file) for file in flags.pop("attach")] or None
    kinds = {"check": "command", "deliver": "artifact", "require_action": "action"}
    request["obligations"] = [{kind: value} for flag, kind in kinds.items() for value in flags.pop(flag)] or None
    folder, home = flags.pop("workspace"), flags.pop("home")
    if output_schema is not None:
        request["output_schema"] = _schema(output_schema)

    def send(command: "RunCommand") -> "Awaitable[Exit]":
        limits = parse_budget(",".join(budget)) if budget else None
        return command.run(request | {"budget": limits}, Place(folder, home))

    _follow(flags, send)


@main.command(epilog=_EXIT_CODES)
@click.argument("wait_id")
@click.argument("words", metavar="[REPLY]", nargs=-1)
@_following
def answer(wait_id: str, words: tuple[str, ...], **flags: Any) -> None:
    """Answer a wait, and follow its run on.

    \b
    An approval:       approve | session | workspace | deny [REASON]
    A question:        the answer, or the number of a choice
    A reconciliation:  yes (it took effect) | no
    A budget:          the new totals, like calls=40
    """
    reply = given_text(words) if words else None
    _follow(flags, lambda command: command.answer(wait_id, reply))


@main.command(epilog=_EXIT_CODES)
@click.argument("run_id")
@_following
def follow(run_id: str, **flags: Any) -> None:
    """Follow a run to its answer. Ctrl-C does not cancel it."""
    _follow(flags, lambda command: command.follow(run_id))


@main.command(epilog=_EXIT_CODES)
@click.argument("run_id")
@_following
def retry(run_id: str, **flags: Any) -> None:
    """Go on with a failed run from where it stopped."""
    _follow(flags, lambda command: command.retry(run_id))


@main.command(epilog=_EXIT_CODES)
@click.argument("run_id")
@click.argument("words", metavar="[TEXT]", nargs=-1)
@_following
def revise(run_id: str, words: tuple[str, ...], **flags: Any) -> None:
    """Steer an unfinished run with a new message."""
    text = given_text(words)
    _follow(flags, lambda command: command.revise(run_id, text))


@main.command()
@click.argument("run_id")
@client_options
def cancel(run_id: str, as_json: bool, **flags: Any) -> None:
    """Stop a run."""
    from appliance.cli import records

    execute(flags, lambda config: records.cancel(config, run_id, as_json=as_json))


@main.command("list")
@limit_option
@client_options
def list_sessions(limit: int, as_json: bool, **flags: Any) -> None:
    """List the sessions, the most recently active first."""
    from appliance.cli import records

    execute(flags, lambda config: records.list_sessions(config, limit, as_json=as_json))


@main.command()
@limit_option
@client_options
def waits(limit: int, as_json: bool, **flags: Any) -> None:
    """List what is waiting for a person."""
    from appliance.cli import records

    execute(flags, lambda config: records.list_waits(config, limit, as_json=as_json))


@main.command(epilog="Exit codes: 0 done, 2 refused, 3 only previewed, 5 you said no.")
@click.argument("run_id")
@click.option("--turn", metavar="N", type=click.IntRange(1), help="Only to before this turn of the run.")
@click.option("--undo", metavar="REWIND_ID", help="Take back an earlier rewind of the run's session.")
@click.option("--confirm", metavar="REWIND_ID", help="Carry out exactly this preview.")
@click.option("--yes", "-y", is_flag=True, help="Go ahead without a preview.")
@client_options
def rewind(run_id: str, **flags: Any) -> None:
    """Take files and conversation back to before a run.

    It previews first, and never overwrites what someone else has changed since.
    """
    from appliance.cli import rewinding

    options = {name: flags.pop(name) for name in ("turn", "undo", "confirm", "yes", "as_json")}
    execute(flags, lambda config: rewinding.rewind(config, run_id, **options))


@main.command()
@click.argument("artifact_id")
@click.argument("destination", metavar="[FILE_OR_FOLDER]", default=".")
@click.option("--force", is_flag=True, help="Replace a file that differs.")
@url_option
@storage_options
def artifact(artifact_id: str, destination: str, force: bool, **flags: Any) -> None:
    """Save a file that a run handed over. With -, write it to stdout."""
    from appliance.cli import artifacts

    execute(flags, lambda config: artifacts.save(config, artifact_id, destination, force=force))


@main.group(cls=WithDefault, default="list")
def rules() -> None:
    """List or revoke saved approvals."""


@rules.command("list")
@client_options
def list_rules(as_json: bool, **flags: Any) -> None:
    """List the saved approvals."""
    from appliance.cli import records

    execute(flags, lambda config: records.list_rules(config, as_json=as_json))


@rules.command()
@click.argument("rule_id")
@client_options
def revoke(rule_id: str, as_json: bool, **flags: Any) -> None:
    """Ask again for what a rule allowed."""
    from appliance.cli import records

    execute(flags, lambda config: records.revoke_rule(config, rule_id, as_json=as_json))


@main.command(epilog="Exit codes: 0 no problem, 1 a problem.")
@click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON.")
@click.option("--strict", is_flag=True, help="Exit with 1 for a warning too.")
@_hardened
@storage_options
@execution_options
def doctor(as_json: bool, strict: bool, **flags: Any) -> None:
    """Check this machine and the configuration, and say what to fix."""
    from appliance.cli import doctor

    # Its findings say all that the log would.
    launch(lambda: doctor.doctor(flags, as_json=as_json, strict=strict), logging.CRITICAL)


@main.command()
@click.option("--keep", metavar="DIR", help="Work in this new folder, and keep it.")
@click.option("--fast", is_flag=True, help="Leave out the pauses.")
@click.option("--no-input", is_flag=True, help="Never ask: the demo gives the approvals itself.")
def demo(**options: Any) -> None:
    """Watch a scripted model repair a project. It needs no API key."""
    from appliance.cli import demo

    launch(lambda: demo.demo(**options), logging.ERROR)


@main.command()
@click.option("--session", metavar="ID", help="Open this session. Default: a new one.")
@click.option("--workspace", metavar="DIR", help="The folder that new sessions work in. Default: this one.")
@click.option("--home", is_flag=True, help="Give each new session a home of its own.")
@url_option
@storage_options
@execution_options
def tui(session: str | None, workspace: str | None, home: bool, **flags: Any) -> None:
    """Work with the appliance in this terminal.

    It starts an appliance if none is running. Leaving stops neither that nor any run.
    """
    from appliance.cli.tui import tui
    from appliance.tui.loops import run_as_guest

    # A log line would be written across the screen.
    launch(lambda: tui(flags, session, workspace, home=home), logging.CRITICAL, run=run_as_guest)


@main.command()
@url_option
@storage_options
@execution_options
def acp(**flags: Any) -> None:
    """Serve an editor, with the Agent Client Protocol on stdio.

    It starts an appliance if none is running, and leaves that running.
    """
    from appliance.cli.acp.relay import relay

    execute(flags, relay)


@main.command()
@storage_options
def migrate(**flags: Any) -> None:
    """Create or upgrade the database's schema."""
    from appliance.cli import records

    execute(flags, records.migrate)


def _follow(flags: dict[str, Any], work: "Callable[[RunCommand], Awaitable[Exit]]") -> NoReturn:
    from appliance.cli.runs import Manner, RunCommand

    manner = Manner(**{name: flags.pop(name) for name in ("as_json", "quiet", "no_input", "detach")})
    execute(flags, lambda config: work(RunCommand(config, manner)))


def _attachment(file: str) -> "Attachment":
    from appliance.domain.requests import MAX_ATTACHED_BYTES, Attachment

    try:
        with open(file, "rb") as opened:
            data = opened.read(MAX_ATTACHED_BYTES + 1)
    except OSError as error:
        raise click.BadParameter(f"cannot read {file}: {error.strerror}", param_hint="--attach") from None
    if len(data) > MAX_ATTACHED_BYTES:
        raise click.BadParameter(f"{file} is larger than {MAX_ATTACHED_BYTES >> 20} MB", param_hint="--attach")
    return Attachment(os.path.basename(file), data)


def _schema(file: str) -> object:
    from appliance.domain.codec import from_json

    try:
        return from_json(Path(file).read_text("utf-8-sig"))
    except OSError as error:
        raise click.BadParameter(f"cannot read {file}: {error.strerror}", param_hint="--output-schema") from None
    except ValueError as error:
        raise click.BadParameter(f"{file} is not JSON: {error}", param_hint="--output-schema") from None

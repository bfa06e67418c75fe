"""The `memory` commands. Like the others, each imports its work when it runs."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from appliance.cli.options import WithDefault, client_options, execute, given_text, limit_option, together
from appliance.cli.results import as_table, call_named, local_time, print_result

if TYPE_CHECKING:
    from appliance.cli.configuration import Configuration
    from appliance.cli.exits import Exit
    from appliance.domain.memory import Difference, Document, Forgotten, Match, ScopeSummary

_SCOPE_HELP = "tenant, agent, workspace (this folder), or a name from `memory scopes`. Default: your own."
_scoped = together(click.option("--scope", metavar="SCOPE", help=_SCOPE_HELP), client_options)
_path = click.argument("path")
_expected = click.option("--expect", "expected_version", metavar="N", type=int, help="Only if it is at this version.")
_settings = together(
    click.option("--core/--no-core", default=None, help="Whether it is in every prompt."),
    click.option("--lock/--unlock", "locked", default=None, help="Whether agents are kept from changing it."),
    click.option(
        "--expires", "expires_at", metavar="TIME", help="Like 2030-01-31 or 2030-01-31T12:00+08:00, or never."
    ),
    _expected,
)


@click.group(cls=WithDefault, default="list")
def memory() -> None:
    """Read, edit or forget what agents remember."""


@memory.command("list")
@limit_option
@_scoped
def list_documents(**flags: Any) -> None:
    """List a scope's documents."""

    def describe(documents: "list[Document]") -> str:
        rows = [(d.path, str(d.version), local_time(d.written_at), _marks(d)) for d in documents]
        more = "\nThere may be more: raise --limit, or search." * (len(rows) == flags["limit"])
        nothing = "Nothing is remembered here. Add a note with: lingxi-appliance memory write PATH TEXT"
        return as_table([("PATH", "VERSION", "WRITTEN", ""), *rows]) + more if rows else nothing

    _perform("memory.list", flags, describe)


@memory.command()
@client_options
def scopes(**flags: Any) -> None:
    """List the scopes that you can use."""

    def describe(found: "list[ScopeSummary]") -> str:
        rows = [(scope.name, str(scope.documents), "read, write" if scope.writable else "read") for scope in found]
        return as_table([("SCOPE", "DOCUMENTS", "YOU CAN"), *rows])

    _perform("memory.scopes", flags, describe)


@memory.command()
@click.argument("words", metavar="QUESTION", nargs=-1, required=True)
@click.option("--limit", metavar="N", type=int, default=10, help="At most N. Default: 10.")
@_scoped
def search(words: tuple[str, ...], **flags: Any) -> None:
    """Search as an agent would."""

    def describe(matches: "list[Match]") -> str:
        shown = [f"{m.document.path} ({m.document.scope})\n  {' '.join(m.excerpt.split())}" for m in matches]
        return "\n\n".join(shown) or "Nothing matches."

    _perform("memory.search", flags | {"query": " ".join(words)}, describe)


@memory.command()
@_path
@click.option("--version", metavar="N", type=int, help="Default: the latest.")
@_scoped
def show(**flags: Any) -> None:
    """Print a document."""
    _perform("memory.read", flags, lambda document: document.body.removesuffix("\n"))


@memory.command()
@_path
@click.argument("words", metavar="[TEXT]", nargs=-1)
@_settings
@_scoped
def write(words: tuple[str, ...], **flags: Any) -> None:
    """Save a new version. Without TEXT, or with -, stdin is the text."""
    _perform("memory.write", flags | {"body": given_text(words)}, _saved)


@memory.command("set")
@_path
@_settings
@_scoped
def change_settings(**flags: Any) -> None:
    """Change a document's settings, and keep its text."""
    _perform("memory.write", flags, _saved)


@memory.command()
@_path
@limit_option
@_scoped
def history(**flags: Any) -> None:
    """List a document's versions, and who wrote each."""

    def describe(versions: "list[Document]") -> str:
        rows = [(str(d.version), local_time(d.written_at), _author(d), _marks(d)) for d in versions]
        return as_table([("VERSION", "WRITTEN", "BY", ""), *rows])

    _perform("memory.history", flags, describe)


@memory.command()
@_path
@click.argument("old", type=int, required=False)
@click.argument("new", type=int, required=False)
@_scoped
def diff(**flags: Any) -> None:
    """Compare two versions. Default: the last two."""

    def describe(found: "Difference") -> str:
        return found.diff.removesuffix("\n") or f"Versions {found.old} and {found.new} have the same text."

    _perform("memory.diff", flags, describe)


@memory.command()
@_path
@click.argument("version", type=int)
@_expected
@_scoped
def restore(**flags: Any) -> None:
    """Save an earlier version's text as a new version."""
    _perform("memory.restore", flags, _saved)


@memory.command()
@_path
@_scoped
def forget(**flags: Any) -> None:
    """Erase a document, its history and its copies, for good."""

    def describe(forgotten: "Forgotten") -> str:
        survivors = "Messages and commands that quoted it stay until their sessions are deleted."
        return f"Forgot {forgotten.path} in {forgotten.scope}. {survivors}"

    _perform("memory.forget", flags, describe)


def _perform(operation: str, given: dict[str, Any], describe: Callable[[Any], str]) -> None:
    """What is not about reaching the appliance is the operation's input."""
    fields = dict(given)
    as_json, flags = fields.pop("as_json"), {name: fields.pop(name) for name in ("url", "config", "data", "database")}
    if fields.get("scope") == "workspace":
        fields["scope"] = f"workspace:{os.getcwd()}"

    async def work(config: "Configuration") -> "Exit":
        from appliance.domain.errors import NotFound
        from appliance.domain.memory import Forgotten

        result = await call_named(
            config, operation, **{name: value for name, value in fields.items() if value is not None}
        )
        # A mistyped path must not pass for a forgotten document.
        if isinstance(result, Forgotten) and not result.existed:
            raise NotFound(f"there is no document {result.path!r} in {result.scope}")
        return print_result(result, describe(result), as_json=as_json)

    execute(flags, work)


def _saved(document: "Document") -> str:
    marks = _marks(document)
    return f"{document.path} in {document.scope} is at version {document.version}{f' ({marks})' * bool(marks)}."


def _marks(document: "Document") -> str:
    expiry = document.expires_at and f"until {local_time(document.expires_at)}"
    return ", ".join(filter(None, ["core" * document.core, "locked" * document.locked, expiry]))


def _author(document: "Document") -> str:
    origin = document.origin
    if origin.run_id:
        return f"the run {origin.run_id} of {origin.principal_id}"
    return origin.principal_id + f", restoring {origin.restored_from}" * bool(origin.restored_from)

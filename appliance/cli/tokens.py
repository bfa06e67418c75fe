"""The `tokens` commands. Like the others, each imports its work when it runs."""

from typing import TYPE_CHECKING, Any

import click

from appliance.cli.options import DAY, WithDefault, client_options, execute
from appliance.cli.results import as_table, call_named, local_time, print_result

if TYPE_CHECKING:
    from appliance.cli.configuration import Configuration
    from appliance.cli.exits import Exit
    from appliance.storage.tokens import Token


@click.group(cls=WithDefault, default="list")
def tokens() -> None:
    """Issue, list or revoke the tokens of tenants and services."""


@tokens.command()
@click.option("--tenant", "tenant_id", metavar="ID", help="Without it, a service token may act in any tenant.")
@click.option("--principal", "principal_id", metavar="ID", help="The user that the token stands for.")
@click.option("--service", is_flag=True, help="For a backend, which names a principal in each request.")
@click.option("--name", metavar="TEXT", help="A label for the list.")
@click.option("--days", metavar="N", type=click.FloatRange(0, 10_000, min_open=True), help="Default: until revoked.")
@client_options
def create(days: float | None, as_json: bool, **flags: Any) -> None:
    """Issue a token, and print it this once."""
    asked = {name: flags.pop(name) for name in ("tenant_id", "principal_id", "service", "name")}

    async def work(config: "Configuration") -> "Exit":
        from appliance.cli.text import note

        issued = await call_named(config, "tokens.create", **asked, expires_in=days and days * DAY)
        note(f"Issued {issued.id} for {_bearer(issued)}. It cannot be shown again.")
        return print_result(issued, issued.token, as_json=as_json)

    execute(flags, work)


@tokens.command("list")
@client_options
def list_tokens(as_json: bool, **flags: Any) -> None:
    """List the tokens, without their secrets."""

    async def work(config: "Configuration") -> "Exit":
        found = await call_named(config, "tokens.list")
        rows = [(t.id, _bearer(t), local_time(t.expires_at) if t.expires_at else "never", t.name or "") for t in found]
        nothing = "No token is issued. Issue one with: lingxi-appliance tokens create --tenant ID --principal ID"
        return print_result(
            found, as_table([("TOKEN", "FOR", "EXPIRES", "NAME"), *rows]) if rows else nothing, as_json=as_json
        )

    execute(flags, work)


@tokens.command()
@click.argument("token_id")
@client_options
def revoke(token_id: str, as_json: bool, **flags: Any) -> None:
    """Revoke a token, and end its open streams."""

    async def work(config: "Configuration") -> "Exit":
        from appliance.domain.errors import NotFound

        # A mistyped id must not pass for a revoked token. It is not repeated, since it may be the secret.
        if not (token := next((t for t in await call_named(config, "tokens.list") if t.id == token_id), None)):
            raise NotFound("no token has that id. `tokens list` shows the ids, which start with `t-`.")
        await call_named(config, "tokens.revoke", token_id=token_id)
        return print_result(token, f"Revoked {token.id}, for {_bearer(token)}.", as_json=as_json)

    execute(flags, work)


def _bearer(token: "Token") -> str:
    return f"{token.principal_id or 'a service'} in {token.tenant_id or 'any tenant'}"

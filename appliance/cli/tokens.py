"""The `tokens` commands. Like the others, each imports its work when it runs."""

from typing import TYPE_CHECKING, Any

import click

from appliance.cli.commands import _client, _execute, _WithDefault

if TYPE_CHECKING:
    from appliance.cli.configuration import Configuration
    from appliance.cli.exits import Exit
    from appliance.storage.tokens import Token

_DAY = 86_400


@click.group(cls=_WithDefault, default="list")
def tokens() -> None:
    """Issue, list or revoke the tokens of tenants and services."""


@tokens.command()
@click.option("--tenant", "tenant_id", metavar="ID", help="Without it, a service token may act in any tenant.")
@click.option("--principal", "principal_id", metavar="ID", help="The user that the token stands for.")
@click.option("--service", is_flag=True, help="For a backend, which names a principal in each request.")
@click.option("--name", metavar="TEXT", help="A label for the list.")
@click.option("--days", metavar="N", type=click.FloatRange(0, 10_000, min_open=True), help="Default: until revoked.")
@_client
def create(days: float | None, as_json: bool, **flags: Any) -> None:
    """Issue a token, and print it this once."""
    asked = {name: flags.pop(name) for name in ("tenant_id", "principal_id", "service", "name")}

    async def work(config: "Configuration") -> "Exit":
        from appliance.cli.text import note

        issued = await _call(config, "tokens.create", **asked, expires_in=days and days * _DAY)
        note(f"Issued {issued.id} for {_bearer(issued)}. It cannot be shown again.")
        return _show(issued, issued.token, as_json=as_json)

    _execute(flags, work)


@tokens.command("list")
@_client
def list_tokens(as_json: bool, **flags: Any) -> None:
    """List the tokens, without their secrets."""

    async def work(config: "Configuration") -> "Exit":
        from appliance.cli.records import _local_time, _table

        found = await _call(config, "tokens.list")
        rows = [(t.id, _bearer(t), _local_time(t.expires_at) if t.expires_at else "never", t.name or "") for t in found]
        nothing = "No token is issued. Issue one with: lingxi-appliance tokens create --tenant ID --principal ID"
        return _show(found, _table([("TOKEN", "FOR", "EXPIRES", "NAME"), *rows]) if rows else nothing, as_json=as_json)

    _execute(flags, work)


@tokens.command()
@click.argument("token_id")
@_client
def revoke(token_id: str, as_json: bool, **flags: Any) -> None:
    """Revoke a token, and end its open streams."""

    async def work(config: "Configuration") -> "Exit":
        from appliance.domain.errors import NotFound

        # A mistyped id must not pass for a revoked token. It is not repeated, since it may be the secret.
        if not (token := next((t for t in await _call(config, "tokens.list") if t.id == token_id), None)):
            raise NotFound("no token has that id. `tokens list` shows the ids, which start with `t-`.")
        await _call(config, "tokens.revoke", token_id=token_id)
        return _show(token, f"Revoked {token.id}, for {_bearer(token)}.", as_json=as_json)

    _execute(flags, work)


async def _call(config: "Configuration", operation: str, /, **fields: Any) -> Any:
    from appliance.cli.connecting import Need, connect
    from appliance.control.operations import OPERATIONS

    async with connect(config, Need.RECORDS) as client:
        return await client.call(OPERATIONS[operation], **fields)


def _show(value: object, text: str, *, as_json: bool) -> "Exit":
    from appliance.cli.exits import Exit
    from appliance.cli.text import visible_json
    from appliance.ui.text import visible

    print(visible_json(value) if as_json else visible(text))
    return Exit.OK


def _bearer(token: "Token") -> str:
    return f"{token.principal_id or 'a service'} in {token.tenant_id or 'any tenant'}"

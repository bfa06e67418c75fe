"""The `keys` commands. Like the others, each imports its work when it runs."""

from typing import TYPE_CHECKING, Any

import click

from appliance.cli.options import DAY, WithDefault, client_options, execute, together
from appliance.cli.results import as_table, call_named, local_time, print_result

if TYPE_CHECKING:
    from appliance.cli.configuration import Configuration
    from appliance.cli.exits import Exit
    from appliance.domain.keys import Key
    from appliance.domain.usage import Usage

_terms = together(
    click.option("--model", "models", metavar="NAME", multiple=True, help="Allow only this model. Repeatable."),
    click.option("--rpm", metavar="N", type=click.IntRange(1), help="Requests per minute."),
    click.option("--tpm", metavar="N", type=click.IntRange(1), help="Tokens per minute."),
    click.option("--budget", metavar="LIMITS", multiple=True, help="Like usd=50,tokens=2000000,calls=1000."),
    click.option("--period", type=click.Choice(["total", "daily", "monthly"]), help="Of the budget. Default: total."),
    click.option("--days", metavar="N", type=click.FloatRange(0, 10_000, min_open=True), help="Until it expires."),
    client_options,
)


@click.group(cls=WithDefault, default="list")
def keys() -> None:
    """Manage the LLM gateway's keys, and see what they spend."""


@keys.command()
@click.argument("name")
@_terms
def create(name: str, as_json: bool, **flags: Any) -> None:
    """Issue a key, and print it this once."""
    terms = _take_terms(flags)

    async def work(config: "Configuration") -> "Exit":
        from appliance.cli.text import note

        issued = await call_named(config, "keys.create", name=name, **_fields(**terms))
        note(f"Issued {issued.id} ({issued.name}), with {_limits(issued)}. It cannot be shown again.")
        note("Base URLs, on the appliance's address: /llm/openai/v1 and /llm/anthropic")
        return print_result(issued, issued.key, as_json=as_json)

    execute(flags, work)


@keys.command("list")
@client_options
def list_keys(as_json: bool, **flags: Any) -> None:
    """List the keys, with their usage in their budget's period."""

    async def work(config: "Configuration") -> "Exit":
        found = await call_named(config, "keys.list")
        rows = [(key.id, key.name, key.status, *_figures(key.usage), _limits(key)) for key in found]
        header = ("KEY", "NAME", "STATUS", "CALLS", "TOKENS", "USD", "LIMITS")
        nothing = "No key is issued. Issue one with: lingxi-appliance keys create NAME --budget usd=10"
        return print_result(found, as_table([header, *rows]) if rows else nothing, as_json=as_json)

    execute(flags, work)


@keys.command()
@click.argument("key")
@click.option(
    "--remove",
    type=click.Choice(["models", "rpm", "tpm", "budget", "expiry"]),
    multiple=True,
    help="Lift this limit. Repeatable.",
)
@_terms
def change(key: str, remove: tuple[str, ...], as_json: bool, **flags: Any) -> None:
    """Replace or remove some terms of the KEY with this id or name."""
    terms = _take_terms(flags)

    async def work(config: "Configuration") -> "Exit":
        id = await _id_of(config, key)
        changed = await call_named(config, "keys.change", key_id=id, remove=list(remove), **_fields(**terms))
        return print_result(changed, f"{changed.id} ({changed.name}) now has {_limits(changed)}.", as_json=as_json)

    execute(flags, work)


@keys.command()
@click.argument("key")
@client_options
def revoke(key: str, as_json: bool, **flags: Any) -> None:
    """Revoke the KEY with this id or name, and end its calls."""

    async def work(config: "Configuration") -> "Exit":
        revoked = await call_named(config, "keys.revoke", key_id=await _id_of(config, key))
        return print_result(revoked, f"Revoked {revoked.id} ({revoked.name}).", as_json=as_json)

    execute(flags, work)


@keys.command()
@click.argument("key", required=False)
@click.option("--days", metavar="N", type=click.IntRange(1, 3660), default=30, help="The last N. Default: 30.")
@client_options
def spend(key: str | None, days: int, as_json: bool, **flags: Any) -> None:
    """Show usage by key, model and UTC day."""

    async def work(config: "Configuration") -> "Exit":
        found = await call_named(
            config, "spend.list", days=days, **{"key_id": await _id_of(config, key)} if key else {}
        )
        rows = [(each.day, each.key_name, each.model, *_figures(each.usage)) for each in found]
        table = as_table([("DAY", "KEY", "MODEL", "CALLS", "TOKENS", "USD"), *rows])
        return print_result(found, table if rows else f"Nothing was spent in the last {days} days.", as_json=as_json)

    execute(flags, work)


def _take_terms(flags: dict[str, Any]) -> dict[str, Any]:
    return {name: flags.pop(name) for name in ("models", "rpm", "tpm", "budget", "period", "days")}


def _fields(models: tuple[str, ...], budget: tuple[str, ...], days: float | None, **plain: Any) -> dict[str, Any]:
    from appliance.ui.replies import parse_budget

    limits = parse_budget(",".join(budget)) if budget else None
    return plain | {"models": list(models) or None, "budget": limits, "expires_in": days and days * DAY}


async def _id_of(config: "Configuration", given: str) -> str:
    from appliance.domain.errors import InvalidRequest, NotFound

    found: list[Key] = [key for key in await call_named(config, "keys.list") if given in (key.id, key.name)]
    # What was typed is not repeated, since it may be the secret.
    if not (found := [key for key in found if key.status != "revoked"] or found):
        raise NotFound("no key has that id or name. `keys list` shows them.")
    if len(found) > 1:
        raise InvalidRequest(f"several keys have that name. Give one's id: {', '.join(key.id for key in found)}")
    return found[0].id


def _figures(usage: "Usage") -> tuple[str, str, str]:
    about = "~" if usage.estimated else ""
    priced = f"{about}{usage.priced_usd:,.4f}"
    usd = priced if usage.usd is not None else f"{priced} + unpriced" if usage.priced_usd else "unpriced"
    return f"{usage.calls:,}", f"{about}{usage.tokens:,}", usd


def _limits(key: "Key") -> str:
    limits = [f"{rate:,} {unit}" for rate, unit in ((key.rpm, "rpm"), (key.tpm, "tpm")) if rate]
    if key.budget and (budget := key.budget.limits()):
        limits.append(f"{','.join(f'{name}={limit:.15g}' for name, limit in budget.items())} {key.period}")
    if key.models:
        limits.append(f"only {' and '.join(key.models)}")
    if key.expires_at:
        limits.append(f"expiry {local_time(key.expires_at)}")
    return ", ".join(limits) or "no limits"

"""The commands that need no worker: they list or close what is there."""

import trio

from appliance.cli.configuration import Configuration
from appliance.cli.connecting import Need, connect
from appliance.cli.exits import Exit
from appliance.cli.hints import command_line, how_to_answer
from appliance.cli.results import as_table, local_time
from appliance.cli.runs import report_remains
from appliance.cli.text import note, visible_json
from appliance.control import operations
from appliance.control.operations import Operation, Output
from appliance.control.validation import MAX_PAGE
from appliance.domain.errors import NotFound
from appliance.domain.runs import Status
from appliance.storage import store
from appliance.ui.replies import describe_rule
from appliance.ui.text import visible


async def list_sessions(config: Configuration, limit: int, *, as_json: bool) -> Exit:
    sessions = await _list(config, operations.list_sessions, limit, "sessions")
    if as_json:
        print(visible_json(sessions))
    elif sessions:
        rows = [(s.id, s.status, local_time(s.updated_at), s.title) for s in sessions]
        print(as_table([("SESSION", "STATUS", "UPDATED", "TITLE"), *rows]))
    else:
        note("No sessions yet. Start one with: lingxi-appliance run TEXT")
    return Exit.OK


async def list_waits(config: Configuration, limit: int, *, as_json: bool) -> Exit:
    waits = await _list(config, operations.list_waits, limit, "waits")
    if as_json:
        print(visible_json(waits))
    elif waits:
        shown = (f"Run {wait.run_id} in session {wait.session_id}: {how_to_answer(config, wait)}" for wait in waits)
        print(visible("\n\n".join(shown)))
    else:
        note("No run is waiting for a person.")
    return Exit.OK


async def list_rules(config: Configuration, *, as_json: bool) -> Exit:
    async with connect(config, Need.RECORDS) as client:
        rules = await client.call(operations.list_rules)
    if as_json:
        print(visible_json(rules))
    elif rules:
        rows = [(r.id, describe_rule(r), f"{r.scope} {r.target}") for r in rules]
        print(as_table([("RULE", "ALLOWS", "IN"), *rows]), flush=True)
        note(f"To revoke one: {command_line(config, 'rules revoke', 'RULE')}")
    else:
        note("No approval is saved. Answering one with `session` or `workspace` saves it.")
    return Exit.OK


async def revoke_rule(config: Configuration, rule_id: str, *, as_json: bool) -> Exit:
    async with connect(config, Need.RECORDS) as client:
        # The operation accepts any id, and a mistyped one must not pass for a revoked rule.
        if not (rule := next((r for r in await client.call(operations.list_rules) if r.id == rule_id), None)):
            raise NotFound(f"there is no rule {rule_id!r}")
        await client.call(operations.revoke_rule, rule_id=rule_id)
    print(visible_json(rule) if as_json else visible(f"Revoked: {describe_rule(rule)}."))
    return Exit.OK


async def cancel(config: Configuration, run_id: str, *, as_json: bool) -> Exit:
    async with connect(config, Need.RECORDS) as client:
        run = await client.call(operations.cancel_run, run_id=run_id)
    verdict = "is cancelled" if run.status is Status.CANCELLED else f"had already {run.status}"
    print(visible_json(run) if as_json else visible(f"The run {run.id} {verdict}."), flush=True)
    report_remains(config, run)
    return Exit.OK


async def migrate(config: Configuration) -> Exit:
    before, after = await trio.to_thread.run_sync(store.migrate, config.database, abandon_on_cancel=True)
    done = "is up to date" if before == after else f"was upgraded from version {before}" if before else "was created"
    print(f"The schema of {config.database_label} {done}: version {after}.")
    return Exit.OK


async def _list(config: Configuration, operation: Operation[list[Output]], limit: int, what: str) -> list[Output]:
    found: list[Output] = []
    async with connect(config, Need.RECORDS) as client:
        while len(found) <= limit:
            wanted = min(limit + 1 - len(found), MAX_PAGE)
            found += (page := await client.call(operation, limit=wanted, offset=len(found)))
            if len(page) < wanted:
                return found
    note(f"There are more {what} than these {limit}: raise --limit to see them.")
    return found[:limit]

"""`doctor`: what would keep the appliance from working here, and what to do about it. It changes nothing."""

import contextlib
import enum
import os
import shlex
import shutil
import sqlite3
import sys
import tempfile
from collections.abc import AsyncIterator, Mapping
from typing import Any

import attrs
import trio

from appliance.cli.configuration import Configuration, StorageSettings, load_configuration
from appliance.cli.exits import Exit
from appliance.cli.runtime import configured_control_plane, configured_worker
from appliance.cli.screen import BAD, CAUTION, PLAIN, Screen
from appliance.cli.text import visible_json
from appliance.domain.errors import ApplianceError
from appliance.models.providers import connect
from appliance.sandbox import Fault, check_sandbox
from appliance.sandbox.remedies import remedy_for, this_system
from appliance.storage import schema
from appliance.storage.database import Access, database_for, sqlite_path
from appliance.tools.mcp import McpServer, open_mcp

_LOW_DISK_BYTES = 1 << 30


class Level(enum.StrEnum):
    OK = "ok"
    WARNING = "warning"
    PROBLEM = "problem"


_MARKS = {Level.OK: ("✓", PLAIN), Level.WARNING: ("!", CAUTION), Level.PROBLEM: ("✗", BAD)}


@attrs.frozen
class Finding:
    subject: str
    level: Level
    text: str
    remedy: str | None = None


async def doctor(flags: Mapping[str, Any], *, as_json: bool, strict: bool) -> Exit:
    findings = []
    async for finding in _examine(flags):
        findings.append(finding)
        if not as_json:
            _print(finding)
    problems, warnings = ([f.level for f in findings].count(level) for level in (Level.PROBLEM, Level.WARNING))
    counts = [f"{n} {word}{'s' * (n > 1)}" for n, word in ((problems, "problem"), (warnings, "warning")) if n]
    print(visible_json(findings) if as_json else f"\n{' and '.join(counts) or 'All is well'}.")
    return Exit.FAILED if problems or (strict and warnings) else Exit.OK


async def _examine(flags: Mapping[str, Any]) -> AsyncIterator[Finding]:
    try:
        config = load_configuration(flags, os.environ)
    except ApplianceError as error:
        yield Finding("config", Level.PROBLEM, str(error), "Correct it, and run doctor again for the other checks.")
        return
    yield await _configuration(config)
    yield _data_folder(config)
    yield await trio.to_thread.run_sync(_database, config, abandon_on_cancel=True)
    for finding in _models(config):
        yield finding
    yield await _sandbox(config)
    yield _git()
    for finding in await _mcp_servers(config.settings.mcp):
        yield finding


async def _configuration(config: Configuration) -> Finding:
    """Tools, agents, roles and webhooks are checked by opening them, on a database of no consequence."""
    settings = config.settings
    # The servers get a check of their own, so here they only lend their names.
    unstarted = dict.fromkeys(settings.mcp, McpServer(command=os.devnull))
    with tempfile.TemporaryDirectory(prefix="lingxi-doctor-") as folder:
        trial = attrs.evolve(
            config, settings=attrs.evolve(settings, storage=StorageSettings(data=folder), mcp=unstarted)
        )
        try:
            async with configured_control_plane(trial) as control, contextlib.AsyncExitStack() as stack:
                if (settings.agents or settings.roles) and _has_models(config):
                    await stack.enter_async_context(configured_worker(control, trial, 1))
        except ApplianceError as error:
            return Finding("config", Level.PROBLEM, str(error))
    if missing := [folder for folder in settings.workspaces if not os.path.isdir(folder)]:
        return Finding("config", Level.WARNING, f"[workspaces] names what is not a folder: {', '.join(missing)}")
    return Finding("config", Level.OK, str(config.file or "no file, so the defaults"))


def _has_models(config: Configuration) -> bool:
    with contextlib.suppress(ApplianceError):
        return bool(config.models())
    return False


def _data_folder(config: Configuration) -> Finding:
    folder = config.data
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        remedy = "Give this user the folder, or choose another with --data or storage.data."
        return Finding("data", Level.PROBLEM, f"cannot write in {nearest}: {error.strerror}", remedy)
    if (free := shutil.disk_usage(nearest).free) < _LOW_DISK_BYTES:
        return Finding("data", Level.WARNING, f"{folder} has only {free >> 20} MB free", "Free some space there.")
    if nearest != folder:
        return Finding("data", Level.OK, f"{folder} will be made on first use")
    if folder.stat().st_mode & 0o077:
        return Finding(
            "data", Level.WARNING, f"other users can enter {folder}", f"Run `chmod 700 {shlex.quote(str(folder))}`."
        )
    return Finding("data", Level.OK, f"{folder}, {free >> 30} GB free")


def _database(config: Configuration) -> Finding:
    try:
        label, file = config.database_label, sqlite_path(config.database)
        if file and not os.path.exists(file):
            return Finding("database", Level.OK, f"{label} will be made on first use")
        with contextlib.closing(database_for(config.database)) as database:
            # SQLite's `prepare` would migrate.
            if not file:
                database.prepare()
            with database.connect(Access.READ) as connection:
                version = schema.stored_version(connection, database.dialect)
    except sqlite3.Error as error:
        remedy = "Restore it from a copy, or move it away to start afresh."
        return Finding("database", Level.PROBLEM, f"cannot read {label}: {error}", remedy)
    except ApplianceError as error:
        unreachable = "cannot use PostgreSQL" in str(error)
        remedy = "Check that the server is running, and the URL in --database, LINGXI_DATABASE or storage.database."
        return Finding("database", Level.PROBLEM, str(error), remedy if unreachable else None)
    pending = ", which the next start upgrades" if version < schema.VERSION else ""
    return Finding("database", Level.OK, f"{label}, schema version {version}{pending}")


def _models(config: Configuration) -> list[Finding]:
    """Only the settings: a call would cost money."""
    try:
        models = config.models()
    except ApplianceError as error:
        if config.model_name is None and not config.settings.workers.concurrency:
            return [Finding("model", Level.OK, "none, and with no workers none is needed")]
        return [Finding("model", Level.PROBLEM, str(error))]
    findings = []
    for name, model in models.items():
        text = f"{name}: {model.name} at {model.endpoint.host}, {'with a' if model.api_key else 'no'} key (not called)"
        if connect(model).price(0) is None:
            remedy = "Its price is unknown, so a budget in dollars cannot hold. Set `price` in the model's table."
            findings.append(Finding("model", Level.WARNING, text, remedy))
        else:
            findings.append(Finding("model", Level.OK, text))
    return findings


async def _sandbox(config: Configuration) -> Finding:
    if (check := await check_sandbox(config.settings.sandbox)).ok:
        return Finding("sandbox", Level.OK, "a command could not write outside, read outside or connect")
    level = Level.PROBLEM if config.is_production and config.settings.tools.builtin else Level.WARNING
    return Finding("sandbox", level, f"{check.cause} {config.without_sandbox}", check.remedy)


def _git() -> Finding:
    if program := shutil.which("git"):
        return Finding("git", Level.OK, program)
    system = this_system()
    # Every distribution installs it as it does bubblewrap.
    remedy = remedy_for(Fault.NOT_INSTALLED, system).replace("bubblewrap", "git")
    remedy = "Run `xcode-select --install`." if system.platform == "darwin" else remedy
    return Finding("git", Level.WARNING, "git is not on PATH, so the git tool will fail.", remedy)


async def _mcp_servers(servers: Mapping[str, McpServer]) -> list[Finding]:
    findings: dict[str, Finding] = {}

    async def try_out(name: str, server: McpServer) -> None:
        async with open_mcp({name: server}) as mcp:
            await mcp.ready()
            if problem := mcp.problems.get(name):
                what = "`url` and `headers`, and that the server is up" if server.url else "`command`, `args` and `env`"
                level = Level.WARNING if mcp.tools else Level.PROBLEM
                findings[name] = Finding("mcp", level, f"{name}: {problem}", f"In [mcp.{name}], check {what}.")
            else:
                findings[name] = Finding("mcp", Level.OK, f"{name}: {len(mcp.tools)} tools")

    async with trio.open_nursery() as nursery:
        for name, server in servers.items():
            nursery.start_soon(try_out, name, server)
    return [findings[name] for name in servers]


def _print(finding: Finding) -> None:
    mark, style = _MARKS[finding.level]
    screen = Screen(sys.stdout)
    screen.say(finding.text, style, mark=f"{mark} {finding.subject:<10}")
    if finding.remedy:
        screen.say(finding.remedy, mark=f"{'':<12}→ ")

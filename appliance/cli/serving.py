"""The commands that keep running: `serve` and `worker`."""

import contextlib
import functools
import gc
import importlib
import socket
from urllib.parse import quote

import trio

from appliance.cli.browser import open_page
from appliance.cli.configuration import Configuration
from appliance.cli.discovery import announce
from appliance.cli.exits import Exit
from appliance.cli.process import until_signal
from appliance.cli.runtime import configured_control_plane
from appliance.cli.setup import Execution, execute_runs, with_demo_cast
from appliance.control.plane import ControlPlane
from appliance.control.protocol import EVENTS, About
from appliance.domain.errors import ConfigurationError, NotFound
from appliance.domain.requests import OPERATOR, check_id
from appliance.models.settings import NO_MODEL
from appliance.sandbox import check_sandbox
from appliance.server.listener import open_listener, url_of
from appliance.server.tokens import TOKEN_VARIABLE, ensure_token, find_token, token_file
from appliance.ui.text import visible


async def serve(config: Configuration, session_id: str | None, *, browser: bool) -> Exit:
    if session_id is not None:
        check_id("--session", session_id)
    if config.settings.gateway.aliases:
        config.offer()  # A mistake in them should not wait for the first client.
    with contextlib.ExitStack() as stack:
        # Connections queue from here on, so a client that finds the announcement is never refused.
        listener = stack.enter_context(open_listener(config.settings.server))
        url = url_of(listener, config.settings.server.scheme)
        try:
            config.data.mkdir(mode=0o700, parents=True, exist_ok=True)
            token = ensure_token(config.environ, config.data)
            stack.enter_context(announce(config.data, url, config.database))
        except OSError as error:
            raise ConfigurationError(f"cannot use {config.data} as the data folder (--data): {error}") from None
        await until_signal(lambda: _serve(config, listener, token, session_id, browser))
    return Exit.OK


async def work(config: Configuration) -> Exit:
    config.models()  # Without one, say so before anything is opened.
    await until_signal(lambda: _work(config))
    return Exit.OK


async def _serve(
    config: Configuration, listener: socket.socket, token: str, session_id: str | None, browser: bool
) -> None:
    url = url_of(listener, config.settings.server.scheme)
    async with configured_control_plane(with_demo_cast(config)) as control, trio.open_nursery() as nursery:
        execution = Execution(control, config, nursery)
        await execution.start()
        facts = _server_facts(config)
        async with trio.open_nursery() as starting:
            starting.start_soon(_add_runtime_facts, facts, control, config)
            # On a thread, so that interrupted runs resume meanwhile.
            about = await trio.to_thread.run_sync(_load_http_stack, config)
        from appliance.server.hosting import serve_http

        http = functools.partial(serve_http, offer=execution.offer, problems=execution.problems, host=execution)
        await nursery.start(http, control, listener, config.settings.server, token, about)
        if session_id:
            facts["session"] = f"{session_id} ({await _session_status(control, session_id)})"
            facts["events"] = f"{url}{EVENTS}?session={quote(session_id, safe='')}"
        _report_ready(f"lingxi-appliance is ready at {url}", facts)
        if execution.needs_model:
            advice = f"Then start it again, or choose a model now at {url}. Until then, requests wait in the queue."
            print(f"\n{NO_MODEL}\n{advice}", flush=True)
        if browser:
            await open_page(url, token, session_id, config.environ)


async def _work(config: Configuration) -> None:
    async with configured_control_plane(config) as control, trio.open_nursery() as nursery:
        await nursery.start(execute_runs, control, config)
        facts: dict[str, str] = {}
        await _add_runtime_facts(facts, control, config)
        _report_ready("The worker is ready.", facts)


def _load_http_stack(config: Configuration) -> About:
    from importlib.metadata import version

    importlib.import_module("appliance.server.hosting")
    settings, file = config.settings, str(config.file) if config.file else None
    return About(
        version("lingxi-appliance"), settings.workers.concurrency, config.model_name, settings.tools.load, file
    )


def _server_facts(config: Configuration) -> dict[str, str]:
    server = config.settings.server
    facts = {"token": f"from {TOKEN_VARIABLE}" if find_token(config.environ, None) else f"in {token_file(config.data)}"}
    if server.is_hardened:
        reach = f", listening on {server.host} without TLS" if server.exposed and not server.tls_cert else ""
        facts["mode"] = f"hardened{reach}"
    return facts


async def _add_runtime_facts(facts: dict[str, str], control: ControlPlane, config: Configuration) -> None:
    settings = config.settings
    if config.file:
        facts["config"] = str(config.file)
    facts["database"] = config.database_label
    if not (concurrency := settings.workers.concurrency):
        facts["workers"] = "none: `lingxi-appliance worker` executes the runs"
        return
    tools = [*(["built-in"] if settings.tools.builtin else []), *control.setup.tools]
    tools += [f"{server}_* (MCP)" for server in settings.mcp]
    facts["model"] = config.model_name or "none"
    facts["tools"] = ", ".join(tools) or "none (add yours with --tools FILE)"
    check = await check_sandbox(settings.sandbox)
    fault = f"NOT WORKING: {check.cause} {config.without_sandbox} `lingxi-appliance doctor` has the fix."
    facts["sandbox"] = "bubblewrap, self-check passed" if check.ok else fault
    facts["workers"] = str(concurrency)


async def _session_status(control: ControlPlane, session_id: str) -> str:
    try:
        state = (await control.read_session(OPERATOR, session_id)).data["state"]
    except NotFound:
        return "new: the first request that names it creates it"
    session = state["session"][session_id]
    return f"{session['status']}: {session['title']}"


def _report_ready(headline: str, facts: dict[str, str]) -> None:
    # What was loaded stays for good, so the collector need not walk it again.
    gc.freeze()
    print(visible("\n".join([headline, *(f"  {name:<9}{fact}" for name, fact in facts.items())])), flush=True)

"""The commands that keep running: `serve` and `worker`."""

import contextlib
import gc
import importlib
import socket
from urllib.parse import quote

import trio

from appliance.cli.configuration import Configuration
from appliance.cli.discovery import announce
from appliance.cli.exits import Exit
from appliance.cli.process import until_signal
from appliance.cli.runtime import configured_control_plane, configured_worker
from appliance.cli.text import visible
from appliance.control.plane import ControlPlane
from appliance.domain.errors import ConfigurationError, NotFound
from appliance.domain.requests import OPERATOR, check_id
from appliance.models.settings import NO_MODEL
from appliance.server.listener import open_listener, url_of
from appliance.server.protocol import EVENTS, About
from appliance.server.tokens import TOKEN_VARIABLE, ensure_token, find_token, token_file


async def serve(config: Configuration, session_id: str | None) -> Exit:
    if session_id is not None:
        check_id("--session", session_id)
    with contextlib.ExitStack() as stack:
        # Connections queue from here on, so a client that finds the announcement is never refused.
        listener = stack.enter_context(open_listener(config.settings.server))
        try:
            config.data.mkdir(mode=0o700, parents=True, exist_ok=True)
            token = ensure_token(config.environ, config.data)
            stack.enter_context(announce(config.data, url_of(listener), config.database))
        except OSError as error:
            raise ConfigurationError(f"cannot use {config.data} as the data folder (--data): {error}") from None
        await until_signal(lambda: _serve(config, listener, token, session_id))
    return Exit.OK


async def work(config: Configuration) -> Exit:
    config.models()  # Without one, say so before anything is opened.
    await until_signal(lambda: _work(config))
    return Exit.OK


async def _serve(config: Configuration, listener: socket.socket, token: str, session_id: str | None) -> None:
    url = url_of(listener)
    async with configured_control_plane(config) as control, trio.open_nursery() as nursery:
        if config.model_name and config.settings.workers.concurrency:
            await nursery.start(_execute_runs, control, config)
        # On a thread, so that interrupted runs resume meanwhile.
        about = await trio.to_thread.run_sync(_load_http_stack, config)
        from appliance.server.hosting import serve_http

        await nursery.start(serve_http, control, listener, config.settings.server, token, about)
        facts = _server_facts(config) | _runtime_facts(control, config)
        if session_id:
            facts["session"] = f"{session_id} ({await _session_status(control, session_id)})"
            facts["events"] = f"{url}{EVENTS}?session={quote(session_id, safe='')}"
        _report_ready(f"lingxi-appliance is ready at {url}", facts)
        if about.workers and not about.model:
            print(f"\n{NO_MODEL}\nThen start it again. Until then, requests wait in the queue.", flush=True)


async def _work(config: Configuration) -> None:
    async with configured_control_plane(config) as control, trio.open_nursery() as nursery:
        await nursery.start(_execute_runs, control, config)
        _report_ready("The worker is ready.", _runtime_facts(control, config))


async def _execute_runs(control: ControlPlane, config: Configuration, task_status: trio.TaskStatus[None]) -> None:
    async with configured_worker(control, config, config.settings.workers.concurrency) as worker:
        task_status.started()
        await worker.serve()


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
        reach = f", listening on {server.host} without TLS" if server.exposed else ""
        facts["mode"] = f"hardened{reach}"
    return facts


def _runtime_facts(control: ControlPlane, config: Configuration) -> dict[str, str]:
    facts = {"config": str(config.file)} if config.file else {}
    facts["database"] = config.database_label
    if not (concurrency := config.settings.workers.concurrency):
        return facts | {"workers": "none: `lingxi-appliance worker` executes the runs"}
    tools = ", ".join(control.setup.tools) or "none (add yours with --tools FILE)"
    return facts | {"model": config.model_name or "none", "tools": tools, "workers": str(concurrency)}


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

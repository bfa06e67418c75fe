"""The page's own operations. They are routed like the public ones, and are not in their table."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal, get_type_hints

import attrs
import msgspec
import trio

from appliance.control.operations import Caller, Handler, Method, Nothing, Operation, RunId
from appliance.control.plane import ControlPlane
from appliance.control.validation import host_folder
from appliance.domain.budgets import DEFAULT_BUDGET, Budget
from appliance.domain.errors import InvalidRequest, NotFound
from appliance.domain.requests import Identity, Permission
from appliance.server.web.host import Host, ModelChoice
from appliance.server.web.settings import AgentTerms, PageSettings
from appliance.storage import reports

_LISTED_FOLDERS = 500
# Rendering holds the interpreter, so more threads would only take more of it from the runs.
_RENDERING_THREADS = 2


@attrs.frozen
class Piece:
    kind: Literal["markdown", "code", "diff"]
    text: str
    language: str = ""


@attrs.frozen
class Pieces:
    pieces: Annotated[list[Piece], msgspec.Meta(max_length=200)]


@attrs.frozen
class Period:
    # In Unix time and seconds, so that days are the reader's own.
    since: Annotated[float, msgspec.Meta(ge=0, le=1e11)]
    step: Annotated[float, msgspec.Meta(ge=60, le=1e8)]
    count: Annotated[int, msgspec.Meta(ge=1, le=400)]


@attrs.frozen
class FolderQuery:
    path: str = "~"


@attrs.frozen
class Folder:
    path: str
    parent: str | None
    folders: list[str]


def page_operations(host: Host | None, *, hardened: bool) -> list[Operation[Any]]:
    rendering = trio.CapacityLimiter(_RENDERING_THREADS)

    async def settings(control: ControlPlane, identity: Identity, given: Nothing) -> PageSettings:
        budget = host.budget if host else DEFAULT_BUDGET
        agents = host.agents if host else control.list_agents()
        own = host if identity.operator else None
        return PageSettings(
            operator=identity.operator,
            hardened=hardened,
            model=own.model if own else None,
            needs_model=host is not None and host.needs_model,
            has_demo=own is not None and own.has_demo,
            workspace=own.workspace if own else None,
            agents=[_terms(control, identity, agent, budget) for agent in agents],
        )

    async def render(control: ControlPlane, identity: Identity, given: Pieces) -> list[str]:
        return await trio.to_thread.run_sync(_render, given.pieces, limiter=rendering)

    async def set_model(control: ControlPlane, identity: Identity, given: ModelChoice) -> Nothing:
        await _required(host).set_model(given)
        return Nothing()

    async def start_demo(control: ControlPlane, identity: Identity, given: Nothing) -> dict[str, str]:
        return {"session_id": await _required(host).start_demo(identity)}

    return [
        _declare("GET", "/settings", settings),
        _declare("POST", "/render", render),
        _declare("GET", "/runs/{run_id}/timeline", _timeline),
        _declare("GET", "/usage", _usage),
        _declare("GET", "/folders", _folders, Caller.OPERATOR),
        _declare("POST", "/model", set_model, Caller.OPERATOR),
        _declare("POST", "/demo", start_demo, Caller.OPERATOR),
    ]


def _declare(
    method: Method, path: str, handler: Handler[Any, Any], caller: Caller = Caller.PRINCIPAL
) -> Operation[Any]:
    types, name = get_type_hints(handler), f"web.{path.rpartition('/')[2]}"
    return Operation(name, method, f"/web{path}", types["given"], types["return"], caller, handler)


def _required(host: Host | None) -> Host:
    if host is None:
        raise NotFound("this server is part of another program, which chooses its models")
    return host


def _terms(control: ControlPlane, identity: Identity, agent: str, budget: Budget) -> AgentTerms:
    terms = control.setup.roster.terms(identity, agent)
    in_home, in_folder = (terms.permission(None, usual) for usual in (Permission.AUTO, Permission.ASK))
    return AgentTerms(agent, in_home, in_folder, terms.budget(None, budget))


def _render(pieces: list[Piece]) -> list[str]:
    # Slow to import, and needed only once somebody opens the page.
    from appliance.server.web.code import render_code, render_diff
    from appliance.server.web.markdown import render_markdown

    renderers = {"markdown": lambda text, _: render_markdown(text), "code": render_code, "diff": render_diff}
    return [renderers[piece.kind](piece.text, piece.language) for piece in pieces]


async def _timeline(control: ControlPlane, identity: Identity, given: RunId) -> reports.Timeline:
    return await control.setup.store.read(reports.timeline, identity, given.run_id)


async def _usage(control: ControlPlane, identity: Identity, given: Period) -> reports.UsageReport:
    return await control.setup.store.read(reports.usage, identity, given.since, given.step, given.count)


async def _folders(control: ControlPlane, identity: Identity, given: FolderQuery) -> Folder:
    return await trio.to_thread.run_sync(_list_folder, given.path)


def _list_folder(path: str) -> Folder:
    folder = Path(host_folder(path))
    try:
        names = [name for name in os.listdir(folder) if name[0] != "." and name.isprintable()]
    except OSError as error:
        raise InvalidRequest(f"cannot list {folder}: {error.strerror}") from None
    folders = sorted((name for name in names if os.path.isdir(folder / name)), key=str.casefold)
    return Folder(str(folder), None if folder.parent == folder else str(folder.parent), folders[:_LISTED_FOLDERS])

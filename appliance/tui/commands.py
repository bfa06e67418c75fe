"""The slash commands, which are also the palette."""

import datetime
import os
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import attrs

from appliance.domain.errors import InvalidRequest
from appliance.domain.requests import Permission, as_permission
from appliance.domain.runs import Status
from appliance.domain.sessions import SessionStatus, SessionSummary
from appliance.tui import outline
from appliance.tui.calls import draw_files
from appliance.tui.dialogs import Page, Picker, Question
from appliance.tui.paint import ACCENT, BLANK, CAUTION, DIM, PLAIN, Lines, count, prose
from appliance.tui.pane import Entry, option
from appliance.ui import SessionView
from appliance.ui.reducer import Record
from appliance.ui.wording import steps_of

if TYPE_CHECKING:
    from appliance.tui.app import Tui

Handler = Callable[["Tui", str], Awaitable[None]]

KEYS = {
    "enter": "Send. During a run: steer it, or the task in view.",
    "ctrl+n": "Queue the text as the next request",
    "ctrl+j": "New line; also shift+enter, or \\ and enter",
    "↑ ↓": "Earlier requests",
    "esc esc": "Stop the run",
    "ctrl+r": "Respond to a wait; again for the next one",
    "pgup pgdn": "Scroll the conversation",
    "ctrl+o": "Unfold or fold every tool call",
    "tab": "Into the conversation: ↑ ↓ choose, enter unfolds",
    "ctrl+t": "The team: enter shows a task's conversation",
    "ctrl+p": "The commands",
    "ctrl+c": "Copy the mouse's selection, or clear the text",
    "ctrl+d": "Leave. Runs go on.",
}
_PERMISSIONS = {
    Permission.READ: "Looks, and changes nothing",
    Permission.ASK: "Asks before every change",
    Permission.AUTO: "Works unasked inside the workspace and the sandbox",
}
_SESSION_MARKS = {
    SessionStatus.IDLE: ("  ", DIM),
    SessionStatus.BUSY: ("● ", ACCENT),
    SessionStatus.WAITING: ("! ", CAUTION),
}


@attrs.frozen
class Command:
    summary: str
    run: Handler


COMMANDS: dict[str, Command] = {}


def _command(name: str, summary: str) -> Callable[[Handler], Handler]:
    def declare(handler: Handler) -> Handler:
        COMMANDS[name] = Command(summary, handler)
        return handler

    return declare


async def palette(tui: "Tui") -> None:
    rows = [option(name, (f"/{name:<12}", ACCENT), (command.summary, PLAIN)) for name, command in COMMANDS.items()]
    if name := await tui.push_screen_wait(Picker("Commands", rows)):
        await COMMANDS[name].run(tui, "")


def draw_key(width: int, key: str, meaning: str) -> Lines:
    return prose(width, meaning, PLAIN, (f"{key:<13}", ACCENT))


@_command("new", "Start a new session")
async def _new(tui: "Tui", _: str) -> None:
    await tui.desk.open(None)


@_command("sessions", "Open another session")
async def _sessions(tui: "Tui", words: str) -> None:
    async def search(words: str) -> list[Entry]:
        return list(map(_session_option, await tui.desk.on_trio(tui.desk.client.list_sessions(search=words))))

    if id := await _pick(tui, "Sessions", await search(words), "No session was found.", search):
        await tui.desk.open(id)


@_command("agent", "Choose the agent for the next requests")
async def _agent(tui: "Tui", name: str) -> None:
    names = tui.desk.agents
    if name and name not in names:
        raise InvalidRequest(f"there is no agent {name!r}, only: {', '.join(names) or 'the default one'}")
    rows = [option(each, (each, PLAIN)) for each in names]
    if name := name or await _pick(tui, "Agent", rows, "The configuration names no agents."):
        # A permission that was chosen for another agent would override this one's own.
        tui.desk.chosen |= {"agent_id": name, "permission": None}
        tui.notify(f"The agent is {name} from the next request on, with its own permission: {tui.desk.permission}.")


@_command("permission", "Choose what tools may do unasked: read, ask or auto")
async def _permission(tui: "Tui", name: str) -> None:
    rows = [
        option(
            each, (f"{each:<6}", ACCENT), (meaning, PLAIN), right=[("now" if each == tui.desk.permission else "", DIM)]
        )
        for each, meaning in _PERMISSIONS.items()
    ]
    if name := name or await _pick(tui, "Permission", rows):
        tui.desk.chosen["permission"] = as_permission(name)
        tui.notify(f"The permission is {name} from the next request on.")


@_command("changes", "See what each request changed in the files")
async def _changes(tui: "Tui", _: str) -> None:
    view = _view(tui)
    changes = [(id, change) for id, change in view.state["changes"].items() if change.get("files")]
    if not changes:
        raise InvalidRequest("no file has changed")
    entries, heading = [], None
    for id, change in reversed(changes):
        if heading != (heading := _author(view, change)):
            entries.append(Entry((id, heading), prose, (heading[:200], f"bold {ACCENT}")))
        entries.append(Entry(id, _draw_change, (change,)))
    await tui.push_screen_wait(Page("Changes, the latest first", entries))


@_command("rewind", "Take files and conversation back to before a request")
async def _rewind(tui: "Tui", _: str) -> None:
    view, desk = _view(tui), tui.desk
    rewound = outline.rewound_runs(view)
    rows = [option(("undo", id), ("↶ Undo the last rewind", CAUTION)) for id in outline.rewinds_in_effect(view)][-1:]
    kept = [id for id in reversed(outline.roots(view)) if id not in rewound]
    rows += [option(("run_id", id), (outline.request_of(view, id), PLAIN)) for id in kept]
    if not (picked := await _pick(tui, "Rewind to before", rows, "There is nothing to rewind.")):
        return
    point, undoing = {"session_id": view.id, picked[0]: picked[1]}, picked[0] == "undo"
    preview = await desk.on_trio(desk.client.preview_rewind(**point))
    requests = {id: outline.request_of(view, id) for id in outline.roots(view)}
    named = attrs.evolve(preview, runs=tuple(f"“{requests[id][:200]}”" for id in preview.runs if id in requests))
    steps = [Entry(step, draw_key, step) for step in steps_of(named, undoing) or [("change", "nothing")]]
    if await tui.push_screen_wait(Page("This would", steps, "goes ahead")):
        await desk.on_trio(desk.client.rewind(id=preview.id, **point))
        tui.notify("The rewind is undone." if undoing else "Rewound. /rewind can undo it.")
        if not undoing:
            tui.give_back(requests[picked[1]])


@_command("artifacts", "Save a file that a run handed over")
async def _artifacts(tui: "Tui", _: str) -> None:
    from appliance.ui import AsyncClient  # Slow to import, and only downloads need it.

    artifacts = _view(tui).state["artifacts"]
    rows = [
        option(id, (each["path"], PLAIN), right=[(count(each["size"], "byte"), DIM)])
        for id, each in reversed(artifacts.items())
    ]
    if not (id := await _pick(tui, "Artifacts", rows, "No run has handed over a file.")):
        return
    # A model chose the name, and a dot file such as .envrc may be run unasked.
    name = Path(artifacts[id]["path"]).name.lstrip(".") or id
    if not (typed := await tui.push_screen_wait(Question("Save as", name))):
        return
    target = Path(os.path.abspath(os.path.expanduser(typed)))

    async def save(path: Path) -> None:
        address = tui.desk.client.address
        async with AsyncClient(address.url, address.token, tls=tui.desk.tls) as client:
            await client.save_artifact(id, path)

    try:
        target = target / name if target.is_dir() else target
        warning = [Entry("only", prose, (f"{target} exists.",))]
        if not os.path.lexists(target) or await tui.push_screen_wait(Page("Save", warning, "replaces it")):
            await tui.desk.on_trio(save(target))
            tui.notify(f"Saved {target}")
    except OSError as error:
        raise InvalidRequest(f"cannot save to {target}: {error.strerror}") from None


@_command("queue", "Queue a request behind the current run")
async def _queue(tui: "Tui", text: str) -> None:
    if text := text or await tui.push_screen_wait(Question("Queue a request", "")) or "":
        await tui.desk.send(text, queue=True)


@_command("stop", "Stop the run, or the task in view")
async def _stop(tui: "Tui", _: str) -> None:
    if not (run_id := tui.desk.addressee):
        raise InvalidRequest("nothing is running")
    await tui.desk.on_trio(tui.desk.client.cancel_run(run_id))


@_command("unqueue", "Take a queued request back")
async def _unqueue(tui: "Tui", _: str) -> None:
    view = _view(tui)
    queued = [id for id in outline.roots(view) if view.state["runs"][id]["status"] == Status.QUEUED]
    rows = [option(id, (outline.request_of(view, id), PLAIN)) for id in queued if id != view.session["active_run"]]
    if id := await _pick(tui, "Take back", rows, "No request is queued."):
        await tui.desk.on_trio(tui.desk.client.cancel_run(id))
        tui.give_back(outline.request_of(view, id))


@_command("retry", "Go on with a failed run, or the failed task in view")
async def _retry(tui: "Tui", _: str) -> None:
    view = _view(tui)
    rewound = outline.rewound_runs(view)
    candidates = [id for id in ([tui.desk.task] if tui.desk.task else outline.roots(view)) if id not in rewound]
    if not (failed := [id for id in candidates if view.state["runs"][id]["status"] == Status.FAILED]):
        raise InvalidRequest("nothing here has failed")
    rows = [option(id, (outline.request_of(view, id), PLAIN)) for id in reversed(failed)]
    if id := failed[-1] if failed[-1] == candidates[-1] else await _pick(tui, "Retry an earlier request", rows):
        await tui.desk.on_trio(tui.desk.client.retry_run(id))


@_command("check", "Set a command that must succeed after each request")
async def _check(tui: "Tui", command: str) -> None:
    if not command and not tui.desk.chosen.get("obligations"):
        command = await tui.push_screen_wait(Question("The command that must succeed", "")) or ""
    tui.desk.require_check(command)
    tui.notify(f"Each request must now pass: {command}. /check alone ends that." if command else "No check is set.")


@_command("rename", "Give the session another title")
async def _rename(tui: "Tui", title: str) -> None:
    view = _view(tui)
    if title := title or await tui.push_screen_wait(Question("Title", view.session.get("title", ""))) or "":
        await tui.desk.on_trio(tui.desk.client.rename_session(view.id, title))


@_command("copy", "Copy the latest reply")
async def _copy(tui: "Tui", _: str) -> None:
    texts = (reply.get("text") or "" for reply in outline.replies(_view(tui), tui.desk.task))
    if not (text := next(filter(str.strip, texts), "")):
        raise InvalidRequest("there is no reply to copy")
    tui.copy(text)


@_command("help", "Keys and commands")
async def _help(tui: "Tui", _: str) -> None:
    rows = [*KEYS.items(), ("", " "), *((f"/{name}", command.summary) for name, command in COMMANDS.items())]
    await tui.push_screen_wait(Page("Help", [Entry(each, draw_key, each) for each in rows]))


@_command("quit", "Leave. Runs go on.")
async def _quit(tui: "Tui", _: str) -> None:
    tui.exit()


async def _pick(
    tui: "Tui",
    title: str,
    rows: list[Entry],
    if_none: str = "",
    search: Callable[[str], Awaitable[list[Entry]]] | None = None,
) -> Any:
    if not rows:
        tui.notify(if_none)
        return None
    return await tui.push_screen_wait(Picker(title, rows, search))


def _view(tui: "Tui") -> SessionView:
    if tui.desk.view is None:
        raise InvalidRequest("this session has had no request yet")
    return tui.desk.view


def _session_option(session: SessionSummary) -> Entry:
    seconds = (
        datetime.datetime.now(datetime.UTC) - datetime.datetime.fromisoformat(session.updated_at)
    ).total_seconds()
    ages = (
        f"{seconds // size:.0f} {unit}" for size, unit in ((86400, "d"), (3600, "h"), (60, "min")) if seconds >= size
    )
    about = f"{Path(session.workspace or '').name[:20]} {next(ages, 'now'):>7}"
    return option(
        session.id, _SESSION_MARKS[session.status], (session.title or "Untitled", PLAIN), right=[(about, DIM)]
    )


def _author(view: SessionView, change: Record) -> str:
    if "rewind" in change:
        return "A rewind"
    return view.state["runs"].get(change["run_id"], {}).get("title") or outline.request_of(view, change["run_id"])


def _draw_change(width: int, change: Record) -> Lines:
    return [*draw_files(width, change, unfolded=True), BLANK]

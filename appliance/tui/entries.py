"""How each item of a conversation looks."""

from collections.abc import Callable
from typing import Any

import msgspec

from appliance.domain.outcomes import Goal, Outcome, Verification
from appliance.domain.runs import ENDED, Status
from appliance.domain.teams import Verdict
from appliance.tui import paint
from appliance.tui.calls import draw_call, draw_change, tail
from appliance.tui.markdown import markdown
from appliance.tui.outline import Item
from appliance.tui.paint import ACCENT, BAD, BLANK, BOLD, CAUTION, DIM, GOOD, PLAIN, Lines, Part, count, prose, row
from appliance.tui.pane import Entry
from appliance.tui.team import activity_of, mark_of, needs_person, task_row
from appliance.ui import SessionView
from appliance.ui.reducer import Record
from appliance.ui.team import lineage, task_name
from appliance.ui.wording import VERIFICATIONS, other_gaps

_FOLDED_LINES, _FOLDED_CHARACTERS, _LONGEST_REQUEST, _FOLDED_TASKS = 12, 2000, 200_000, 12
_CHECKS: dict[bool | None, Part] = {True: ("  ✓ ", GOOD), False: ("  ✗ ", BAD), None: ("  ? ", CAUTION)}
_VERDICTS = {Verdict.PASS: GOOD, Verdict.FAIL: BAD, Verdict.BLOCKED: CAUTION, None: ACCENT}

Drawing = tuple[Callable[..., Lines], *tuple[Any, ...]]


def entry_for(view: SessionView, item: Item, unfolded: bool) -> Entry | None:
    """Records change in place, so an entry holds copies."""
    if drawing := _DRAWINGS[item.kind](view, item.id, unfolded):
        return Entry(item, drawing[0], drawing[1:], selectable=True)
    return None


def _message(view: SessionView, id: str, unfolded: bool) -> Drawing | None:
    message = view.state["messages"][id]
    text = message["text"]
    if message["role"] == "assistant":
        return (_draw_reply, text, False, bool(message.get("truncated"))) if text.strip() else None
    if message["role"] == "system":
        return _draw_aside, "summary of earlier turns" if "keeps" in message else "note", text, unfolded
    if sender := message.get("from"):
        known = sender in view.state["runs"]
        return _draw_aside, f"from {(task_name(view.state, sender) or 'leader') if known else sender}", text, unfolded
    files = [file.get("name", "a file") for file in message.get("attachments", ())]
    return _draw_request, text, "version" in message, files, unfolded


def _call(view: SessionView, id: str, unfolded: bool) -> Drawing | None:
    call = view.state["tool_calls"][id]
    delegated = call["name"] == "delegate" and call["status"] == "succeeded" and call["arguments"].get("tasks")
    if isinstance(delegated, list):
        ids = [f"{call['run_id']}:{task.get('id')}" for task in delegated if isinstance(task, dict)]
        rows = [task_row(view, id) for id in ids if id in view.state["runs"]]
        return _draw_delegation, rows, unfolded
    live, change = view.outputs.get(id), view.state["changes"].get(id)
    waiting = call["status"] != "succeeded" and any(wait["action_id"] == id for wait in view.open_waits)
    return draw_call, dict(call), change and dict(change), live.text if live else "", waiting, unfolded


def _draft(view: SessionView, id: str, unfolded: bool) -> Drawing | None:
    draft = view.drafts.get(id)
    return (_draw_reply, draft.text, True, False) if draft else None


def _outcome(view: SessionView, id: str, unfolded: bool) -> Drawing | None:
    run = view.state["runs"][id]
    if run["status"] not in ENDED:
        return None if needs_person(view, id) else (_draw_line, mark_of(view, id), activity_of(view, id))
    handed = view.state["artifacts"].values()
    artifacts = {each["path"]: each["size"] for each in handed if id in lineage(view.state, each["run_id"])}
    outcome = run.get("outcome") or {}
    # A plain answer, with nothing checked and nothing missing, needs no report.
    plain = run["status"] == Status.COMPLETED and not (outcome.get("checks") or outcome.get("gaps") or artifacts)
    return None if plain else (_draw_outcome, dict(run), artifacts, unfolded)


def _error(view: SessionView, id: str, unfolded: bool) -> Drawing | None:
    error = view.state["errors"][id]
    if (status := view.state["runs"][error["run_id"]]["status"]) == Status.FAILED:
        return None
    # While the run goes on, it is why nothing is happening.
    unfolded = unfolded or status not in ENDED
    return _draw_aside, f"attempt {error['attempt']} at {error['model']} failed", error["message"], unfolded


_DRAWINGS: dict[str, Callable[[SessionView, str, bool], Drawing | None]] = {
    "messages": _message,
    "tool_calls": _call,
    "draft": _draft,
    "outcome": _outcome,
    "errors": _error,
    "changes": lambda view, id, unfolded: (draw_change, dict(view.state["changes"][id]), unfolded),
    "reviews": lambda view, id, _: (_draw_review, dict(view.state["reviews"][id])),
    "task": lambda view, id, _: (_draw_task, dict(view.state["runs"][id])),
    "rewound": lambda *_: (_draw_line, ("↶ ", CAUTION), "rewound: this has left the conversation"),
}


def _draw_request(width: int, text: str, steers: bool, files: list[str], unfolded: bool) -> Lines:
    shown = text[:_LONGEST_REQUEST] if unfolded else "\n".join(text[:_FOLDED_CHARACTERS].split("\n")[:_FOLDED_LINES])
    lines = prose(width, shown, BOLD, ("↳ " if steers else "❯ ", f"bold {ACCENT}"))  # noqa: RUF001
    if rest := len(text) - len(shown):
        lines.append(row(width, (f"  … {count(rest, 'more character')} ▸", DIM)))
    return [BLANK, *lines, *(row(width, (f"  attached: {name}", DIM)) for name in files)]


def _draw_reply(width: int, text: str, growing: bool, truncated: bool) -> Lines:
    cut = [row(width, ("The reply was cut off at its length limit.", CAUTION))] if truncated else []
    return [BLANK, *markdown(width, text, growing=growing), *cut]


def _draw_aside(width: int, label: str, text: str, unfolded: bool) -> Lines:
    if unfolded:
        return [row(width, (f"· {label}", DIM), right=[("▾", DIM)]), *prose(width, text, DIM, ("  ", DIM))]
    return [row(width, (f"· {label}: {text}", DIM), right=[("▸", DIM)])]


def _draw_line(width: int, mark: Part, text: str) -> Lines:
    return [BLANK, *prose(width, text, DIM, mark)]


def _draw_delegation(width: int, rows: list[tuple[Part, str, str]], unfolded: bool) -> Lines:
    shown = rows if unfolded else rows[:_FOLDED_TASKS]
    lines = [row(width, ("✓ ", GOOD), ("delegate ", BOLD), (count(len(rows), "task"), PLAIN))]
    lines += [row(width, ("  ", DIM), mark, (title, PLAIN), (f"  {doing}", DIM)) for mark, title, doing in shown]
    return lines + ([row(width, (f"  … {len(rows) - len(shown)} more ▸", DIM))] if shown != rows else [])


def _draw_task(width: int, task: Record) -> Lines:
    terms = [
        task["role"],
        *([f"after {', '.join(id.rpartition(':')[2] for id in task['after'])}"] * bool(task["after"])),
    ]
    terms += [f"may write {', '.join(task['write'])}"] if task["write"] and task["role"] != "reviewer" else []
    terms += ["reviewed"] if task["review"] else []
    return [BLANK, *prose(width, task["title"], f"bold {ACCENT}"), *prose(width, " · ".join(terms), DIM)]


def _draw_review(width: int, review: Record) -> Lines:
    verdict, style = review["verdict"], _VERDICTS[review["verdict"]]
    lines = [row(width - 2, (f"Review: {verdict or 'under way'}", f"bold {style}"))]
    for text in filter(None, (review["evidence"], review["suggestions"])):
        lines += markdown(width - 2, text)
    return [BLANK, *paint.marked(lines, ("┃ ", style))]


def _draw_outcome(width: int, run: Record, artifacts: dict[str, int], unfolded: bool) -> Lines:
    outcome = msgspec.convert(run.get("outcome") or {"goal": Goal.BLOCKED}, Outcome)
    failed = run["status"] == Status.FAILED or outcome.verification is Verification.FAILED
    style = GOOD if outcome.goal is Goal.SATISFIED else BAD if failed else CAUTION
    headline = {Status.FAILED: "Failed", Status.CANCELLED: "Stopped"}.get(run["status"])
    headline = headline or f"{outcome.goal.capitalize()}: {VERIFICATIONS[outcome.verification]}"
    width -= 2
    fold = [("evidence ▾" if unfolded else "evidence ▸", DIM)] if outcome.checks else []
    lines = [row(width, (headline, f"bold {style}"), right=fold)]
    if error := run.get("error"):
        lines += [*prose(width, error["message"]), row(width, (f"{error['code']} · /retry goes on from here", DIM))]
    for check in outcome.checks:
        lines += prose(width, check.name, PLAIN, _CHECKS[check.passed])
        if check.evidence and (unfolded or not check.passed):
            lines += tail(width, check.evidence, 200 if unfolded else _FOLDED_LINES)
    for gap in other_gaps(outcome):
        lines += prose(width, gap, PLAIN, ("  ! ", CAUTION))
    for path, size in artifacts.items():
        lines.append(row(width, ("  ↓ ", ACCENT), (path, PLAIN), (f"  {count(size, 'byte')} · /artifacts", DIM)))
    return [BLANK, *paint.marked(lines, ("┃ ", style))]

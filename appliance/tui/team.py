"""The side panel: each request's task graph, with what its agents are doing."""

from collections.abc import Iterator

from appliance.domain.runs import ENDED, Status
from appliance.tui.outline import request_of, roots, teams
from appliance.tui.paint import ACCENT, BAD, BLANK, BOLD, CAUTION, DIM, GOOD, PLAIN, Lines, Part, row
from appliance.tui.pane import Entry, option
from appliance.ui import SessionView

# The key of the row that leads back to the session's own conversation.
LEADER = ""

_MARKS: dict[str, Part] = {
    Status.QUEUED: ("○ ", DIM),
    Status.RUNNING: ("● ", ACCENT),
    Status.WAITING: ("◐ ", ACCENT),
    Status.COMPLETED: ("✓ ", GOOD),
    Status.FAILED: ("✗ ", BAD),
    Status.CANCELLED: ("✗ ", DIM),
}


def mark_of(view: SessionView, run_id: str) -> Part:
    return ("! ", f"bold {CAUTION}") if needs_person(view, run_id) else _MARKS[view.state["runs"][run_id]["status"]]


def activity_of(view: SessionView, run_id: str) -> str:
    runs = view.state["runs"]
    run = runs[run_id]
    if run["status"] in ENDED:
        return {Status.COMPLETED: "done", Status.CANCELLED: "stopped"}.get(run["status"], "failed")
    if run["status"] == Status.RUNNING:
        doing = view.state["agents"].get(run_id, {}).get("activity") or "thinking"
        return "writing" if run_id in view.drafts else doing
    if needs_person(view, run_id):
        return "needs you"
    if run["status"] == Status.WAITING:
        reviewed = any(each["run_id"] == run_id and not each["verdict"] for each in view.state["reviews"].values())
        return "in review" if reviewed else "waiting for its team"
    if deferred := run.get("deferred"):
        return f"trying again at {deferred['until'][11:19]} UTC: {deferred['reason']}"
    ahead = [
        runs[id]["task_id"] for id in run.get("after", ()) if id in runs and runs[id]["status"] != Status.COMPLETED
    ]
    return run.get("blocked") or (f"after {', '.join(ahead)}" if ahead else "queued")


def task_row(view: SessionView, run_id: str) -> tuple[Part, str, str]:
    return mark_of(view, run_id), view.state["runs"][run_id]["title"], activity_of(view, run_id)


def team_entries(view: SessionView, selected: str | None) -> list[Entry]:
    """The latest request first. Empty if no request has a team."""
    tasks = teams(view)

    def branch(leader: str, indent: str) -> Iterator[Entry]:
        for id in tasks.get(leader, ()):
            run, last = view.state["runs"][id], id == tasks[leader][-1]
            mark, title, doing = task_row(view, id)
            below = indent + ("  " if last else "│ ")
            if verdict := verdicts.get(id):
                mark, title, about = mark if verdict == "pass" else ("✗ ", BAD), f"Review: {verdict}", ""
            else:
                after = ", ".join(each.rpartition(":")[2] for each in run["after"])
                doing = doing if run["status"] != Status.COMPLETED else after and f"after {after}"
                role = "" if run["role"] == "worker" else run["role"]
                about = " · ".join(dict.fromkeys(filter(None, (run["task_id"].partition(".")[0], role, doing))))
            stems = indent + ("└ " if last else "├ "), below + ("│ " if id in tasks else "  ")
            yield Entry(id, _draw_task, (stems, mark, title, about, id == selected), selectable=True)
            yield from branch(id, below)

    verdicts = {review["reviewer"]: review["verdict"] for review in view.state["reviews"].values()}
    entries = []
    for root in reversed(roots(view)):
        if own := tasks.get(root):
            done = sum(view.state["runs"][id]["status"] == Status.COMPLETED for id in own)
            entries.append(Entry(root, _draw_request, (mark_of(view, root), request_of(view, root), done, len(own))))
            entries += branch(root, "")
    leader = option(LEADER, ("Leader", _emphasis(selected is None)), right=[(view.session.get("leader", ""), DIM)])
    return entries and [leader, *entries]


def needs_person(view: SessionView, run_id: str) -> bool:
    parked = view.state["runs"][run_id]["status"] == Status.WAITING
    return parked and any(wait["run_id"] == run_id for wait in view.open_waits)


def _emphasis(selected: bool) -> str:
    return f"bold {ACCENT}" if selected else PLAIN


def _draw_request(width: int, mark: Part, request: str, done: int, total: int) -> Lines:
    return [BLANK, row(width, mark, (request, BOLD), right=[(f"{done}/{total}", DIM)])]


def _draw_task(width: int, stems: tuple[str, str], mark: Part, title: str, about: str, selected: bool) -> Lines:
    heading = row(width, (stems[0], DIM), mark, (title, _emphasis(selected)))
    return [heading, row(width, (stems[1] + about, DIM))] if about else [heading]

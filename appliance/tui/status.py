"""The title line and the status line. What does not fit is left out, the least important first."""

from pathlib import Path

from rich.cells import cell_len
from textual.strip import Strip
from textual.widget import Widget

from appliance.domain.sessions import title_from
from appliance.tui.desk import Desk
from appliance.tui.outline import replies, roots
from appliance.tui.paint import ACCENT, BOLD, CAUTION, DIM, GOOD, PLAIN, Part, row
from appliance.ui import ConnectionStatus, SessionView
from appliance.ui.team import task_name

_LEADER_STYLES = {"idle": DIM, "waiting": CAUTION}
_SEPARATOR = (" · ", DIM)


class Bar(Widget):
    ALLOW_SELECT = False

    def __init__(self, id: str) -> None:
        super().__init__(id=id)
        self._parts: tuple[list[Part], list[Part]] = [], []

    def present(self, left: list[Part], right: list[Part]) -> None:
        if (left, right) != self._parts:
            self._parts = left, right
            self.refresh()

    def render_line(self, y: int) -> Strip:
        left, right = self._parts
        line = row(self.size.width - 1, (" ", PLAIN), *left, right=right)
        return line.adjust_cell_length(self.size.width, self.rich_style).apply_style(self.rich_style)


def title_line(desk: Desk, width: int) -> tuple[list[Part], list[Part]]:
    title = (desk.view.session.get("title") or "Untitled") if desk.view else "New session"
    if desk.view and desk.task:
        return [(title_from(title, width // 3), DIM), (" / ", DIM), (task_name(desk.view.state, desk.task), BOLD)], [
            ("esc: back to the leader", DIM)
        ]
    folder, room = place_of(desk.folder), width // 3
    return [(title, BOLD)], [(folder if len(folder) <= room else f"…{folder[-room:]}", DIM)]


def place_of(folder: str | None) -> str:
    if folder and Path(folder).is_relative_to(Path.home()):
        return str("~" / Path(folder).relative_to(Path.home()))
    return folder or "a home of its own"


def status_line(desk: Desk, waiting_elsewhere: int, width: int) -> tuple[list[Part], list[Part]]:
    view, status = desk.view, desk.client.connection.status
    leader = view.session.get("leader", "idle") if view else "idle"
    reply = next(replies(view, desk.task), {}) if view else {}
    agent = desk.terms["agent_id"]
    connected = status is ConnectionStatus.CONNECTED
    # Each with its rank: the highest goes first when there is no room.
    ranked: list[tuple[int, Part]] = [
        (0, (f"● {status}", GOOD) if connected else (f"○ {status}", f"bold {CAUTION}")),
        (1, (leader, _LEADER_STYLES.get(leader, ACCENT))),
        (6, (reply.get("model") or desk.model or "", PLAIN)),
        (7, (f"agent {agent}" if agent not in (None, "default") else "", PLAIN)),
        (2, (desk.permission, PLAIN)),
        (8, ("check on" if desk.chosen.get("obligations") else "", PLAIN)),
        (5, _context(reply.get("tokens"), reply.get("context_window"))),
        (4, (_spend(view) if view else "", PLAIN)),
        (3, (f"{waiting_elsewhere} waiting in /sessions" if waiting_elsewhere else "", CAUTION)),
    ]
    ranked = [each for each in ranked if each[1][0]]
    while len(ranked) > 1 and (used := sum(cell_len(text) + 3 for _, (text, _) in ranked)) > width + 1:
        ranked.remove(max(ranked))
    left = [each for _, part in ranked for each in (_SEPARATOR, part)][1:]
    return left, [("^p commands", DIM)] if len(ranked) > 1 and used + 12 < width else []


def _context(tokens: dict[str, int] | None, window: int | None) -> Part:
    if not tokens:
        return "", PLAIN
    used = tokens["input"] + tokens["output"]
    if not window:
        return f"context {_figure(used)}", PLAIN
    return f"context {used / window:.0%}", CAUTION if used > 0.75 * window else PLAIN


def _spend(view: SessionView) -> str:
    """A root's usage is its whole team's. Older requests may not be loaded, and then it is a lower bound."""
    usages = [usage for id in roots(view) if (usage := view.state["usage"].get(id))]
    at_least = "" if view.before is None else "≥"
    if any(usage["usd"] is None for usage in usages):
        return f"{at_least}{_figure(sum(usage['tokens'] for usage in usages))} tokens"
    usd = sum(usage["usd"] for usage in usages)
    return f"{at_least}${usd:.2f}" if at_least or not 0 < usd < 0.01 else "<$0.01"


def _figure(number: int) -> str:
    return f"{number / 1e6:.1f}M" if number >= 1e6 else f"{number / 1e3:.1f}k" if number >= 1e3 else str(number)

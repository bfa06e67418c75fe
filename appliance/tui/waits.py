"""The card on which a wait is answered.

It never takes the keyboard, and Tab does not lead to it: only its own key or a click does. It has no default answer,
and gives the keyboard back as soon as its wait closes, so no key meant for anything else can answer.
"""

import time
from typing import Any

import attrs
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.content import Content
from textual.message import Message
from textual.widgets import Input

from appliance.domain.errors import InvalidRequest
from appliance.domain.waits import Wait, WaitKind
from appliance.tui import paint
from appliance.tui.markdown import markdown
from appliance.tui.paint import ACCENT, ALARM, BOLD, CAUTION, DIM, PLAIN, Lines, prose
from appliance.tui.pane import Entry, Pane
from appliance.ui.replies import describe_rule, details_of, parse_reply, reply_examples

_TITLES = {
    WaitKind.APPROVAL: "Approval",
    WaitKind.INPUT: "Question",
    WaitKind.RECONCILIATION: "Unknown outcome",
    WaitKind.BUDGET: "Budget",
}
# A wait that takes another's place unasked cannot be answered before it could have been noticed.
_NOTICING_SECONDS = 0.6


@attrs.frozen
class Choice:
    key: str
    label: str
    # As `parse_reply` reads it. None stops the run.
    reply: str | None
    # What to ask for, if the person's own words complete the reply.
    asks: str | None = None


def choices_for(wait: Wait) -> list[Choice]:
    stop = Choice("x", "Stop the run", None)
    match wait.kind:
        case WaitKind.APPROVAL:
            always = [
                Choice("s", f"Always in this session: {describe_rule(wait)}", "session"),
                Choice("w", "The same, always in this workspace", "workspace"),
            ]
            deny = Choice("n", "Deny", "deny ", "Tell the agent why, if you like")
            return [Choice("y", "Allow once", "approve"), *(always if wait.rememberable else []), deny]
        case WaitKind.INPUT:
            offered = [Choice(str(number), text, text) for number, text in enumerate(wait.choices, 1)]
            return [*offered, Choice("t", "Type an answer", "", "Your answer")]
        case WaitKind.RECONCILIATION:
            return [Choice("y", "It took effect", "yes"), Choice("n", "It did not, so it may run again", "no")]
        case WaitKind.BUDGET:
            [raised] = reply_examples(wait)
            other = Choice("t", "Type another total", "", "The new total")
            return [Choice("y", f"Raise {raised.replace('=', ' to ')}", raised), other, stop]


class _Options(Pane):
    # A card may appear, or change, under a click that was meant for something else.
    CLICK_POINTS_FIRST = True

    def on_blur(self) -> None:
        self.cursor = None


class WaitCard(Vertical):
    @attrs.define(slots=False, eq=False)
    class Answered(Message):
        wait: Wait
        # None stops the run.
        fields: dict[str, Any] | None

        def __attrs_pre_init__(self) -> None:
            super().__init__()

    def __init__(self) -> None:
        super().__init__(id="wait")
        self.wait: Wait | None = None
        self._preview, self._options, self._words = Pane(id="preview"), _Options(id="options"), Input(compact=True)
        self._preview.can_focus = False
        self._typing_for: Choice | None = None
        self._answered_here = False
        self._answerable_at = 0.0
        self.display = False

    def compose(self) -> ComposeResult:
        yield from (self._preview, self._options, self._words)

    def present(self, wait: Wait | None, task: str, place: str, *, asked_for: bool = False) -> None:
        if wait:
            title = " · ".join(filter(None, (_TITLES[wait.kind], task, place)))
            self.border_title = Content(paint.safe(title))
        if (wait and wait.id) == (self.wait and self.wait.id):
            return
        if self.wait and wait and not (self._answered_here or asked_for):
            self._answerable_at = time.monotonic() + _NOTICING_SECONDS
        if self.has_focus_within:
            self._leave()
        self.wait, self._answered_here, self.display = wait, False, wait is not None
        self._stop_typing()
        self._options.cursor = None
        choices = choices_for(wait) if wait else []
        self._preview.show([Entry(wait.id, _draw_wait, (wait,))] if wait else [])
        self._preview.scroll_home(animate=False, immediate=True)
        self._options.show([Entry(choice, _draw_choice, (choice,), selectable=True) for choice in choices])
        self.set_class(bool(wait and wait.caution), "caution")

    def fit(self, height: int) -> None:
        """On a small screen, the preview takes all that the options and the border leave."""
        left = height - 2 - min(len(self._options.choices()), height // 3)
        self._preview.styles.max_height = max(min(left, max(height // 2, 14)), 2)
        self._options.styles.margin = (int(height > 24), 0, 0, 0)

    def note_answered(self, wait: Wait) -> None:
        """The person answered it here, so the next one is no surprise."""
        self._answered_here |= self.wait is not None and self.wait.id == wait.id

    def take_keyboard(self) -> None:
        self.screen.set_focus(self._options)

    def hint(self) -> str:
        below = self._preview.lines_below
        more = f"{paint.count(below, 'more line')} ↓" if below else ""
        if not self.has_focus_within:
            return f"{more} · ctrl+r to read on and respond" if more else "ctrl+r to respond"
        if self._typing_for:
            return "enter answers · esc goes back"
        return f"{more and f'{more} pgdn · '}a key, or ↑↓ and enter · esc leaves it"

    def handles(self, key: str, *, is_text: bool) -> bool:
        """Act on a key, if it is the card's."""
        if self.wait is None or not self.has_focus_within:
            return False
        keyed = {} if self._typing_for else {choice.key: choice for choice in choices_for(self.wait)}
        if key == "escape":
            self._stop_typing()
            self._leave()
        elif key in ("pageup", "pagedown"):
            self._preview.action_page(-1 if key == "pageup" else 1)
        elif key in keyed:
            self._choose(keyed[key])
        elif is_text and not self._typing_for:
            # Someone is writing, and their next letter may be a y.
            self._leave()
            return False
        else:
            return False
        return True

    def on_pane_chosen(self, event: Pane.Chosen) -> None:
        event.stop()
        # The cursor is cleared with each wait, so a choice that was made for the previous one stops here.
        if event.key == self._options.cursor:
            self._choose(event.key)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        event.stop()
        if self._typing_for:
            self._answer(f"{self._typing_for.reply}{event.value}")

    def _choose(self, choice: Choice) -> None:
        if time.monotonic() < self._answerable_at:
            self.notify("That wait was closed elsewhere, and this is another. Look again.", severity="warning")
        elif choice.asks:
            self._typing_for = choice
            self._words.placeholder, self._words.display = choice.asks, True
            self.screen.set_focus(self._words)
        else:
            self._answer(choice.reply)

    def _answer(self, reply: str | None) -> None:
        assert self.wait is not None
        try:
            fields = None if reply is None else parse_reply(self.wait, reply)
        except InvalidRequest as error:
            self.notify(str(error), severity="error")
            return
        self.note_answered(self.wait)
        self.post_message(self.Answered(self.wait, fields))
        self._stop_typing()
        self._leave()

    def _stop_typing(self) -> None:
        self._typing_for, self._words.value, self._words.display = None, "", False

    def _leave(self) -> None:
        self._options.cursor = None
        self.screen.set_focus(self.screen.query_one("#composer"))


def _draw_choice(width: int, choice: Choice) -> Lines:
    return prose(width, choice.label, PLAIN, (f"{choice.key}  ", f"bold {ACCENT}"))


def _draw_wait(width: int, wait: Wait) -> Lines:
    """Nothing is cut, and a margin keeps the model's text from passing for ours."""
    if wait.kind is WaitKind.INPUT:
        lines = markdown(width, wait.prompt)
    else:
        lines = prose(width, wait.prompt, ALARM if "UNSANDBOXED" in wait.prompt else BOLD)
        if wait.caution and wait.caution not in wait.prompt:
            lines += prose(width, wait.caution, CAUTION, ("! ", CAUTION))
        if details := details_of(wait):
            draw = paint.diff if (wait.preview or "").startswith("--- ") else paint.verbatim
            lines += paint.marked(draw(width - 2, details), ("│ ", DIM))
    return lines + (prose(width, f"It expires at {wait.deadline}.", DIM) if wait.deadline else [])

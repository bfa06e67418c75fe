"""The three dialogs: pick from a list, read a page, and type a line."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.content import Content
from textual.screen import ModalScreen
from textual.widget import Widget
from textual.widgets import Input

from appliance.domain.errors import ApplianceError
from appliance.tui.paint import DIM, prose, safe
from appliance.tui.pane import Entry, Pane

# The options that match some words.
Search = Callable[[str], Awaitable[Sequence[Entry]]]


class Dialog(ModalScreen[Any]):
    """Its result is None if it is closed without one."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "close")]

    def __init__(self, title: str, hint: str, *parts: Widget) -> None:
        super().__init__()
        self._box = Vertical(*parts, id="dialog")
        self._box.border_title, self._box.border_subtitle = Content(safe(title)), hint

    def compose(self) -> ComposeResult:
        yield self._box

    def on_mount(self) -> None:
        # Textual's own choice comes after the first paint, and a key in between would be lost.
        self.set_focus(next(part for part in self._box.children if part.can_focus))

    def action_close(self) -> None:
        self.close_with(None)

    def close_with(self, result: object) -> None:
        if self.is_active:
            self.dismiss(result)


class Picker(Dialog):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up", "move(-1)"),
        Binding("down", "move(1)"),
        Binding("pageup", "move(-10)"),
        Binding("pagedown", "move(10)"),
    ]

    def __init__(self, title: str, options: Sequence[Entry], search: Search | None = None) -> None:
        self._all, self._search, self._list = options, search, Pane(*options)
        self._list.can_focus, self._list.cursor = False, options[0].key
        super().__init__(
            title, "↑↓ · enter chooses · esc closes", Input(placeholder="Search", compact=True), self._list
        )

    def action_move(self, step: int) -> None:
        self._list.action_move(step)

    async def on_input_changed(self, event: Input.Changed) -> None:
        words = event.value.casefold().split()
        found: Sequence[Entry] = [each for each in self._all if all(word in _words_of(each) for word in words)]
        # Those that begin with it come first.
        found = sorted(found, key=lambda each: not _words_of(each).startswith("".join(words[:1])))
        if self._search and words:
            try:
                found = await self._search(event.value)
            except ApplianceError as error:
                self.notify(str(error), severity="error")
        self._list.show(found or [Entry("none", prose, ("Nothing matches.", DIM))])
        self._list.point_at(found[0].key if found else ())

    def on_input_submitted(self) -> None:
        self._list.action_choose()

    def on_pane_chosen(self, event: Pane.Chosen) -> None:
        event.stop()
        self.close_with(event.key)


class Page(Dialog):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("y", "confirm"), Binding("q,n", "close")]

    def __init__(self, title: str, entries: Sequence[Entry], confirms: str | None = None) -> None:
        self._confirms = confirms
        hint = f"y {confirms} · esc changes nothing" if confirms else "↑↓ pgup pgdn · esc closes"
        super().__init__(title, hint, Pane(*entries))

    def action_confirm(self) -> None:
        if self._confirms:
            self.close_with(True)


class Question(Dialog):
    def __init__(self, title: str, value: str) -> None:
        super().__init__(title, "enter confirms · esc closes", Input(safe(value), compact=True))

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.close_with(event.value.strip() or None)


def _words_of(option: Entry) -> str:
    return " ".join(text for text, _ in option.content[0]).casefold().lstrip("/")

"""Where the person types: several lines, a history, and completion of slash commands."""

from collections.abc import Callable

from textual import events
from textual.widgets import TextArea

from appliance.tui.commands import COMMANDS
from appliance.tui.paint import ACCENT, DIM
from appliance.tui.pane import Pane, option

_NEWLINE_KEYS = ("ctrl+j", "shift+enter", "alt+enter")


class Composer(TextArea):
    def __init__(self, submit: Callable[[], None], earlier: Callable[[], list[str]], above: Pane) -> None:
        """`earlier` gives the requests that the session has had, from any client."""
        super().__init__(id="composer", compact=True, highlight_cursor_line=False)
        # A blink is a write every half second, down what may be a slow line.
        self.cursor_blink = False
        self.completions = Pane(id="completions")
        self.completions.can_focus = self.completions.display = False
        self._submit, self._earlier, self._above = submit, earlier, above
        self._typed: list[str] = []
        # While the history is browsed: its lines, which end with what was being typed, and the place in them.
        self._browsed: list[str] = []
        self._place = 0

    def take(self) -> str:
        """Empty it into the history."""
        text = self.text
        self._typed.append(text)
        self._browsed = []
        self.put("")
        return text

    def put(self, text: str) -> None:
        self.text = text
        self.move_cursor(self.document.end)

    async def _on_key(self, event: events.Key) -> None:
        self._complete()
        offered = self.completions.cursor
        if event.key in _NEWLINE_KEYS:
            self.replace("\n", *self.selection, maintain_selection_offset=False)
        elif (
            event.key == "enter"
            and self.get_text_range((self.cursor_location[0], 0), self.cursor_location)[-1:] == "\\"
        ):
            self.action_delete_left()
            self.insert("\n", maintain_selection_offset=False)
        elif event.key == "enter":
            if offered:
                self.put(f"/{offered}")
            self._submit()
        elif event.key == "tab" and offered:
            self.put(f"/{offered} ")
        elif event.key in ("up", "down") and offered:
            self.completions.action_move(-1 if event.key == "up" else 1)
        elif event.key == "up" and self.navigator.is_first_wrapped_line(self.cursor_location):
            self._recall(-1)
        elif event.key == "down" and self.navigator.is_last_wrapped_line(self.cursor_location):
            self._recall(1)
        elif event.key in ("pageup", "pagedown"):
            self._above.action_page(-1 if event.key == "pageup" else 1)
        elif event.key == "ctrl+d" and not self.text:
            self.app.exit()
        else:
            # Textual hands an editing key to the app and back, where the letters after it would overtake it.
            if not (binding := self._bindings.key_to_bindings.get(event.key)) or event.is_printable:
                return
            await self.run_action(binding[0].action)
        event.stop()
        event.prevent_default()

    def on_text_area_changed(self) -> None:
        self._complete()

    def _complete(self) -> None:
        text = self.text
        recalled = bool(self._browsed) and self._browsed[self._place] == text
        names = [name for name in COMMANDS if text[:1] == "/" and name.startswith(text[1:]) and not recalled]
        if names != self.completions.choices():
            rows = [option(name, (f"/{name:<12}", ACCENT), (COMMANDS[name].summary, DIM)) for name in names]
            self.completions.display = bool(names)
            self.completions.show(rows)
            self.completions.point_at(names[0] if names else None)

    def _recall(self, step: int) -> None:
        if not self._browsed or self._browsed[self._place] != self.text:
            latest_first = dict.fromkeys(reversed([*self._earlier(), *self._typed]))
            self._browsed = [*reversed(latest_first), self.text]
            self._place = len(self._browsed) - 1
        self._place = max(0, min(self._place + step, len(self._browsed) - 1))
        self.put(self._browsed[self._place])

"""The conversation. Only its end is drawn; more is drawn, and then fetched, as the person scrolls up."""

from textual.message import Message

from appliance.tui.entries import entry_for
from appliance.tui.outline import Item, conversation
from appliance.tui.pane import Pane
from appliance.ui import SessionView

_ITEMS_AT_ONCE = 60


class Transcript(Pane):
    FOLLOWS = True

    class WantsOlder(Message):
        pass

    def __init__(self) -> None:
        super().__init__(id="transcript")
        self._view: SessionView | None = None
        self._shown_task: str | None = None
        self._items: list[Item] = []
        # The first item that is drawn, once the person has scrolled away from the end.
        self._first: Item | None = None
        self._all_unfolded = False
        self._toggled: set[Item] = set()

    def present(self, view: SessionView | None, task: str | None, *, reordered: bool) -> None:
        if view is not self._view or task != self._shown_task:
            self._view, self._shown_task, self.following, reordered = view, task, True, True
        if view:
            if reordered:
                self._items = conversation(view, task)
            self._draw(view)

    def toggle_all(self) -> None:
        self._all_unfolded, self._toggled = not self._all_unfolded, set()
        self._redraw()

    def jump_to_end(self) -> None:
        self.following = True
        self.scroll_end(animate=False, immediate=True)

    def on_pane_chosen(self, event: Pane.Chosen) -> None:
        event.stop()
        self._toggled ^= {event.key}
        self._redraw()
        self.point_at(event.key)

    def on_focus(self) -> None:
        if self.following and (keys := self.choices()):
            self.cursor = keys[-1]

    def action_page(self, step: int) -> None:
        super().action_page(step)
        if step < 0:
            self._reach_back()

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        if new_value < old_value and not self.following:
            self.call_later(self._reach_back)

    def _reach_back(self) -> None:
        if self._view and self.scroll_y < self.size.height:
            if self._start() == 0 and self._view.before is not None:
                self.post_message(self.WantsOlder())
            self._redraw()

    def _redraw(self) -> None:
        self.present(self._view, self._shown_task, reordered=True)

    def _start(self) -> int:
        return self._items.index(self._first) if self._first in self._items else 0

    def _draw(self, view: SessionView) -> None:
        if self.following:
            start = len(self._items) - max(_ITEMS_AT_ONCE, 3 * self.size.height // 2)
        else:
            start = self._start() - (_ITEMS_AT_ONCE if self.scroll_y < self.size.height else 0)
        items = self._items[max(start, 0) :]
        self._first = items[0] if items else None
        entries = (entry_for(view, item, self._all_unfolded != (item in self._toggled)) for item in items)
        self.show([entry for entry in entries if entry])

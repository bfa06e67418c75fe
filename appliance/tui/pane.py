"""The one scrolling widget: entries drawn to lines, each again only when its content changes, with a cursor."""

import bisect
import functools
import itertools
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any, ClassVar

import attrs
from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Region, Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.selection import Selection
from textual.strip import Strip

from appliance.tui.paint import BLANK, Lines, Part, row

# The gutter, and room for the scrollbar whether or not it shows, so that nothing rewraps when it comes.
_MARGINS = 3
_GUTTER = Strip([Segment(" ", Style())])
_CURSOR = Strip([Segment("▌", Style(color="cyan"))])


@attrs.frozen
class Entry:
    key: Hashable
    # Called with the width and `content`, which must hold all that it shows and not change afterwards.
    draw: Callable[..., Lines]
    content: tuple[Any, ...] = ()
    selectable: bool = False


def option(key: Hashable, *parts: Part, right: Sequence[Part] = ()) -> Entry:
    return Entry(key, _draw_option, (parts, right), selectable=True)


def _draw_option(width: int, parts: Sequence[Part], right: Sequence[Part]) -> Lines:
    return [row(width, *parts, right=right)]


class Pane(ScrollView, can_focus=True):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up", "move(-1)"),
        Binding("down", "move(1)"),
        Binding("enter", "choose"),
        Binding("pageup", "page(-1)"),
        Binding("pagedown", "page(1)"),
    ]
    # Whether it stays at its end as it grows, until the person scrolls away.
    FOLLOWS = False
    # Whether a click chooses only the entry that already has the cursor.
    CLICK_POINTS_FIRST = False

    @attrs.define(slots=False, eq=False)
    class Chosen(Message):
        pane: "Pane"
        key: Any

        def __attrs_pre_init__(self) -> None:
            super().__init__()

    class Moved(Message):
        """Another part of it is in view."""

    def __init__(self, *entries: Entry, id: str | None = None) -> None:
        super().__init__(id=id)
        self.cursor: Any = None
        self.following = self.FOLLOWS
        self.lines: Lines = []
        self._entries: Sequence[Entry] = entries
        self._drawn: dict[Hashable, tuple[Entry, Lines]] = {}
        self._spans: dict[Hashable, range] = {}
        self._width = 0

    @property
    def lines_below(self) -> int:
        return max(len(self.lines) - self.scroll_offset.y - self.size.height, 0) if self.size.height else 0

    def show(self, entries: Sequence[Entry]) -> None:
        self._entries = entries
        if not self.size.width:
            return
        width = self.size.width - _MARGINS
        known = self._drawn if width == self._width else {}
        drawn = {}
        for entry in entries:
            old = known.get(entry.key)
            drawn[entry.key] = old if old and old[0] == entry else (entry, entry.draw(width, *entry.content))
        if list(drawn) != list(known) or any(drawn[key] is not known[key] for key in drawn) or not drawn:
            self._drawn, self._width = drawn, width
            self._lay_out()

    def point_at(self, key: Hashable) -> None:
        self.cursor = key
        if span := self._spans.get(key):
            region = Region(0, span.start, 1, min(len(span), self.size.height))
            self.scroll_to_region(region, animate=False, immediate=True)
        self.refresh()

    def choices(self) -> list[Hashable]:
        return [entry.key for entry in self._entries if entry.selectable]

    def action_move(self, step: int) -> None:
        if not (keys := self.choices()):
            self.scroll_to(y=self.scroll_y + step, animate=False)
        elif self.cursor in keys:
            self.point_at(keys[max(0, min(keys.index(self.cursor) + step, len(keys) - 1))])
        else:
            self.point_at(keys[0 if step > 0 else -1])

    def action_page(self, step: int) -> None:
        self.scroll_to(y=self.scroll_y + step * max(self.size.height - 2, 1), animate=False)

    def action_choose(self) -> None:
        if self.cursor in self.choices():
            self.post_message(self.Chosen(self, self.cursor))

    def on_click(self, event: events.Click) -> None:
        if event.button != 1 or event.chain > 1:
            return
        if (at := event.get_content_offset(self)) and (key := self._key_at(self.scroll_offset.y + at.y)) is not None:
            pointed, self.cursor = self.cursor, key
            self.refresh()
            if pointed == key or not self.CLICK_POINTS_FIRST:
                self.action_choose()

    def on_resize(self) -> None:
        self.show(self._entries)
        if self.following:
            self._scroll_to_line(len(self.lines))
        self.post_message(self.Moved())

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        self.following = self.FOLLOWS and new_value >= self.max_scroll_y
        self.post_message(self.Moved())

    def render_lines(self, crop: Region) -> list[Strip]:
        if self.styles.gutter.totals != (0, 0) or self.app.no_color:
            return super().render_lines(crop)
        # With no border to add, Textual's styling of each line is most of what a frame costs, and changes nothing.
        return [self.render_line(y).crop(crop.x, crop.right) for y in crop.line_range]

    def render_line(self, y: int) -> Strip:
        y += self.scroll_offset.y
        line = self.lines[y] if y < len(self.lines) else BLANK
        pointed = y in self._spans.get(self.cursor, ()) and line is not BLANK and (self.has_focus or not self.can_focus)
        selected = self.text_selection and self.text_selection.get_span(y)
        return _finished(_Same(line), y, self._width + _MARGINS, pointed, selected)

    def get_selection(self, selection: Selection) -> tuple[str, str]:
        return selection.extract("\n".join(line.text.rstrip() for line in self.lines)), "\n"

    def _lay_out(self) -> None:
        top, following = self.scroll_offset.y, self.following
        anchor = self._key_at(top)
        into = 0 if anchor is None else top - self._spans[anchor].start
        before, self.lines, self._spans = self.lines, [], {}
        for key, (_, lines) in self._drawn.items():
            self._spans[key] = range(len(self.lines), len(self.lines) + len(lines))
            self.lines += lines
        self.virtual_size = Size(self._width, len(self.lines))
        if following:
            self._scroll_to_line(len(self.lines))
        elif anchor in self._spans:
            # What is being read stays put, whatever changes above it.
            self._scroll_to_line(self._spans[anchor].start + into)
        self.following = following
        same = sum(1 for _ in itertools.takewhile(bool, map(operator.is_, before[top:], self.lines[top:])))
        # Scrolling repaints by itself. Otherwise only what follows the first changed line goes to the terminal.
        self.refresh_lines(top + same, max(self.size.height - same, 1))

    def _scroll_to_line(self, y: int) -> None:
        self.scroll_target_y = self.scroll_y = y
        # Textual moves only a scrollbar that is already showing.
        self.vertical_scrollbar.position = self.scroll_y

    def _key_at(self, y: int) -> Hashable:
        place = bisect.bisect_right([span.stop for span in self._spans.values()], y)
        return next(itertools.islice(self._spans, place, None), None)


@attrs.frozen
class _Same:
    """A line as a cache key, by identity."""

    line: Strip = attrs.field(eq=id)


@functools.lru_cache(maxsize=1024)
def _finished(same: _Same, y: int, width: int, pointed: bool, selected: tuple[int, int] | None) -> Strip:
    line = same.line
    if selected:
        start, end = (cell_len(line.text[: None if place < 0 else place]) for place in selected)
        line = line.crop(0, start) + line.crop(start, end).apply_style(Style(reverse=True)) + line.crop(end)
    # The offsets are how the mouse finds its place in the text.
    return ((_CURSOR if pointed else _GUTTER) + line.apply_offsets(0, y)).adjust_cell_length(width, Style())

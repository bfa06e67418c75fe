"""Text as lines of a given width. Everything on the screen comes through here, so no escape or markup is obeyed.

Only the terminal's own sixteen colours are used, which suit a light theme as well as a dark one.
"""

from collections.abc import Iterable

from rich.cells import cell_len, chop_cells
from rich.console import Console, RenderableType
from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from rich.theme import Theme
from textual.strip import Strip

from appliance.ui.text import visible

Lines = list[Strip]
# Text and its style.
Part = tuple[str, str]

PLAIN, BOLD, DIM, ACCENT, GOOD, CAUTION, BAD = "none", "bold", "dim", "cyan", "green", "yellow", "red"
ALARM = "bold reverse red"
BLANK = Strip([], 0)

_MARKDOWN_STYLES = {
    **dict.fromkeys(("markdown.code", "markdown.link_url", "markdown.item.number"), ACCENT),
    **dict.fromkeys(("markdown.table.header", "markdown.link"), BOLD),
    **dict.fromkeys(("markdown.table.border", "markdown.block_quote", "markdown.hr"), DIM),
}
_CONSOLE = Console(theme=Theme(_MARKDOWN_STYLES), markup=False, emoji=False, highlight=False, width=80, height=25)
_DIFF_STYLES = {"+": GOOD, "-": BAD, "@": ACCENT, "\\": DIM}


def safe(text: str) -> str:
    return visible(text).expandtabs(4)


def row(width: int, *parts: Part, right: Iterable[Part] = ()) -> Strip:
    """One line, cut short to fit. `right` is set against the far edge."""
    line, end = _strip(parts, width), _strip(right, width)
    room = max(width - end.cell_length - bool(end.cell_length), 1)
    if line.cell_length > room:
        line = line.crop(0, room - 1) + _strip([("…", DIM)], 1)
    return line.extend_cell_length(width - end.cell_length, Style()) + end if end.cell_length else line


def prose(width: int, text: str, style: str = PLAIN, mark: Part = ("", PLAIN)) -> Lines:
    """Wrapped at words, and hanging from its mark."""
    indent = cell_len(mark[0])
    return marked(rendered(width - indent, Text(safe(text), style)), mark, (" " * indent, PLAIN))


def verbatim(width: int, text: str, style: str = PLAIN) -> Lines:
    """Every character in its place, as code and output need."""
    parsed = Style.parse(style)
    pieces = (piece for line in safe(text).split("\n") for piece in chop_cells(line, max(width, 2)) or [""])
    return [Strip([Segment(piece, parsed)]) for piece in pieces]


def diff(width: int, text: str) -> Lines:
    lines = text.removesuffix("\n").split("\n")
    return [piece for line in lines for piece in verbatim(width, line, _DIFF_STYLES.get(line[:1], PLAIN))]


def marked(lines: Lines, first: Part, rest: Part | None = None) -> Lines:
    opening, following = _strip([first], 80), _strip([rest or first], 80)
    return [(following if number else opening) + line for number, line in enumerate(lines)]


def rendered(width: int, renderable: RenderableType) -> Lines:
    options = _CONSOLE.options.update_width(max(width, 4))
    return [Strip(line) for line in _CONSOLE.render_lines(renderable, options, pad=False)]


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _strip(parts: Iterable[Part], width: int) -> Strip:
    # Slicing first keeps a huge text cheap; combining marks take no cell, hence the slack.
    return Strip([Segment(safe(text[: 4 * width]).replace("\n", " "), Style.parse(style)) for text, style in parts])

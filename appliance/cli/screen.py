"""Lines for a person: coloured and fitted to the width at a terminal, and plain anywhere else."""

import contextlib
import os
import sys
import textwrap
from collections.abc import Iterator
from typing import Any, TextIO

import attrs
import click

from appliance.ui.text import visible

Style = dict[str, Any]

PLAIN: Style = {}
DIM: Style = {"dim": True}
BOLD: Style = {"bold": True}
GOOD: Style = {"fg": "green"}
BAD: Style = {"fg": "red"}
CAUTION: Style = {"fg": "yellow"}
ALARM: Style = {"fg": "red", "bold": True}

# It keeps the text of a model or a tool from passing for ours.
_MARGIN = "  │ "
_NARROWEST = 20
_UNLIMITED = 1 << 30
_DIFF_STYLES = (("+++ ", DIM), ("--- ", DIM), ("@@", {"fg": "cyan"}), ("+", GOOD), ("-", BAD))


@attrs.frozen
class Label:
    """Whose line it is."""

    text: str = ""
    colour: str | None = None


NOBODY = Label()


class Screen:
    def __init__(self, file: TextIO | None = None, *, silent: bool = False) -> None:
        self._file = file or sys.stderr
        self._silent = silent
        self._terminal = self._file.isatty()
        self._colours = self._terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        # Who has left a line unfinished, on which stream, and how long it is.
        self._open: tuple[object, TextIO, int] | None = None
        self._held: list[tuple[TextIO, str]] | None = None

    def say(self, text: str = "", style: Style = PLAIN, label: Label = NOBODY, *, mark: str = "") -> None:
        """Prose, wrapped between words and indented under its mark."""
        room = self._room(label, mark)
        for paragraph in visible(text).split("\n"):
            fits = len(paragraph) <= room
            for line in [paragraph] if fits else textwrap.wrap(paragraph, room, break_on_hyphens=False):
                self._line(label, self._paint(mark + line, style))
                mark = " " * len(mark)

    def row(self, *parts: tuple[str, Style], label: Label = NOBODY) -> None:
        """One line, cut at the edge."""
        room, line = self._room(label), ""
        for text, style in parts:
            if len(text := visible(text).replace("\n", " ")) > room:
                text = f"{text[: room - 1]}…" if room else ""
            line, room = line + self._paint(text, style), room - len(text)
        self._line(label, line)

    def command(self, text: str) -> None:
        """Never wrapped, so that it can be copied."""
        self._line(NOBODY, visible(text))

    def quote(self, text: str, label: Label = NOBODY, *, diff: bool = False) -> None:
        """Whole lines behind the margin, with nothing left out."""
        for line in text.removesuffix("\n").split("\n"):
            style = next((style for start, style in _DIFF_STYLES if diff and line.startswith(start)), PLAIN)
            self.pour(object(), f"{line}\n", style, label, exact=True)

    def pour(self, owner: object, text: str, style: Style, label: Label, *, exact: bool = False) -> None:
        """A piece of output behind the margin. The owner's next piece continues its line."""
        room = self._room(label, _MARGIN)
        for line in visible(text).expandtabs(4).splitlines(keepends=True):
            rest = line.removesuffix("\n")
            if not exact and not rest.strip("-="):
                rest = rest[:room]  # A ruler is better cut than folded.
            while True:
                column = self._open[2] if self._open and self._open[0] == owner else None
                if column is None or (column >= room and rest):
                    self.end_line()
                    self._write(self._file, self._lead(label) + self._paint(_MARGIN, DIM))
                    column = 0
                piece, rest = rest[: room - column], rest[room - column :]
                self._write(self._file, self._paint(piece, style))
                self._open = owner, self._file, column + len(piece)
                if not rest:
                    break
            if line.endswith("\n"):
                self.end_line()

    def stream(self, stream: TextIO, text: str) -> None:
        """A piece of the answer, as it is."""
        if self._open and self._open[0] is not stream:
            self.end_line()
        self._write(stream, visible(text))
        self._open = None if text.endswith("\n") else (stream, stream, 0)

    @property
    def is_mid_answer(self) -> bool:
        return self._open is not None and self._open[0] is self._open[1]

    def end_line(self) -> None:
        if self._open:
            self._write(self._open[1], "\n")
        self._open = None

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """A team works on while a person is asked. What it does is shown afterwards."""
        self.end_line()
        held = self._held = []
        try:
            yield
        finally:
            self._held = None
            for stream, text in held:
                self._write(stream, text)

    def _line(self, label: Label, text: str) -> None:
        self.end_line()
        self._write(self._file, f"{self._lead(label)}{text}\n")

    def _lead(self, label: Label) -> str:
        return self._paint(visible(label.text), {"fg": label.colour})

    def _paint(self, text: str, style: Style) -> str:
        return click.style(text, **style) if self._colours and style and text else text

    def _room(self, label: Label, mark: str = "") -> int:
        columns = 0
        with contextlib.suppress(OSError):
            columns = os.get_terminal_size(self._file.fileno()).columns if self._terminal else 0
        return max(columns - len(label.text) - len(mark), _NARROWEST) if columns else _UNLIMITED

    def _write(self, stream: TextIO, text: str) -> None:
        if self._held is not None:
            self._held.append((stream, text))
        elif not self._silent:
            print(text, end="", file=stream, flush=True)

"""Markdown as lines. It is drawn and remembered block by block, so a growing reply costs only its last block."""

import functools
import re
from collections.abc import Iterator
from typing import ClassVar

from markdown_it import MarkdownIt
from rich.console import Console, ConsoleOptions, RenderResult
from rich.markdown import CodeBlock, Heading, Markdown, MarkdownElement
from rich.segment import Segment
from rich.syntax import Syntax

from appliance.tui import paint
from appliance.tui.paint import BLANK, DIM, Lines

# HTML, images and entities stay the text that they are. An entity could spell a control character.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"]).disable(["image", "entity"])
_FENCE = re.compile(r"(`{3,}(?=[^`]*$)|~{3,})\s*(\S*)")
_GROWING_CODE_LINES = 20
# Beyond this, a block is shown as plain text: drawing it would hold up the keyboard.
_LONGEST_BLOCK = 30_000


class _Heading(Heading):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        self.text.justify = "left"
        yield self.text


class _NestedCode(CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for line in code(options.max_width, self.text.plain.rstrip(), self.lexer_name):
            yield from (*line, Segment.line())


class _Markdown(Markdown):
    elements: ClassVar[dict[str, type[MarkdownElement]]] = Markdown.elements | {
        "heading_open": _Heading,
        "fence": _NestedCode,
        "code_block": _NestedCode,
    }

    def __init__(self, source: str) -> None:
        # Without hyperlinks, a link shows where it leads.
        super().__init__("", hyperlinks=False)
        self.parsed = _PARSER.parse(source)


def markdown(width: int, text: str, *, growing: bool = False) -> Lines:
    lines: Lines = []
    for language, block in _blocks(text):
        lines += [BLANK] if lines else []
        if language is None:
            lines += _text(width, "\n".join(block))
            continue
        step = _GROWING_CODE_LINES if growing else len(block) or 1
        for start in range(0, len(block), step):
            lines += code(width, "\n".join(block[start : start + step]), language)
    return lines


@functools.lru_cache(maxsize=256)
def code(width: int, source: str, language: str) -> Lines:
    if len(source) > _LONGEST_BLOCK or not language:
        lines = paint.verbatim(width - 2, source)
    else:
        syntax = Syntax(paint.safe(source), language, theme="ansi_dark", word_wrap=True, background_color="default")
        lines = paint.rendered(width - 2, syntax)
    return paint.marked(lines, ("│ ", DIM))


@functools.lru_cache(maxsize=1024)
def _text(width: int, source: str) -> Lines:
    lines = [] if len(source) > _LONGEST_BLOCK else paint.rendered(width, _Markdown(paint.safe(source)))
    filled = [number for number, line in enumerate(lines) if line.text.strip()]
    # A link's definition draws nothing, and would otherwise be lost.
    return lines[filled[0] : filled[-1] + 1] if filled else paint.verbatim(width, source)


def _blocks(text: str) -> Iterator[tuple[str | None, list[str]]]:
    """Each top-level block's lines, with the language of one that is fenced."""
    block: list[str] = []
    fence, language = "", None
    for line in text.strip("\n").split("\n"):
        if fence and line.strip().startswith(fence) and not line.strip().strip(fence[0]):
            yield language, block
            block, fence, language = [], "", None
        elif fence:
            block.append(line)
        elif opening := _FENCE.match(line):
            if block:
                yield None, block
            block, fence, language = [], opening[1], opening[2]
        elif block and not block[-1].strip() and line[:1].strip():
            yield None, block
            block = [line]
        elif block or line.strip():
            block.append(line)
    if block:
        yield language, block

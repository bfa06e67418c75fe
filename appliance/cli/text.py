"""Printing text from models and tools: as a note, as JSON, and cut to one line."""

import sys

from appliance.domain.codec import to_json
from appliance.ui.text import CONTROL, visible

_BRIEF_CHARACTERS = 160


def note(text: str) -> None:
    """Tell the person something, apart from the command's result."""
    print(visible(text), file=sys.stderr, flush=True)


def visible_json(value: object) -> str:
    """The exact value, with JSON's own escapes for what JSON would let through."""
    return CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", to_json(value))


def brief(text: str) -> str:
    """The start of a text, on one line."""
    line = " ".join(text[: _BRIEF_CHARACTERS * 4].split())
    return line if len(line) <= _BRIEF_CHARACTERS else line[: _BRIEF_CHARACTERS - 1] + "…"

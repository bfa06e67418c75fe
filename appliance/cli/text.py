"""Text from models and tools, made safe to print: a terminal shows its control characters and never obeys them."""

import re
import sys

from appliance.domain.codec import to_json

# C0 but for tab and newline, C1, and the marks that reorder text.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
# At the very end, its newline may be in the next piece of a stream.
_LINE_END_RETURN = re.compile(r"\r(?=\n|\Z)")
_BRIEF_CHARACTERS = 160


def visible(text: str) -> str:
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), _LINE_END_RETURN.sub("", text))


def note(text: str) -> None:
    """Tell the person something, apart from the command's result."""
    print(visible(text), file=sys.stderr, flush=True)


def visible_json(value: object) -> str:
    """The exact value, with JSON's own escapes for what JSON would let through."""
    return _CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", to_json(value))


def brief(text: str) -> str:
    """The start of a text, on one line."""
    line = " ".join(text[: _BRIEF_CHARACTERS * 4].split())
    return line if len(line) <= _BRIEF_CHARACTERS else line[: _BRIEF_CHARACTERS - 1] + "…"

"""Text from models and tools, made safe to print: a terminal shows its control characters and never obeys them."""

import re

# C0 but for tab and newline, C1, and the marks that reorder text.
CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
# At the very end, its newline may be in the next piece of a stream.
_LINE_END_RETURN = re.compile(r"\r(?=\n|\Z)")


def visible(text: str) -> str:
    return CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), _LINE_END_RETURN.sub("", text))

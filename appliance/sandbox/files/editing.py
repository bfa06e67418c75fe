"""Replacing text in a file's bytes. Matching is on the text as `read` shows it; all other bytes stay as they are."""

import bisect
import difflib
import itertools
import re
import unicodedata
from collections.abc import Iterator

from appliance.domain.errors import ToolError
from appliance.sandbox.files.diffs import common_start
from appliance.sandbox.files.text import BINARY_NOTE, STRAY_BYTE, STRAY_BYTES_NOTE, encoded, encoding_of, shown

_LINE_END = re.compile(r"\r\n|\r|\n")
_SHOWN_AT_ANOTHER_LENGTH = re.compile(f"\r\n|{STRAY_BYTE.pattern}")
_BYTE_ESCAPE = re.compile(r"\\x([89a-f][0-9a-f])")
_CONVERT = "convert the file first with `iconv -f ITS_ENCODING -t UTF-8` in the shell"
_MAX_LISTED_MATCHES = 10
_MAX_HINT_LINES = 5000


def edit_bytes(path: str, data: bytes, old: str, new: str, replace_all: bool) -> tuple[bytes, int]:
    """The new bytes, and how many places were replaced."""
    encoding = encoding_of(data)
    if encoding is None:
        raise ToolError(f"{path} {BINARY_NOTE}. Change it with the shell or Python.")
    try:
        view = _View(data[len(encoding.mark) :].decode(encoding.codec, encoding.lossless_errors))
    except UnicodeDecodeError as error:
        raise ToolError(f"{path} is marked as {encoding.codec} but is not ({error.reason}); {_CONVERT}.") from None
    encoded(old + new)
    old, new = _with_lf(old), _with_lf(new)
    if encoding.mark and old.startswith("\ufeff") and old not in view.text:
        old, new = old[1:], new.removeprefix("\ufeff")
    if not old:
        raise ToolError("`old` is empty. Give the text to replace, or use `write` for a whole file.")
    if old == new:
        raise ToolError("`old` and `new` are the same, apart from any line ends, which `edit` keeps. Nothing changed.")
    starts = _choose_matches(path, view, old, new, replace_all)
    if view.strays and any(not character.isascii() for character in set(new) - set(old)):
        raise ToolError(
            f"{path} is not valid UTF-8, so adding text that is not ASCII could mix two encodings. "
            f"Keep to ASCII, or {_CONVERT}."
        )
    pieces, position = [], 0
    for start in starts:
        begin, end = view.source_offset(start), view.source_offset(start + len(old))
        pieces += [view.source[position:begin], _in_local_form(view, begin, end, old, new)]
        position = end
    text = "".join(pieces) + view.source[position:]
    return encoding.mark + text.encode(encoding.codec, encoding.lossless_errors), len(starts)


def _with_lf(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


class _View:
    """The text as shown, and the way back from its offsets to those of the source."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.text = shown(_with_lf(source))
        self.strays = set(STRAY_BYTE.findall(source))
        first_end = _LINE_END.search(source)
        self.first_line_end = first_end[0] if first_end else "\n"
        # From each of these offsets on, the source's offsets are ahead by the matching shift.
        self._offsets, self._shifts = [0], [0]
        self._inside_escapes: set[int] = set()
        for match in _SHOWN_AT_ANOTHER_LENGTH.finditer(source):
            start = match.start() - self._shifts[-1]
            end = start + (1 if match[0] == "\r\n" else len(r"\xNN"))
            self._inside_escapes.update(range(start + 1, end))
            self._offsets.append(end)
            self._shifts.append(match.end() - end)

    def source_offset(self, offset: int) -> int:
        return offset + self._shifts[bisect.bisect_right(self._offsets, offset) - 1]

    def find(self, wanted: str, *, overlapping: bool) -> Iterator[int]:
        position = 0
        while (start := self.text.find(wanted, position)) >= 0:
            whole = self._inside_escapes.isdisjoint((start, start + len(wanted)))
            if whole:
                yield start
            position = start + (len(wanted) if whole and not overlapping else 1)

    def line_at(self, offset: int) -> int:
        return self.text.count("\n", 0, offset) + 1


def _choose_matches(path: str, view: _View, old: str, new: str, replace_all: bool) -> list[int]:
    found = view.find(old, overlapping=not replace_all)
    starts = list(itertools.islice(found, None if replace_all else _MAX_LISTED_MATCHES))
    if not starts:
        raise ToolError(f"`old` was not found in {path}, so nothing changed. {_hint(view, old, new)}")
    if len(starts) > 1 and not replace_all:
        times = f"{len(starts)} times" if len(starts) < _MAX_LISTED_MATCHES else f"{len(starts)} times or more"
        lines = ", ".join(str(view.line_at(start)) for start in starts)
        raise ToolError(
            f"`old` matches {times} in {path} (lines {lines}), so nothing changed. "
            "Add surrounding lines to make it unique, or set `replace_all`."
        )
    return starts


def _in_local_form(view: _View, begin: int, end: int, old: str, new: str) -> str:
    """`new`, with the line ends and stray bytes of the text that it replaces."""
    replaced = view.source[begin:end]

    def as_stray(escape: re.Match[str]) -> str:
        stray = chr(0xDC00 + int(escape[1], 16))
        return stray if stray in view.strays and escape[0] not in replaced else escape[0]

    lines = _BYTE_ESCAPE.sub(as_stray, new).split("\n")
    ends = _LINE_END.findall(replaced)
    # Lines come or go where the texts first differ; those before and after keep their own ends.
    kept = min(common_start(old.split("\n"), new.split("\n")), len(ends))
    growth = len(lines) - 1 - len(ends)
    if growth > 0:
        nearest = _LINE_END.search(view.source, begin, end + 10_000)
        ends[kept:kept] = [nearest[0] if nearest else view.first_line_end] * growth
    else:
        kept = min(kept, len(lines) - 1)
        del ends[kept : kept - growth]
    return "".join(line + line_end for line, line_end in zip(lines, [*ends, ""], strict=True))


def _hint(view: _View, old: str, new: str) -> str:
    if not view.text:
        return "The file is empty: use `write`."
    if view.strays and not old.isascii():
        return f"{STRAY_BYTES_NOTE} Write such bytes that way in `old`, or {_CONVERT}."
    unnumbered = re.sub(r"(?m)^ *\d+\t", "", old)
    if unnumbered != old and unnumbered in view.text:
        return "Leave out the line numbers that `read` puts before each line."
    if unicodedata.normalize("NFC", old) in unicodedata.normalize("NFC", view.text):
        return "The file composes its accents differently (Unicode NFC against NFD). Match the text around them."
    lines = view.text.split("\n")
    if (index := _find_without_spacing(lines, old)) is not None:
        excerpt = "\n".join(lines[index : index + old.strip().count("\n") + 1])
        return f"It differs only in spaces, tabs or blank lines from this, at line {index + 1}:\n{excerpt[:2000]}"
    if new.strip() and (start := view.text.find(new)) >= 0:
        return f"`new` is already there, at line {view.line_at(start)}: the edit may have been made before."
    missing = next((line for line in old.split("\n") if line not in view.text), old)
    candidates = [line[:200] for line in lines[:_MAX_HINT_LINES]]
    for closest in difflib.get_close_matches(missing[:200], candidates, n=1):
        return f"Closest to {missing[:200]!r} is line {candidates.index(closest) + 1}: {closest!r}."
    return "Read the file again and copy the text exactly."


def _find_without_spacing(lines: list[str], wanted: str) -> int | None:
    squeezed = ["".join(line.split()) for line in lines]
    start = "".join(squeezed).find("".join(wanted.split()))
    if start < 0 or wanted.isspace():
        return None
    return bisect.bisect_right(list(itertools.accumulate(map(len, squeezed))), start)

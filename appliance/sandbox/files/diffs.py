"""Unified diffs, bounded in size and in the work they take."""

import difflib
import io
import itertools
from collections import Counter
from collections.abc import Iterator

import attrs

from appliance.sandbox.files.text import open_text, shown

MAX_DIFF_CHARS = 20_000
_MAX_COMPARISONS = 2_000_000
_CONTEXT = 3


@attrs.frozen
class Diff:
    text: str = ""
    added: int = 0
    removed: int = 0
    binary: bool = False
    truncated: bool = False


def diff(path: str, old: bytes | None, new: bytes | None, max_chars: int = MAX_DIFF_CHARS) -> Diff:
    """None stands for no file."""
    if old == new:
        return Diff()
    old_lines, new_lines = _lines(old), _lines(new)
    if old_lines is None or new_lines is None:
        return Diff(binary=True)
    if max_chars <= 0:
        # Nothing will be shown, so skip the alignment. Only lines that merely moved go uncounted.
        kept = (Counter(old_lines) & Counter(new_lines)).total()
        return Diff(added=len(new_lines) - kept, removed=len(old_lines) - kept, truncated=True)
    body = list(_hunks(old_lines, new_lines))
    signs = Counter(line[0] for line in body)
    old_name, new_name = ("/dev/null" if old is None else f"a/{path}"), ("/dev/null" if new is None else f"b/{path}")
    text = shown(f"--- {old_name}\n+++ {new_name}\n" + "".join(body[:max_chars])[:max_chars]) if body else ""
    return Diff(text[:max_chars], signs["+"], signs["-"], truncated=len(text) > max_chars)


def common_start(old: list[str], new: list[str]) -> int:
    pairs = enumerate(zip(old, new, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(old), len(new)))


def _lines(data: bytes | None) -> list[str] | None:
    text = open_text(io.BytesIO(data or b""), newline="")
    return None if text is None else text.readlines()


def _hunks(old: list[str], new: list[str]) -> Iterator[str]:
    # Most changes are local, so only what lies between the common start and the common end is aligned.
    head = common_start(old, new)
    tail = common_start(old[head:][::-1], new[head:][::-1])
    start, cut = max(head - _CONTEXT, 0), max(tail - _CONTEXT, 0)
    old, new = old[start : len(old) - cut], new[start : len(new) - cut]
    for group in _BoundedMatcher(old, new, head - start, tail - cut).get_grouped_opcodes(_CONTEXT):
        first, last = group[0], group[-1]
        yield f"@@ -{_span(start + first[1], last[2] - first[1])} +{_span(start + first[3], last[4] - first[3])} @@\n"
        for tag, old_start, old_end, new_start, new_end in group:
            yield from _signed(" " if tag == "equal" else "-", old[old_start:old_end])
            if tag != "equal":
                yield from _signed("+", new[new_start:new_end])


def _span(start: int, length: int) -> str:
    return f"{start + 1 if length else start},{length}"


def _signed(sign: str, lines: list[str]) -> Iterator[str]:
    for line in lines:
        yield sign + line + ("" if line.endswith("\n") else "\n\\ No newline at end of file\n")


class _BoundedMatcher(difflib.SequenceMatcher[str]):
    """difflib can take minutes on repetitive text. Once its allowance is spent, this reports whole blocks replaced."""

    b2j: dict[str, list[int]]

    def __init__(self, old: list[str], new: list[str], head: int, tail: int) -> None:
        super().__init__(None, old, new)
        self._costs = [0, *itertools.accumulate(1 + len(self.b2j.get(line, ())) for line in old)]
        self._allowance = _MAX_COMPARISONS
        # Matched first, so that the context is never aligned with a repeat of itself elsewhere.
        ends = [difflib.Match(0, 0, head), difflib.Match(len(old) - tail, len(new) - tail, tail)]
        self._known = [match for match in ends if match.size]

    def find_longest_match(
        self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None
    ) -> difflib.Match:
        if self._known:
            return self._known.pop()
        self._allowance -= self._costs[-1 if ahi is None else ahi] - self._costs[alo]
        return super().find_longest_match(alo, ahi, blo, bhi) if self._allowance >= 0 else difflib.Match(alo, blo, 0)

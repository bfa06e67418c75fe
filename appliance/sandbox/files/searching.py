"""Searching files line by line, within bounds on time and output.

`regex` stands in for `re` because a match can be given a timeout and lets other threads run.
"""

import math
import os
import re
import time
from collections.abc import Iterator
from typing import TextIO

import regex

from appliance.domain.errors import ToolError
from appliance.sandbox.files.boundary import Boundary, Location, Parts
from appliance.sandbox.files.descriptors import FOLDER_FLAGS, MAX_DEPTH, open_file, require_regular
from appliance.sandbox.files.listing import IgnoreRules, list_names
from appliance.sandbox.files.patterns import Patterns
from appliance.sandbox.files.reading import require_existing
from appliance.sandbox.files.text import BINARY_NOTE, open_text, shown

_MAX_OUTPUT_CHARS = 30_000
_EXCERPT_CHARS = 300
_BLOCK_CHARS = 1 << 18
_MAX_PATTERN_CHARS = 2000
_MAX_REPEATS = 100_000
_MAX_GLOBS = 100
_COUNTED_REPEAT = re.compile(r"(\)?)\{(\d+)")
_ALTERNATIVES = re.compile(r"\{([^{}]*,[^{}]*)\}")


class Search:
    def __init__(
        self, boundary: Boundary, pattern: str, glob: str | None, *, literal: bool, ignore_case: bool, seconds: float
    ) -> None:
        self._boundary = boundary
        self._expression = _compile(pattern, literal, ignore_case)
        self._glob = _parse_glob(glob) if glob else None
        self._deadline = time.monotonic() + seconds
        self._searched = 0

    def report(self, location: Location, max_matches: int) -> str:
        lines: list[str] = []
        room = _MAX_OUTPUT_CHARS
        try:
            for line in self._in_location(location):
                room -= len(line) + 1
                if len(lines) >= max_matches or room < 0:
                    lines.append(f"[Stopped after {len(lines)} matches. Narrow the pattern, `path` or `glob`.]")
                    break
                lines.append(line)
        except TimeoutError:
            lines.append("[Out of time, so matches may be missing. Simplify the pattern, or narrow `path` or `glob`.]")
        return "\n".join(lines) or (
            f"No matches in {self._searched:,} text files. An ignored file or folder is searched only if it is `path`."
        )

    def _in_location(self, location: Location) -> Iterator[str]:
        status = require_existing(self._boundary, location)
        if location.is_folder:
            rules = IgnoreRules()
            for depth, folder in enumerate(location.folders[: len(location.parts)]):
                rules = rules.inside(folder, depth, list_names(self._boundary, folder, location.parts[:depth]))
            yield from self._in_folder(location.folder, location.name, location.parts, rules, len(location.parts))
            return
        require_regular(status)
        yield from self._in_file(location.folder, location.parts)
        if not self._searched:
            raise ToolError(f"{shown(location.path)} {BINARY_NOTE}. Search it with the shell.")

    def _in_folder(self, parent: int, name: str, parts: Parts, rules: IgnoreRules, top: int) -> Iterator[str]:
        folder = os.open(name, FOLDER_FLAGS, dir_fd=parent)
        try:
            names = list_names(self._boundary, folder, parts)
            if self._boundary.hides(parts, os.fstat(folder)) or (names.is_generated and len(parts) > top):
                return
            rules = rules.inside(folder, len(parts), names)
            for children, is_folder in ((names.files, False), (names.folders, True)):
                for child in children:
                    self._time_left()
                    path = (*parts, child)
                    if rules.ignores(path, is_folder) or len(path) > MAX_DEPTH:
                        continue
                    try:
                        if is_folder:
                            yield from self._in_folder(folder, child, path, rules, top)
                        elif self._is_wanted(path, top):
                            yield from self._in_file(folder, path)
                    except TimeoutError:
                        raise
                    except OSError:
                        continue  # a link, or unreadable, or gone since the listing
        finally:
            os.close(folder)

    def _is_wanted(self, parts: Parts, top: int) -> bool:
        if self._glob is None:
            return True
        # A glob may be meant from the root or from the folder searched.
        verdicts = {self._glob.verdict(parts[depth:], False) for depth in {0, top}}
        return True in verdicts and False not in verdicts

    def _in_file(self, folder: int, parts: Parts) -> Iterator[str]:
        with open_file(folder, parts[-1]) as file:
            if (text := open_text(file)) is not None:
                self._searched += 1
                for number, excerpt in self._in_text(text):
                    yield shown(f"{'/'.join(parts)}:{number}:{excerpt}")

    def _in_text(self, text: TextIO) -> Iterator[tuple[int, str]]:
        number = 1
        while block := text.read(_BLOCK_CHARS):
            if len(block) == _BLOCK_CHARS:
                block += text.readline(_BLOCK_CHARS)
            position = counted = 0
            while position < len(block):
                match = self._expression.search(block, position, concurrent=True, timeout=self._time_left())
                if match is None or (match.start() == len(block) and block.endswith("\n")):
                    break
                start = block.rfind("\n", 0, match.start()) + 1
                end = block.find("\n", match.start())
                end = len(block) if end < 0 else end
                number += block.count("\n", counted, start)
                yield number, _excerpt(block[start:end], match.start() - start)
                position, counted = end + 1, start
            number += block.count("\n", counted)

    def _time_left(self) -> float:
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise TimeoutError
        return left


def _excerpt(line: str, column: int) -> str:
    start = max(0, min(column - _EXCERPT_CHARS // 3, len(line) - _EXCERPT_CHARS))
    end = start + _EXCERPT_CHARS
    return ("…" if start else "") + line[start:end] + ("…" if end < len(line) else "")


def _compile(pattern: str, literal: bool, ignore_case: bool) -> regex.Pattern[str]:
    if not 0 < len(pattern) <= _MAX_PATTERN_CHARS:
        raise ToolError(f"Give a pattern of 1 to {_MAX_PATTERN_CHARS} characters.")
    if not literal and _unrolled_size(pattern) > _MAX_REPEATS:
        raise ToolError("The pattern's repeat counts are too large. Use * or + in place of {n}.")
    flags = regex.MULTILINE | (regex.IGNORECASE if ignore_case else 0)
    try:
        return regex.compile(regex.escape(pattern) if literal else pattern, flags, cache_pattern=False)
    except (regex.error, RecursionError, ValueError, KeyError) as error:
        raise ToolError(f"The pattern is not a valid regular expression ({error}). Fix it, or set `literal`.") from None


def _unrolled_size(pattern: str) -> int:
    """Compiling has no timeout, and it unrolls counted repeats, of which those on groups may nest."""
    repeats = [(bool(group), int(count) or 1) for group, count in _COUNTED_REPEAT.findall("".join(pattern.split()))]
    widest = max((count for on_group, count in repeats if not on_group), default=1)
    return widest * math.prod(count for on_group, count in repeats if on_group)


def _parse_glob(glob: str) -> Patterns:
    pending = [glob.removeprefix("./")]
    globs: list[str] = []
    while pending:
        if len(pending) + len(globs) > _MAX_GLOBS:
            raise ToolError(f"The glob has more than {_MAX_GLOBS} alternatives. Use a simpler one.")
        current = pending.pop()
        if braces := _ALTERNATIVES.search(current):
            pending += [current[: braces.start()] + choice + current[braces.end() :] for choice in braces[1].split(",")]
        else:
            globs.append(current + "**" if current.endswith("/") else current)
    return Patterns(["*", *globs] if glob.startswith("!") else globs)

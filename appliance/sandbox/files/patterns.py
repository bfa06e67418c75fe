"""Patterns as .gitignore spells them.

They are matched name by name with fnmatch, whose expressions never backtrack badly. One expression for a whole path
would, and these patterns come from the workspace.
"""

import fnmatch
import functools
import re
from collections.abc import Iterable

import attrs

from appliance.sandbox.files.boundary import Parts

_ESCAPE = re.compile(r"\\(.)")
_TRAILING_SPACES = re.compile(r"(?<![\\ ]) +$")
_ANY_FOLDERS = None


@attrs.frozen
class _Pattern:
    segments: tuple[re.Pattern[str] | None, ...]
    name: re.Pattern[str]
    negated: bool
    folders_only: bool

    def matches(self, parts: Parts, is_folder: bool) -> bool:
        if (self.folders_only and not is_folder) or not self.name.match(parts[-1]):
            return False
        parents = parts[:-1]
        reached = {0}
        for segment in self.segments:
            if segment is _ANY_FOLDERS:
                reached = set(range(min(reached), len(parents) + 1))
            else:
                reached = {index + 1 for index in reached if index < len(parents) and segment.match(parents[index])}
            if not reached:
                return False
        return len(parents) in reached


class Patterns:
    def __init__(self, lines: Iterable[str]) -> None:
        self._last_first = [pattern for line in lines if (pattern := _parse(line))][::-1]
        # Most names match no pattern at all, which one call can tell.
        self._any_name = re.compile("|".join(pattern.name.pattern for pattern in self._last_first))

    def verdict(self, parts: Parts, is_folder: bool) -> bool | None:
        """What the last matching pattern says, if any does."""
        if self._any_name.match(parts[-1]):
            for pattern in self._last_first:
                if pattern.matches(parts, is_folder):
                    return not pattern.negated
        return None


@functools.lru_cache(maxsize=512)
def parse_ignore_file(data: bytes) -> Patterns:
    return Patterns(data.decode("utf-8-sig", "surrogateescape").splitlines())


def _parse(line: str) -> _Pattern | None:
    line = _TRAILING_SPACES.sub("", line)
    body = line.removeprefix("!").removesuffix("/")
    if not body or line.startswith("#"):
        return None
    names = body.removeprefix("/").split("/") if "/" in body else ["**", body]
    if names[-1] == "**":
        names.append("*")
    segments = tuple(_ANY_FOLDERS if name == "**" else _compile(name) for name in names[:-1])
    return _Pattern(segments, _compile(names[-1]), line.startswith("!"), line.endswith("/"))


def _compile(name: str) -> re.Pattern[str]:
    unescaped = _ESCAPE.sub(lambda match: f"[{match[1]}]" if match[1] in "*?[" else match[1], name.replace("[^", "[!"))
    return re.compile(fnmatch.translate(unescaped))

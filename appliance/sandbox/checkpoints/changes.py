"""What differs between two checkpoints, file by file."""

import enum
import stat
from collections.abc import Iterable

import attrs

from appliance.sandbox.checkpoints.objects import Objects
from appliance.sandbox.checkpoints.trees import Difference, Entry, Omission
from appliance.sandbox.files.diffs import MAX_DIFF_CHARS, diff


class Status(enum.StrEnum):
    ADDED = "added"
    MODIFIED = "modified"
    DELETED = "deleted"


@attrs.frozen
class FileChange:
    path: str
    status: Status
    added: int = 0
    removed: int = 0
    diff: str = ""
    truncated: bool = False
    note: str | None = None  # what the diff cannot show


@attrs.frozen
class Changes:
    files: tuple[FileChange, ...]
    unlisted: int  # further changed files, past the limit


def describe(objects: Objects, differences: Iterable[Difference], max_files: int, max_chars: int) -> Changes:
    files: list[FileChange] = []
    unlisted = 0
    for parts, *sides in differences:
        old, new = (None if entry and entry.is_folder else entry for entry in sides)
        if old == new or any(entry and entry.omission is Omission.IGNORED for entry in sides):
            continue
        if len(files) >= max_files:
            unlisted += 1
            continue
        files.append(_describe_file(objects, "/".join(parts), old, new, min(max_chars, MAX_DIFF_CHARS)))
        max_chars -= len(files[-1].diff)
    return Changes(tuple(files), unlisted)


def _describe_file(objects: Objects, path: str, old: Entry | None, new: Entry | None, max_chars: int) -> FileChange:
    status = Status.ADDED if old is None else Status.DELETED if new is None else Status.MODIFIED
    for entry in (old, new):
        if entry and entry.omission:
            return FileChange(path, status, note="too large" if entry.omission is Omission.TOO_LARGE else "unreadable")
    old_data, new_data = (objects.read(b"blob", entry.id) if entry else None for entry in (old, new))
    change = diff(path, old_data, new_data, max_chars)
    note = "binary" if change.binary else _mode_note(old, new)
    return FileChange(path, status, change.added, change.removed, change.text, change.truncated, note)


def _mode_note(old: Entry | None, new: Entry | None) -> str | None:
    if any(entry and stat.S_ISLNK(entry.mode) for entry in (old, new)):
        return "link"
    if old and new and old.mode != new.mode:
        return f"mode {stat.S_IMODE(old.mode):o} to {stat.S_IMODE(new.mode):o}"
    return None

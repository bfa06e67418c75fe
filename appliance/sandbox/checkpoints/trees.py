"""A checkpoint is a git tree, with two additions that git tolerates.

Files carry all their permission bits, so a private file comes back private. And what was left out is recorded, as a
gitlink whose id holds the reason and a fingerprint: otherwise a file that stops being ignored would look new, and a
rewind would delete it.
"""

import enum
import functools
import os
import re
import stat
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from appliance.sandbox.checkpoints.objects import Objects, object_id
from appliance.sandbox.files.boundary import Parts

_GITLINK = 0o160000
_ENTRY = re.compile(rb"(\d+) ([^\0]+)\0(.{20})", re.DOTALL)


class Omission(enum.IntEnum):
    IGNORED = 1
    TOO_LARGE = 2
    UNREADABLE = 3


class Entry(NamedTuple):
    mode: int
    id: bytes

    @property
    def is_folder(self) -> bool:
        return self.mode == stat.S_IFDIR

    @property
    def omission(self) -> Omission | None:
        return Omission(self.id[0]) if self.mode == _GITLINK else None


EMPTY_FOLDER = Entry(stat.S_IFDIR, object_id(b"tree", b""))


def omitted(reason: Omission, fingerprint: object = None) -> Entry:
    return Entry(_GITLINK, bytes([reason]) + object_id(b"blob", repr(fingerprint).encode())[1:])


def shallow(entry: Entry | None) -> Entry | None:
    """The entry, where a folder counts only as being there."""
    return EMPTY_FOLDER if entry and entry.is_folder else entry


class Difference(NamedTuple):
    parts: Parts
    old: Entry | None
    new: Entry | None


class Trees:
    """Reads are remembered, so make one of these for each operation."""

    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self.children = functools.lru_cache(maxsize=256)(self._read_children)

    def write(self, children: Mapping[str, Entry]) -> Entry:
        rows = sorted(
            (os.fsencode(name) + (b"/" if entry.is_folder else b""), entry) for name, entry in children.items()
        )
        data = b"".join(b"%o %s\0%s" % (entry.mode, name.removesuffix(b"/"), entry.id) for name, entry in rows)
        return Entry(stat.S_IFDIR, self._objects.write(b"tree", data))

    def reach(self, root: Entry, parts: Parts) -> tuple[Parts, Entry | None]:
        """The entry at this path, or else at the first step of it that is not a folder."""
        entry: Entry | None = root
        for depth, name in enumerate(parts):
            if entry is None or not entry.is_folder:
                return parts[:depth], entry
            entry = self.children(entry).get(name)
        return parts, entry

    def differences(self, old: Entry | None, new: Entry | None, parts: Parts = ()) -> Iterator[Difference]:
        """Every path that differs, parents first. Nothing is known, or said, of what lies under an omission."""
        if old == new:
            return
        if shallow(old) != shallow(new):
            yield Difference(parts, shallow(old), shallow(new))
        if not any(entry and entry.omission for entry in (old, new)):
            old_children, new_children = self.children(old), self.children(new)
            for name in sorted({name for name, _ in old_children.items() ^ new_children.items()}):
                yield from self.differences(old_children.get(name), new_children.get(name), (*parts, name))

    def overlay(self, base: Entry | None, entries: Mapping[Parts, Entry | None]) -> Entry:
        """`base` with these paths set, or removed where the entry is None."""
        children = dict(self.children(entries.get((), base)))
        by_name: dict[str, dict[Parts, Entry | None]] = defaultdict(dict)
        for parts, entry in entries.items():
            if parts:
                by_name[parts[0]][parts[1:]] = entry
        for name, below in by_name.items():
            entry = below.get((), EMPTY_FOLDER)
            if entry is None:
                children.pop(name, None)
            else:
                children[name] = self.overlay(children.get(name), below) if entry.is_folder else entry
        return self.write(children)

    def _read_children(self, entry: Entry | None) -> Mapping[str, Entry]:
        if entry is None or not entry.is_folder or entry == EMPTY_FOLDER:
            return {}
        rows = _ENTRY.findall(self._objects.read(b"tree", entry.id))
        return {os.fsdecode(name): Entry(int(mode, 8), child) for mode, name, child in rows}

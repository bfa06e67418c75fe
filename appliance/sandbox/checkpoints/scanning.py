"""Turning the workspace into a tree, in two passes.

The survey only lists and stats, so a workspace past the limits is declined before anything is hashed. A folder in which
nothing changed comes back as the very object that the last survey made, and the second pass stores only the others.
"""

import errno
import os
import stat
import time
from collections.abc import Iterable

import attrs

from appliance.domain.errors import ToolError
from appliance.sandbox.checkpoints.objects import Objects
from appliance.sandbox.checkpoints.trees import Entry, Omission, Trees, omitted
from appliance.sandbox.files.boundary import Boundary, Parts
from appliance.sandbox.files.descriptors import FOLDER_FLAGS, MAX_DEPTH, Signature, read_content, signature, status_of
from appliance.sandbox.files.listing import IgnoreRules, Names, list_names

_SECOND_NS = 1_000_000_000
_FINE_TICK_NS = 50_000_000
_COARSE_TICK_NS = 3 * _SECOND_NS
_GONE: Signature = (0, 0, 0, 0, 0)
_IGNORED_FOLDER = omitted(Omission.IGNORED)
_UNREADABLE_FOLDER = omitted(Omission.UNREADABLE)


class Declined(ToolError):
    """No checkpoint was taken, and the message says why."""


@attrs.frozen
class Limits:
    file_bytes: int = 10_000_000
    total_bytes: int = 500_000_000
    files: int = 50_000


@attrs.define
class Folder:
    """What a scan learned of one folder. A signature is kept only if any later change must alter it."""

    signature: Signature | None
    names: Names
    rules: IgnoreRules
    ignored: frozenset[str]
    files: list[Signature]
    folders: dict[str, "Folder | Entry"]
    size: int
    stored: dict[str, tuple[Signature, Entry]]
    is_settled: bool = False
    entry: Entry | None = None


class Focus(dict[str, "Focus | None"]):
    """The names to look at in a folder, each with those under it. None means all."""


def focus_on(paths: Iterable[Parts]) -> Focus | None:
    by_name: dict[str, list[Parts]] = {}
    for parts in paths:
        if not parts:
            return None
        by_name.setdefault(parts[0], []).append(parts[1:])
    return Focus({name: focus_on(below) for name, below in by_name.items()})


class Scan:
    def __init__(self, boundary: Boundary, objects: Objects, limits: Limits) -> None:
        self._boundary = boundary
        self._objects = objects
        self._trees = Trees(objects)
        self._limits = limits
        self._started_ns = time.time_ns()
        self._count = 0
        self._size = 0

    def run(self, known: Folder | None, focus: Focus | None) -> tuple[Entry, Folder]:
        """The tree, and what to pass as `known` next time."""
        root = os.open(self._boundary.root, FOLDER_FLAGS)
        try:
            survey = self._survey(root, (), IgnoreRules(), known, focus)
            if not isinstance(survey, Folder):
                raise Declined("No checkpoint was taken: the workspace is the appliance's own data folder.")
            return survey.entry or self._store(root, survey), survey
        finally:
            os.close(root)

    def _survey(
        self, descriptor: int, parts: Parts, rules: IgnoreRules, known: Folder | None, focus: Focus | None
    ) -> Folder | Entry | None:
        status = os.fstat(descriptor)
        if self._boundary.hides(parts, status):
            return None
        own = signature(status)
        names = known.names if known and known.signature == own else self._list(descriptor, parts, focus)
        if names.is_generated:
            return _IGNORED_FOLDER
        rules = rules.inside(descriptor, len(parts), names)
        self._spend(len(names.files) + len(names.folders), 0)
        files = _signatures(descriptor, names.files)
        if known and known.names == names and known.rules == rules:
            ignored, unchanged = known.ignored, known.is_settled and known.files == files
        else:
            ignored, unchanged = _ignored_names(names, parts, rules), False
        size = known.size if known and unchanged else self._size_to_store(names, files, ignored)
        self._spend(0, size)

        folders: dict[str, Folder | Entry] = {}
        for name in names.folders:
            previous = known.folders.get(name) if known else None
            child = (
                _IGNORED_FOLDER
                if name in ignored
                else self._survey_child(descriptor, (*parts, name), rules, previous, focus[name] if focus else None)
            )
            unchanged = unchanged and child is previous
            if child:
                folders[name] = child
        if known and unchanged and known.signature == own:
            return known
        stored = known.stored if known else {}
        return Folder(own if self._is_settled(own) else None, names, rules, ignored, files, folders, size, stored)

    def _survey_child(
        self, parent: int, parts: Parts, rules: IgnoreRules, known: Folder | Entry | None, focus: Focus | None
    ) -> Folder | Entry | None:
        if len(parts) >= MAX_DEPTH:
            return _UNREADABLE_FOLDER
        try:
            descriptor = os.open(parts[-1], FOLDER_FLAGS, dir_fd=parent)
            try:
                return self._survey(descriptor, parts, rules, known if isinstance(known, Folder) else None, focus)
            finally:
                os.close(descriptor)
        except OSError as error:
            return None if error.errno == errno.ENOENT else _UNREADABLE_FOLDER

    def _list(self, descriptor: int, parts: Parts, focus: Focus | None) -> Names:
        names = list_names(self._boundary, descriptor, parts)
        if focus is None:
            return names
        files, folders = (tuple(name for name in group if name in focus) for group in (names.files, names.folders))
        return attrs.evolve(names, files=files, folders=folders)

    def _size_to_store(self, names: Names, files: list[Signature], ignored: frozenset[str]) -> int:
        pairs = zip(names.files, files, strict=True)
        return sum(size for name, (_, size, *_) in pairs if size <= self._limits.file_bytes and name not in ignored)

    def _spend(self, count: int, size: int) -> None:
        self._count += count
        self._size += size
        if self._count > self._limits.files or self._size > self._limits.total_bytes:
            too_many = self._count > self._limits.files
            excess = f"{self._limits.files:,} files" if too_many else f"{self._limits.total_bytes:,} bytes"
            raise Declined(
                f"No checkpoint was taken: the workspace holds more than {excess}. "
                "Work in a smaller folder, or list its bulky folders in .gitignore."
            )

    def _is_settled(self, file: Signature) -> bool:
        """Whether the clock has ticked since the last change. Until then, another could leave the same timestamps."""
        _, _, changed_ns, _, _ = file
        return changed_ns + (_FINE_TICK_NS if changed_ns % _SECOND_NS else _COARSE_TICK_NS) < self._started_ns

    def _store(self, descriptor: int, folder: Folder) -> Entry:
        children: dict[str, Entry | None] = {}
        stored = {}
        for name, file in zip(folder.names.files, folder.files, strict=True):
            before, entry = folder.stored.get(name, (None, None))
            if before != file or entry is None or (entry.omission is Omission.IGNORED) != (name in folder.ignored):
                entry = self._store_file(descriptor, name, file, name in folder.ignored)
            if entry and entry.omission is not Omission.UNREADABLE and self._is_settled(file):
                stored[name] = (file, entry)
            children[name] = entry
        for name, child in folder.folders.items():
            children[name] = self._store_child(descriptor, name, child) if isinstance(child, Folder) else child
        folder.stored = stored
        # A subfolder that could not be stored has no entry, and must be tried again.
        subfolders_stored = all(child.entry for child in folder.folders.values() if isinstance(child, Folder))
        folder.is_settled = len(stored) == len(folder.files) and subfolders_stored
        folder.entry = self._trees.write({name: entry for name, entry in children.items() if entry})
        return folder.entry

    def _store_child(self, parent: int, name: str, folder: Folder) -> Entry:
        if folder.entry:
            return folder.entry
        try:
            descriptor = os.open(name, FOLDER_FLAGS, dir_fd=parent)
        except OSError:
            return _UNREADABLE_FOLDER
        try:
            return self._store(descriptor, folder)
        finally:
            os.close(descriptor)

    def _store_file(self, descriptor: int, name: str, file: Signature, is_ignored: bool) -> Entry | None:
        mode, *_ = file
        if not (stat.S_ISREG(mode) or stat.S_ISLNK(mode)):
            return None
        if is_ignored:
            return omitted(Omission.IGNORED, file)
        try:
            content = read_content(descriptor, name, mode, self._limits.file_bytes)
        except OSError as error:
            reason = Omission.TOO_LARGE if error.errno == errno.EFBIG else Omission.UNREADABLE
            return None if error.errno == errno.ENOENT else omitted(reason, file)
        return Entry(content.mode, self._objects.write(b"blob", content.data))


def _signatures(descriptor: int, names: tuple[str, ...]) -> list[Signature]:
    try:
        # Nearly all the time of a checkpoint is spent on this line.
        return [signature(os.lstat(name, dir_fd=descriptor)) for name in names]
    except FileNotFoundError:
        return [signature(status) if (status := status_of(descriptor, name)) else _GONE for name in names]


def _ignored_names(names: Names, parts: Parts, rules: IgnoreRules) -> frozenset[str]:
    kinds = ((names.files, False), (names.folders, True))
    return frozenset(name for group, is_folder in kinds for name in group if rules.ignores((*parts, name), is_folder))

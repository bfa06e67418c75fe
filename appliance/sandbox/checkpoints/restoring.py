"""Carrying out a rewind. Each path is checked again just before it changes, and one already done is left alone."""

import errno
import os
import stat

from appliance.domain.errors import NotFound, ToolError
from appliance.sandbox.checkpoints.objects import Objects, object_id
from appliance.sandbox.checkpoints.planning import Obstacle, Undo, Unrestorable, unrestorable
from appliance.sandbox.checkpoints.trees import EMPTY_FOLDER, Entry, Omission, omitted
from appliance.sandbox.files.atomic import replace_file, replace_link, require_unchanged
from appliance.sandbox.files.boundary import Boundary, Location, Parts
from appliance.sandbox.files.descriptors import read_content


class Restorer:
    def __init__(self, boundary: Boundary, objects: Objects, max_file_bytes: int) -> None:
        self._boundary = boundary
        self._objects = objects
        self._max_file_bytes = max_file_bytes

    def restore(self, undos: dict[Parts, Undo]) -> tuple[dict[Parts, Undo], list[Unrestorable]]:
        """What was undone, and what was not."""
        # Deletions go first and deepest first, since a file may have to take a folder's place.
        deletions = [parts for parts in reversed(undos) if undos[parts].found is None]
        done, refused = {}, []
        for parts in deletions + [parts for parts in undos if undos[parts].found]:
            if not (failure := self._attempt(parts, undos[parts])):
                done[parts] = undos[parts]
            elif not undos[parts].is_only_a_folder:
                refused.append(failure)
        return done, refused

    def _attempt(self, parts: Parts, undo: Undo) -> Unrestorable | None:
        try:
            with self._boundary.locate("/".join(parts), writing=True, follow_links=False) as location:
                return None if self._undo(location, undo) else unrestorable(parts, Obstacle.CHANGED_SINCE)
        except (ToolError, NotFound) as error:
            # On a repeat, a deleted file's folder may already have given way to a file.
            if undo.found is None and isinstance(error.__cause__, NotADirectoryError):
                return None
            return unrestorable(parts, Obstacle.FAILED, str(error))

    def _undo(self, location: Location, undo: Undo) -> bool:
        current, wanted = self._entry_at(location), undo.found
        if current == wanted:
            return True
        # Swapping a folder and a file takes two moves, and a crash can fall between them.
        in_two_moves = EMPTY_FOLDER in (undo.left, wanted)
        if current != undo.left and not (current is None and in_two_moves):
            return False
        data = self._objects.read(b"blob", wanted.id) if wanted and not wanted.is_folder else b""
        if current and (wanted is None or in_two_moves):
            _remove(location)
        if wanted:
            _create(location, wanted, data)
        return True

    def _entry_at(self, location: Location) -> Entry | None:
        if location.status is None:
            return None
        if location.is_folder:
            return EMPTY_FOLDER
        try:
            content = read_content(location.folder, location.name, location.status.st_mode, self._max_file_bytes)
        except OSError as error:
            if error.errno != errno.EFBIG:
                raise
            return omitted(Omission.TOO_LARGE)
        return Entry(content.mode, object_id(b"blob", content.data))


def _remove(location: Location) -> None:
    if location.is_folder:
        os.rmdir(location.name, dir_fd=location.folder)
    else:
        require_unchanged(location)
        os.unlink(location.name, dir_fd=location.folder)
    os.fsync(location.folder)
    location.status = None


def _create(location: Location, entry: Entry, data: bytes) -> None:
    if entry.is_folder:
        location.make_parents()
        os.mkdir(location.name, dir_fd=location.folder)
        os.fsync(location.folder)
    elif stat.S_ISLNK(entry.mode):
        replace_link(location, data)
    else:
        replace_file(location, [data], if_unchanged=True, mode=stat.S_IMODE(entry.mode))

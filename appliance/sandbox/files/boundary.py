"""Where a path leads, and whether it may be read or written.

The kernel is never given more than one name, and never follows a link: links are read and resolved here, from folders
that are held open. So whatever is swapped in during a call, the call stays inside.
"""

import contextlib
import errno
import os
import stat
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

import attrs

from appliance.domain.errors import ToolError
from appliance.sandbox.files.descriptors import FOLDER_FLAGS, MAX_DEPTH, status_of
from appliance.sandbox.files.text import shown

Parts = tuple[str, ...]

_MAX_LINKS = 40

_OUTSIDE = "leads outside the workspace"
_PRIVATE = "holds the appliance's own data"
_OUT_OF_SCOPE = "outside this task's write scopes"
# An evaluation knows a refusal in the journal by these words.
OUT_OF_BOUNDS = (_OUTSIDE, _PRIVATE, _OUT_OF_SCOPE)


def split(path: str) -> Parts:
    return PurePosixPath(path).parts


def is_within(parts: Parts, ancestor: Parts) -> bool:
    return parts[: len(ancestor)] == ancestor


def is_git_name(name: str) -> bool:
    # HFS+ also disregards invisible characters.
    visible = name if name.isascii() else "".join(c for c in name if unicodedata.category(c) != "Cf")
    return visible.casefold() == ".git"


@attrs.define
class Location:
    """A resolved path. Folder `n` is the open descriptor of `parts[:n]`, for as many as exist."""

    folders: list[int]
    parts: Parts = ()
    status: os.stat_result | None = None
    passed_git: bool = False

    @property
    def path(self) -> str:
        return "/".join(self.parts) or "."

    @property
    def folder(self) -> int:
        return self.folders[-1]

    @property
    def name(self) -> str:
        return self.parts[-1] if self.parts else "."

    @property
    def is_folder(self) -> bool:
        return self.status is not None and stat.S_ISDIR(self.status.st_mode)

    def make_parents(self) -> None:
        for name in self.parts[len(self.folders) - 1 : -1]:
            with contextlib.suppress(FileExistsError):
                os.mkdir(name, dir_fd=self.folder)
                os.fsync(self.folder)
            self.folders.append(os.open(name, FOLDER_FLAGS, dir_fd=self.folder))

    def back_to(self, depth: int) -> None:
        self.parts = self.parts[:depth]
        while len(self.folders) > depth + 1:
            os.close(self.folders.pop())


class Boundary:
    def __init__(
        self, root: Path, hidden: Iterable[Path], write_scopes: Iterable[str] | None, aliases: Iterable[str]
    ) -> None:
        self.root = root.resolve()
        self._spellings = [self.root.parts, root.absolute().parts, *map(split, aliases)]
        self._hidden_paths: set[Parts] = set()
        # By identity too, which holds in any letter case and after a rename.
        self._hidden_inodes: set[tuple[int, int]] = set()
        for path in hidden:
            self.hide(self.root / path)
        self._scopes = None if write_scopes is None else [self._relative(os.path.normpath(s)) for s in write_scopes]

    def hide(self, path: Path) -> None:
        path = path.resolve()
        if path.is_relative_to(self.root):
            self._hidden_paths.add(path.relative_to(self.root).parts)
            with contextlib.suppress(FileNotFoundError):
                status = path.stat()
                self._hidden_inodes.add((status.st_dev, status.st_ino))

    def hides(self, parts: Parts, status: os.stat_result | None = None) -> bool:
        return parts in self._hidden_paths or (
            status is not None and (status.st_dev, status.st_ino) in self._hidden_inodes
        )

    @contextlib.contextmanager
    def locate(self, path: str, *, writing: bool = False, follow_links: bool = True) -> Iterator[Location]:
        """Resolve a path. The system's errors, also those of the block, come out as `ToolError`."""
        location = Location([])
        try:
            location.folders.append(os.open(self.root, FOLDER_FLAGS))
            self._walk(location, path, follow_links)
            if writing:
                self._require_writable(location)
            yield location
        except OSError as error:
            raise ToolError(f"Cannot {'write' if writing else 'read'} {shown(path)}: {error.strerror}.") from error
        finally:
            for folder in location.folders:
                os.close(folder)

    def _walk(self, location: Location, path: str, follow_links: bool) -> None:
        _require_nameable(path)
        self._require_visible(location)
        pending = list(reversed(self._relative(path)))
        links = 0
        while pending:
            name = pending.pop()
            if name == "..":
                if not location.parts:
                    raise self._outside()
                location.back_to(len(location.parts) - 1)
                location.status = None
                continue
            parent_exists = len(location.folders) > len(location.parts)
            status = location.status = status_of(location.folder, name) if parent_exists else None
            location.parts += (name,)
            location.passed_git |= is_git_name(name)
            self._require_visible(location)
            if len(location.parts) > MAX_DEPTH or links > _MAX_LINKS:
                raise OSError(errno.ELOOP, "it is nested too deeply, or its links form a loop")
            if status and follow_links and stat.S_ISLNK(status.st_mode):
                links += 1
                target = os.readlink(name, dir_fd=location.folder)
                location.back_to(0 if os.path.isabs(target) else len(location.parts) - 1)
                pending.extend(reversed(self._relative(target)))
            elif status and pending:
                location.folders.append(os.open(name, FOLDER_FLAGS, dir_fd=location.folder))
        if len(location.folders) > len(location.parts):
            # The walk ended inside a folder, which is then addressed from its parent like any other name.
            location.status = os.fstat(location.folder)
            if location.parts:
                os.close(location.folders.pop())

    def _relative(self, path: str) -> Parts:
        parts = split(path)
        if not os.path.isabs(path):
            return parts
        for spelling in self._spellings:
            if is_within(parts, spelling):
                return parts[len(spelling) :]
        raise self._outside()

    def _outside(self) -> ToolError:
        return ToolError(f"That path, or a link on it, {_OUTSIDE}. Use a path inside {self.root}.")

    def _require_visible(self, location: Location) -> None:
        if self.hides(location.parts, location.status):
            raise ToolError(f"{shown(location.path)} {_PRIVATE} and is off limits. Work elsewhere.")

    def _require_writable(self, location: Location) -> None:
        if location.passed_git:
            raise ToolError("Files in .git are read-only. Use the git tool to change the repository.")
        if self._scopes is not None and not any(is_within(location.parts, scope) for scope in self._scopes):
            allowed = ", ".join("/".join(scope) for scope in self._scopes) or "none"
            raise ToolError(
                f"{shown(location.path)} is {_OUT_OF_SCOPE} ({allowed}). "
                "Stay within them, or report the change that is needed."
            )


def _require_nameable(path: str) -> None:
    with contextlib.suppress(UnicodeEncodeError):
        if b"\0" not in os.fsencode(path):
            return
    raise ToolError("The path holds a NUL or half a surrogate pair, which no file name can. Remove it.")

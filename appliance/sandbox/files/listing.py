"""One folder's names, and which of them the ignore rules leave out. Search and checkpoints both walk by this."""

import contextlib
import os
import stat

import attrs

from appliance.sandbox.files.atomic import DRAFT_PREFIX
from appliance.sandbox.files.boundary import Boundary, Parts, is_git_name
from appliance.sandbox.files.descriptors import FOLDER_FLAGS, read_content
from appliance.sandbox.files.patterns import Patterns, parse_ignore_file

_DEFAULTS = b"""
node_modules/
__pycache__/
.venv/
.tox/
.nox/
.mypy_cache/
.pytest_cache/
.ruff_cache/
.hg/
.svn/
.DS_Store
"""
# Environments and caches are known by what they hold, since their names vary.
_GENERATED_FOLDER_MARKS = frozenset({"pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"})
_MAX_IGNORE_FILE_BYTES = 100_000


@attrs.frozen
class Names:
    files: tuple[str, ...]  # with links
    folders: tuple[str, ...]
    has_git: bool
    has_ignore_file: bool
    is_generated: bool


def list_names(boundary: Boundary, folder: int, parts: Parts) -> Names:
    """Without .git, hidden paths, unfinished writes, pipes and devices."""
    files, folders, has_git = [], [], False
    with os.scandir(folder) as entries:
        for entry in entries:
            if is_git_name(entry.name):
                has_git = True
            elif entry.name.startswith(DRAFT_PREFIX) or boundary.hides((*parts, entry.name)):
                continue
            elif entry.is_dir(follow_symlinks=False):
                folders.append(entry.name)
            elif entry.is_symlink() or entry.is_file(follow_symlinks=False):
                files.append(entry.name)
    is_generated = bool(parts) and not _GENERATED_FOLDER_MARKS.isdisjoint(files + folders)
    return Names(tuple(sorted(files)), tuple(sorted(folders)), has_git, ".gitignore" in files, is_generated)


@attrs.frozen
class IgnoreRules:
    """The ignore files in force, nearest first, each with the depth of its folder."""

    _files: tuple[tuple[int, Patterns], ...] = attrs.field(factory=lambda: ((0, parse_ignore_file(_DEFAULTS)),))

    def inside(self, folder: int, depth: int, names: Names) -> "IgnoreRules":
        rules = self
        if names.has_git:
            # As in git, a repository does not inherit from the one around it.
            rules = IgnoreRules()._adding(depth, _read_rules(folder, ".git", "info", "exclude"))
        if names.has_ignore_file:
            rules = rules._adding(depth, _read_rules(folder, ".gitignore"))
        return rules

    def ignores(self, parts: Parts, is_folder: bool) -> bool:
        for depth, patterns in self._files:
            if (verdict := patterns.verdict(parts[depth:], is_folder)) is not None:
                return verdict
        return False

    def _adding(self, depth: int, data: bytes) -> "IgnoreRules":
        return IgnoreRules(((depth, parse_ignore_file(data)), *self._files)) if data else self


def _read_rules(folder: int, *parts: str) -> bytes:
    with contextlib.suppress(OSError), contextlib.ExitStack() as opened:
        for name in parts[:-1]:
            folder = os.open(name, FOLDER_FLAGS, dir_fd=folder)
            opened.callback(os.close, folder)
        return read_content(folder, parts[-1], stat.S_IFREG, _MAX_IGNORE_FILE_BYTES).data
    return b""

"""Which parts of the user's git repository may be written.

Git runs the programs that its config and hooks name, outside any sandbox, the next time the user
calls it. A mount point cannot be renamed or removed, so each of them becomes one.
"""

import fcntl
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import attrs

from appliance.domain.errors import InvalidRequest
from appliance.sandbox.paths import is_plain, small_text, within

# Only what exists can be mounted on. Git reads these as it would their absence.
_PLACEHOLDERS = {"commondir": "././\n", "config.worktree": "# Held by the lingxi-appliance sandbox.\n"}
# Submodules and other worktrees, which have configuration of their own.
_OTHER_CHECKOUTS = ("modules", "worktrees")


@attrs.frozen
class Repository:
    # The workspace's .git, whether a folder or a file.
    entry: str
    # The folders that hold its data: two for a linked worktree, the shared one first.
    folders: tuple[str, ...]

    def read_only_parts(self) -> Iterator[str]:
        """What stays read-only while the folders are writable, given `placeholders` in each."""
        for folder in self.folders:
            yield from (f"{folder}/{name}" for name in _PLACEHOLDERS)
            yield from filter(os.path.lexists, (f"{folder}/{name}" for name in (*_OTHER_CHECKOUTS, "gitdir")))
        for shared in self.folders[:1]:
            yield from (f"{shared}/config", f"{shared}/hooks")


def find_repository(workspace: str) -> Repository | None:
    entry = f"{workspace}/.git"
    if not os.path.lexists(entry):
        return None
    if os.path.isdir(entry):
        return Repository(entry, (entry,))
    folder = _resolve(workspace, small_text(entry).removeprefix("gitdir:"))
    if not os.path.isfile(f"{folder}/HEAD") or folder == workspace:
        return Repository(entry, ())
    # Sandboxed code may have written the .git file, so a folder elsewhere counts only if it points back.
    parent = os.path.dirname(folder)
    if os.path.basename(parent) == "worktrees" and _resolve(folder, small_text(f"{folder}/gitdir")) == entry:
        return Repository(entry, (os.path.dirname(parent), folder))
    worktree = re.search(r"^\s*worktree\s*=(.*)$", small_text(f"{folder}/config"), re.MULTILINE)
    belongs = within(folder, workspace) or (worktree and _resolve(folder, worktree[1]) == workspace)
    return Repository(entry, (folder,) if belongs else ())


@contextmanager
def placeholders(repository: Repository) -> Iterator[None]:
    """Make every read-only part exist, so that the sandbox cannot create it."""
    shared = repository.folders[0]
    if not all(map(is_plain, repository.folders)):
        raise InvalidRequest(f"{shared} is a symbolic link, which the sandbox cannot protect.")
    wanted = {f"{folder}/{name}": text for folder in repository.folders for name, text in _PLACEHOLDERS.items()}
    lock = os.open(shared, os.O_RDONLY | os.O_DIRECTORY)
    try:
        # Removing a file also unmounts it in other sandboxes, so only the last one to leave does.
        fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        with suppress(FileExistsError):
            os.mkdir(f"{shared}/hooks")
        for path, text in {f"{shared}/config": "", **wanted}.items():
            with suppress(FileExistsError), open(path, "x") as file:
                file.write(text)
        yield
    finally:
        with suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            for path, text in wanted.items():
                if small_text(path) == text:
                    os.unlink(path)
        os.close(lock)


def _resolve(base: str, pointer: str) -> str:
    return os.path.realpath(os.path.join(base, pointer.strip()))

"""Questions about paths. They are strings here: pathlib would cost more than a warm cell does."""

import os
import stat
from collections.abc import Iterable

_MAX_LINKS = 16


def within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def within_any(path: str, folders: Iterable[str]) -> bool:
    return any(within(path, folder) for folder in folders)


def is_plain(path: str) -> bool:
    """It exists, and no symlink leads to it."""
    return os.path.exists(path) and os.path.realpath(path) == path


def link_chain(path: str) -> list[str]:
    """The path, and each one that its symlinks lead through."""
    chain = [path]
    while len(chain) < _MAX_LINKS:
        try:
            target = os.readlink(chain[-1])
        except OSError:
            break
        chain.append(os.path.normpath(os.path.join(os.path.dirname(chain[-1]), target)))
    return chain


def small_text(path: str) -> str:
    """The start of a regular file, or nothing. Sandboxed code may have left a pipe in its place."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    except (OSError, ValueError):
        return ""
    try:
        regular = stat.S_ISREG(os.fstat(descriptor).st_mode)
        return os.fsdecode(os.read(descriptor, 65536)).replace("\0", "") if regular else ""
    except OSError:
        return ""
    finally:
        os.close(descriptor)

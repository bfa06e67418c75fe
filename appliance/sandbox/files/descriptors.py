"""Opening one name in a folder that is already open. No call here follows a link or blocks."""

import errno
import io
import operator
import os
import stat
from collections.abc import Callable
from typing import NamedTuple

FOLDER_FLAGS = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_FILE_FLAGS = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY

# Each level of a walk holds a descriptor.
MAX_DEPTH = 100

# What changes when a file does: mode, size, ctime, mtime, inode. A bare tuple, since a checkpoint makes one per file.
Signature = tuple[int, int, int, int, int]
signature: Callable[[os.stat_result], Signature] = operator.attrgetter(
    "st_mode", "st_size", "st_ctime_ns", "st_mtime_ns", "st_ino"
)


class Content(NamedTuple):
    """A file's bytes, or a link's target."""

    mode: int
    data: bytes


def status_of(folder: int, name: str) -> os.stat_result | None:
    try:
        return os.lstat(name, dir_fd=folder)
    except FileNotFoundError:
        return None


def require_regular(status: os.stat_result) -> None:
    if stat.S_ISDIR(status.st_mode):
        raise OSError(errno.EISDIR, "it is a folder; name a file in it")
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.EINVAL, "it is a pipe, socket or device; name a regular file")


def open_file(folder: int, name: str) -> io.BufferedReader:
    descriptor = os.open(name, _FILE_FLAGS, dir_fd=folder)
    try:
        require_regular(os.fstat(descriptor))
    except OSError:
        os.close(descriptor)
        raise
    return io.BufferedReader(io.FileIO(descriptor))


def read_content(folder: int, name: str, status_mode: int, limit: int) -> Content:
    if stat.S_ISLNK(status_mode):
        return Content(stat.S_IFLNK, os.fsencode(os.readlink(name, dir_fd=folder)))
    with open_file(folder, name) as file:
        status = os.fstat(file.fileno())
        if status.st_size > limit:
            raise OSError(errno.EFBIG, f"it is larger than {limit:,} bytes; use the shell for it")
        return Content(stat.S_IFREG | status.st_mode & 0o777, file.read(status.st_size))

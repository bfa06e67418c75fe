"""Replacing a file so that a reader, or a crash, finds either all of the old one or all of the new."""

import contextlib
import errno
import os
import secrets
import stat
from collections.abc import Iterable, Iterator

from appliance.sandbox.files.boundary import Location
from appliance.sandbox.files.descriptors import signature, status_of

DRAFT_PREFIX = ".lingxi-draft-"


def require_unchanged(location: Location) -> None:
    now, then = status_of(location.folder, location.name), location.status
    if (now and signature(now)) != (then and signature(then)):
        raise OSError(errno.EBUSY, "someone else changed it just now; read it again")


def replace_file(location: Location, chunks: Iterable[bytes], *, if_unchanged: bool, mode: int | None = None) -> None:
    """Without `mode`, an existing file keeps its own and a new one follows the umask."""
    old = location.status
    if mode is None and old:
        mode = stat.S_IMODE(old.st_mode)
    with _draft(location, if_unchanged) as draft:
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        with open(os.open(draft, flags, 0o666 if mode is None else 0o600, dir_fd=location.folder), "wb") as file:
            file.writelines(chunks)
            file.flush()
            if mode is not None:
                keeps_owner = old is None or _give_to_owner(file.fileno(), old)
                # Set-id bits must not pass to another owner. Some file systems have no modes at all.
                with contextlib.suppress(PermissionError):
                    os.fchmod(file.fileno(), mode if keeps_owner else mode & 0o777)
            os.fsync(file.fileno())


def replace_link(location: Location, target: bytes) -> None:
    with _draft(location, if_unchanged=True) as draft:
        os.symlink(target, draft, dir_fd=location.folder)


def _give_to_owner(descriptor: int, old: os.stat_result) -> bool:
    try:
        os.fchown(descriptor, old.st_uid, old.st_gid)
    except OSError:
        return False
    return True


@contextlib.contextmanager
def _draft(location: Location, if_unchanged: bool) -> Iterator[str]:
    location.make_parents()
    draft = DRAFT_PREFIX + secrets.token_hex(8)
    try:
        yield draft
        if if_unchanged:
            require_unchanged(location)
        os.replace(draft, location.name, src_dir_fd=location.folder, dst_dir_fd=location.folder)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(draft, dir_fd=location.folder)
        raise
    os.fsync(location.folder)

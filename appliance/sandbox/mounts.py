"""The file system that a sandbox sees: nothing, plus what is mounted here."""

import enum
import functools
import glob
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress

import attrs

from appliance.domain.errors import InvalidRequest
from appliance.sandbox.paths import is_plain, within, within_any
from appliance.sandbox.repository import Repository
from appliance.sandbox.settings import Access, SandboxSettings, host_path
from appliance.sandbox.toolchains import SYSTEM_FOLDERS

# Never all of /etc: it holds credentials, and root owns them.
_ETC = (
    *("alternatives", "ld.so.cache", "passwd", "group", "hosts", "localtime", "os-release", "mime.types"),
    *("services", "protocols", "fonts", "java*", "maven/m2.conf", "maven/logging", "R", "texmf", "php"),
    *("ssl/certs", "ssl/cert.pem", "pki/ca-trust", "pki/tls/certs", "ca-certificates/extracted"),
    *("crypto-policies", "matplotlibrc"),
)
_NETWORK_ETC = ("resolv.conf", "nsswitch.conf")


class Kind(enum.Enum):
    READ = enum.auto()
    WRITE = enum.auto()
    # Empty and writable, in memory, gone with the sandbox.
    SCRATCH = enum.auto()
    HIDDEN = enum.auto()
    LINK = enum.auto()


@attrs.frozen
class Mount:
    kind: Kind
    path: str
    source: str = ""
    # Sandboxed code can change what this path means, so it is opened and checked before it is mounted.
    contested: bool = False


class MountTable:
    """A later mount replaces an earlier one at the same path. A deeper one covers part of a shallower one."""

    def __init__(self, workspace: str, access: Access) -> None:
        self._workspace = workspace
        self._access = access
        self._hidden = [os.path.realpath(path) for path in access.hidden]
        self._mounts = {mount.path: mount for mount in _system_mounts()}
        if workspace == "/" or workspace in self._hidden:
            raise InvalidRequest(f"{workspace} cannot be a workspace: choose a folder of the project's own.")
        if access.network:
            self._mounts.update((mount.path, mount) for mount in _etc_mounts(_NETWORK_ETC))

    def add_toolchains(self, paths: Iterable[str]) -> None:
        for path in paths:
            if self._around(path) is None and not within_any(os.path.realpath(path), self._hidden):
                self._add_optional(Kind.READ, path)

    def add_configured(self, settings: SandboxSettings) -> None:
        for setting in settings.read_only:
            self._add_optional(Kind.READ, str(host_path(setting)))
        for setting in filter(None, (*settings.writable, settings.package_cache)):
            path = str(host_path(setting))
            # Within the workspace, the call alone says what is writable.
            if not within(path, self._workspace):
                self._add_optional(Kind.WRITE if self._access.writable else Kind.READ, path)

    def add_workspace(self, environment: str | None) -> None:
        scopes = self._access.write_scopes
        self._add_exact(Kind.READ, self._workspace)
        if not self._access.writable:
            return
        # Installing needs the network, and so someone's consent.
        if environment and not self._access.network:
            self._add_exact(Kind.READ, environment)
        protected = [m.path for m in self._mounts.values() if m.kind is Kind.READ and m.contested]
        protected = [path for path in protected if path not in (self._workspace, environment)]
        for scope in ["."] if scopes is None else scopes:
            path = self._scope_path(scope, off_limits=[*protected, f"{self._workspace}/.git"])
            if path:
                self._add_exact(Kind.WRITE, path)

    def add_repository(self, repository: Repository, *, writable: bool) -> None:
        if self._access.writable or not os.path.islink(repository.entry):
            self._add_exact(Kind.READ, repository.entry)
            for folder in repository.folders:
                self._add_exact(Kind.WRITE if writable else Kind.READ, folder)
        for part in repository.read_only_parts() if writable else ():
            self._add_exact(Kind.READ, part)

    def hides(self, path: str) -> bool:
        """A hidden folder around the workspace hides everything in it but the workspace."""
        ours = within(path, self._workspace)
        return any(within(path, hidden) and not (ours and within(self._workspace, hidden)) for hidden in self._hidden)

    def finish(self, home: str) -> tuple[Mount, ...]:
        for path in ("/tmp", "/dev/shm", home):
            around = self._mounts.get(path) or self._around(path)
            if around is None or around.kind is Kind.SCRATCH:
                self._mounts[path] = Mount(Kind.SCRATCH, path)
        self._hide()
        self._pin()
        return tuple(self._mounts[path] for path in sorted(self._mounts))

    def _add_exact(self, kind: Kind, path: str) -> None:
        self._mounts[path] = Mount(kind, path, path, contested=True)

    def _add_optional(self, kind: Kind, path: str) -> None:
        if within(path, self._workspace):
            if is_plain(path):
                self._add_exact(kind, path)
        elif os.path.exists(path):
            source = os.path.realpath(path)
            self._mounts[path] = Mount(kind, path, source)

    def _scope_path(self, scope: str, off_limits: list[str]) -> str | None:
        path = os.path.normpath(os.path.join(self._workspace, scope))
        if "\0" in scope or not within(path, self._workspace) or os.path.realpath(path) != path:
            raise InvalidRequest(f"The write scope {scope!r} must lie in the workspace, with no symbolic link.")
        if within_any(path, off_limits) or self.hides(path):
            return None
        if scope.endswith("/"):
            _make_folders(self._workspace, os.path.relpath(path, self._workspace))
        return path if os.path.exists(path) else None

    def _hide(self) -> None:
        for mount in [mount for mount in self._mounts.values() if mount.kind in (Kind.READ, Kind.WRITE)]:
            for hidden in self._hidden:
                if not within(hidden, mount.source):
                    continue
                # A folder that appeared later would be in plain view of a job that is still running.
                if not os.path.splitext(hidden)[1]:
                    with suppress(OSError):
                        os.makedirs(hidden, mode=0o700)
                if os.path.exists(hidden):
                    path = os.path.normpath(f"{mount.path}/{os.path.relpath(hidden, mount.source)}")
                    self._mounts[path] = Mount(Kind.HIDDEN, path, hidden)

    def _pin(self) -> None:
        """Renaming a folder above a protected path would carry it away. Mount points cannot be renamed."""
        for mount in [mount for mount in self._mounts.values() if mount.kind in (Kind.READ, Kind.HIDDEN)]:
            around = self._around(mount.path)
            if around and around.kind is Kind.WRITE:
                folder = os.path.dirname(mount.path)
                while folder != around.path:
                    source = around.source + folder.removeprefix(around.path)
                    self._mounts[folder] = Mount(Kind.WRITE, folder, source, contested=True)
                    folder = os.path.dirname(folder)

    def _around(self, path: str) -> Mount | None:
        while path := path.rpartition("/")[0]:
            if path in self._mounts:
                return self._mounts[path]
        return None


@functools.cache
def _system_mounts() -> tuple[Mount, ...]:
    folders = (
        Mount(Kind.LINK, path, os.readlink(path)) if os.path.islink(path) else Mount(Kind.READ, path, path)
        for path in filter(os.path.exists, SYSTEM_FOLDERS)
    )
    return (*folders, *_etc_mounts(_ETC))


def _etc_mounts(patterns: tuple[str, ...]) -> Iterator[Mount]:
    for pattern in patterns:
        for path in filter(os.path.exists, glob.glob(f"/etc/{pattern}")):
            source = os.path.realpath(path)
            yield Mount(Kind.LINK if within(source, "/usr") else Kind.READ, path, source)


def _make_folders(base: str, relative: str) -> None:
    """Like makedirs, but a symlink swapped in on the way is an error."""
    folder = os.open(base, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for name in relative.split("/"):
            with suppress(FileExistsError):
                os.mkdir(name, dir_fd=folder)
            parent, folder = folder, os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
            os.close(parent)
    except OSError as error:
        raise InvalidRequest(f"The write scope {relative!r} cannot be a folder: {error.strerror}.") from None
    finally:
        os.close(folder)

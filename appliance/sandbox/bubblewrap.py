"""A plan as bubblewrap's command line."""

import os
import shutil
import sys
from contextlib import ExitStack

from appliance.domain.errors import InvalidRequest
from appliance.sandbox.errors import SandboxUnavailable
from appliance.sandbox.mounts import Kind, Mount
from appliance.sandbox.plan import Plan
from appliance.sandbox.settings import MEGABYTE, SandboxSettings, host_path
from appliance.sandbox.syscalls import syscall_filter

_ISOLATION = (
    *("--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL"),
    *("--new-session", "--die-with-parent", "--clearenv", "--hostname", "sandbox"),
    # With bubblewrap's own init, it would exit while descendants were still dying, and orphan that init.
    "--as-pid-1",
)
_PLAIN_SEARCH_PATH = "/usr/local/bin:/usr/bin:/bin:/run/current-system/sw/bin"


def find_bubblewrap(settings: SandboxSettings) -> str | None:
    """The system's own comes first, since PATH may lead through a workspace."""
    name = str(host_path(settings.bubblewrap))
    return shutil.which(name, path=_PLAIN_SEARCH_PATH) or shutil.which(name)


class Invocation:
    """The arguments up to the command, and the descriptors that they name, which `resources` closes."""

    def __init__(self, plan: Plan, status_descriptor: int, resources: ExitStack) -> None:
        program = find_bubblewrap(plan.settings) if sys.platform == "linux" else None
        if program is None:
            raise SandboxUnavailable("bubblewrap is not installed. `lingxi-appliance doctor` has the remedy.")
        self._resources = resources
        self.descriptors = [status_descriptor]
        options = [*_ISOLATION, *(["--share-net"] if plan.network else [])]
        options += ["--seccomp", self._holding(syscall_filter(unix_sockets=plan.settings.unix_sockets))]
        # /dev first, for /dev/shm to go on it.
        options += ["--dev", "/dev", "--proc", "/proc"]
        for mount in plan.mounts:
            options += self._options_for(mount, plan.settings)
        hidden = [mount.path for mount in plan.mounts if mount.kind is Kind.HIDDEN]
        for path in ("/", "/dev", *hidden):
            options += ["--remount-ro", path]
        for name, value in plan.variables.items():
            options += ["--setenv", name, value]
        options += ["--chdir", plan.workspace]
        # Through a descriptor, so that `ps` does not show the variables.
        packed = self._holding(os.fsencode("\0".join(options)) + b"\0")
        self.arguments = [program, "--json-status-fd", str(status_descriptor), "--args", packed, "--"]

    def _options_for(self, mount: Mount, settings: SandboxSettings) -> list[str]:
        match mount.kind:
            case Kind.LINK:
                return ["--symlink", mount.source, mount.path]
            case Kind.SCRATCH:
                return ["--size", str(settings.scratch_mb * MEGABYTE), "--tmpfs", mount.path]
            case Kind.HIDDEN:
                cover = ["--tmpfs"] if os.path.isdir(mount.source) else ["--ro-bind", os.devnull]
                return [*cover, mount.path]
        bind = "--bind" if mount.kind is Kind.WRITE else "--ro-bind"
        if mount.contested:
            return [f"{bind}-fd", self._opened(mount.source), mount.path]
        return [f"{bind}-try", mount.source, mount.path]

    def _opened(self, path: str) -> str:
        descriptor = self._passed(os.open(path, os.O_PATH | os.O_NOFOLLOW))
        if os.readlink(f"/proc/self/fd/{descriptor}") != path or os.path.islink(path):
            raise InvalidRequest(
                f"{path} is a symbolic link, which the sandbox cannot protect. Put the file itself there."
            )
        return str(descriptor)

    def _holding(self, content: bytes) -> str:
        descriptor = self._passed(os.memfd_create("bubblewrap"))
        os.pwrite(descriptor, content, 0)
        return str(descriptor)

    def _passed(self, descriptor: int) -> int:
        self._resources.callback(os.close, descriptor)
        self.descriptors.append(descriptor)
        return descriptor

"""From what a call may reach to everything that its process is started with."""

import os
from contextlib import suppress

import attrs

from appliance.domain.errors import InvalidRequest
from appliance.sandbox import toolchains
from appliance.sandbox.environment import search_path, variables_for
from appliance.sandbox.mounts import Mount, MountTable
from appliance.sandbox.paths import within
from appliance.sandbox.repository import Repository, find_repository
from appliance.sandbox.settings import Access, SandboxSettings, host_path


@attrs.frozen
class Plan:
    settings: SandboxSettings
    workspace: str
    variables: dict[str, str] = attrs.field(repr=False)
    sandboxed: bool
    network: bool = True
    mounts: tuple[Mount, ...] = ()
    writable_repository: Repository | None = None

    def mounted_files(self) -> list[int | None]:
        """A mount keeps showing the old file after the host has put another at its path."""
        return [_inode(mount.source) for mount in self.mounts if mount.contested]


def plan_for(access: Access, defaults: SandboxSettings, *, kernel: bool = False) -> Plan:
    settings = access.settings or defaults
    workspace = os.path.realpath(access.workspace)
    if not os.path.isdir(workspace):
        raise InvalidRequest(f"The workspace {access.workspace} is not a folder.")
    home = os.path.normpath(os.path.expanduser("~"))
    home = home if home.startswith("/") and home != "/" else "/tmp"
    environment = toolchains.virtual_environment(workspace)
    variables = variables_for(
        settings, home=home, environment=environment, writable=access.writable, limited=access.sandboxed
    )
    packages = [str(host_path(folder)) for folder in settings.python_packages] if kernel else []
    if packages:
        variables["PYTHONPATH"] = ":".join(filter(None, (*packages, variables.get("PYTHONPATH"))))
    if not access.sandboxed:
        return Plan(settings, workspace, variables, sandboxed=False)

    if settings.package_cache:
        with suppress(OSError):
            os.makedirs(host_path(settings.package_cache), mode=0o700)
    table = MountTable(workspace, access)
    folders = search_path(settings)
    if kernel and (python := host_path(settings.python)).is_absolute():
        folders += (str(python.parent),)
    # Links in the workspace are the sandbox's own work, and must not bring anything in.
    table.add_toolchains(toolchains.on_search_path(tuple(f for f in folders if not within(f, workspace)), home))
    table.add_toolchains(toolchains.base_pythons(environment, home) if environment else ())
    table.add_configured(attrs.evolve(settings, read_only=(*settings.read_only, *packages)) if packages else settings)
    table.add_workspace(environment)

    repository = find_repository(workspace)
    if repository and any(map(table.hides, repository.folders)):
        repository = Repository(repository.entry, ())
    git_writable = bool(repository and repository.folders and access.git_writable and access.writable)
    if repository:
        table.add_repository(repository, writable=git_writable)
    mounts = table.finish(home)
    return Plan(settings, workspace, variables, True, access.network, mounts, repository if git_writable else None)


def _inode(path: str) -> int | None:
    try:
        return os.lstat(path).st_ino
    except OSError:
        return None

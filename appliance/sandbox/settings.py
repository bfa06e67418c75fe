"""What the operator configures, and what one call may reach."""

import os
from pathlib import Path

import attrs

from appliance.domain.errors import ConfigurationError

MEGABYTE = 1 << 20


@attrs.frozen
class SandboxSettings:
    # Limits on one command, job or kernel, with its descendants.
    memory_mb: int = 4096
    processes: int = 1024
    file_size_mb: int = 2048
    scratch_mb: int = 1024
    output_bytes: int = MEGABYTE
    streamed_bytes: int = MEGABYTE
    # Host paths: absolute, or starting with ~.
    read_only: tuple[str, ...] = ()
    writable: tuple[str, ...] = ()
    package_cache: str | None = None
    variables: dict[str, str] = attrs.field(factory=dict, repr=False)
    unix_sockets: bool = False
    # The kernel's interpreter, as a path or a name on PATH, and folders of further packages.
    python: str = "python3"
    python_packages: tuple[str, ...] = ()
    # Bounds on the whole sandbox, which a call's own settings do not change.
    jobs: int = 64
    jobs_per_owner: int = 8
    kernels: int = 16
    kernel_idle_seconds: float = 900.0
    interrupt_seconds: float = 2.0
    bubblewrap: str = "bwrap"

    def __attrs_post_init__(self) -> None:
        for field in attrs.fields(SandboxSettings):
            if field.type in (int, float) and not 0 < getattr(self, field.name) < 1 << 40:
                raise ConfigurationError(f"The sandbox setting {field.name} must be a positive number.")
        for path in (*self.read_only, *self.writable, *self.python_packages, self.package_cache or "~"):
            if "\0" in path or not host_path(path).is_absolute():
                raise ConfigurationError(f"The sandbox path {path!r} must be absolute or start with ~.")
        for name, value in self.variables.items():
            if not name or "=" in name or "\0" in name + value:
                raise ConfigurationError(f"The sandbox variable {name!r} is not a valid environment variable.")


@attrs.frozen
class Access:
    workspace: Path
    writable: bool = attrs.field(default=True, kw_only=True)
    # Workspace-relative paths that alone are writable. One that ends in / is created if missing.
    write_scopes: tuple[str, ...] | None = attrs.field(default=None, kw_only=True)
    # The repository becomes writable, except for what names programs: its config and hooks.
    git_writable: bool = attrs.field(default=False, kw_only=True)
    network: bool = attrs.field(default=False, kw_only=True)
    hidden: tuple[Path, ...] = attrs.field(default=(), kw_only=True)
    # False enforces none of the above, and no limit but time and output.
    sandboxed: bool = attrs.field(default=True, kw_only=True)
    # This workspace's own settings, in place of the sandbox's.
    settings: SandboxSettings | None = attrs.field(default=None, kw_only=True)


def host_path(setting: str) -> Path:
    return Path(os.path.normpath(os.path.expanduser(setting)))

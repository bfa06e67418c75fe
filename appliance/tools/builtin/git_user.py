"""What the git tool takes from the user's own git configuration, which is not in the sandbox."""

import contextlib
import os
import subprocess
from pathlib import Path

import attrs

from appliance.sandbox import SandboxSettings

_UNATTENDED = {"GIT_EDITOR": "true", "GIT_PAGER": "cat", "GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0"}
_NOBODY = {"name": "lingxi-appliance", "email": "agent@localhost"}


def settings_for_git(settings: SandboxSettings, host_folder: Path | None) -> SandboxSettings:
    """Blocks. A session in a home may be a tenant's, and gets nothing of the user's."""
    variables, mounts = dict(_UNATTENDED), settings.read_only
    for key, default in _NOBODY.items():
        value = (host_folder and _configured(host_folder, f"user.{key}")) or default
        variables |= {f"GIT_{who}_{key.upper()}": value for who in ("AUTHOR", "COMMITTER")}
    # Without it, `add -A` would commit the .env that the user ignores everywhere.
    if host_folder and (ignored := _global_ignore_file(host_folder)).is_file():
        mounts += (str(ignored),)
        variables |= {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "core.excludesFile"}
        variables["GIT_CONFIG_VALUE_0"] = str(ignored)
    return attrs.evolve(settings, read_only=mounts, variables=variables | settings.variables)


def _global_ignore_file(folder: Path) -> Path:
    # Never one that the repository names: sandboxed code may have made the repository.
    named = _configured(folder, "--global", "--includes", "--path", "core.excludesFile")
    return folder / (named or Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "git/ignore").expanduser())


def _configured(folder: Path, *words: str) -> str:
    """Reading configuration runs no program."""
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        command = ["git", "-C", str(folder), "config", *words]
        return subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=5).stdout.strip()
    return ""

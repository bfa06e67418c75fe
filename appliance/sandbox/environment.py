"""The variables that a command sees. None of the host's come through unless they are named here."""

import os
import sys

from appliance.sandbox.settings import MEGABYTE, SandboxSettings, host_path

_INHERITED = ("TZ", "PYENV_VERSION", "RUSTUP_HOME", "RUSTUP_TOOLCHAIN", "JAVA_HOME", "GOROOT", "VOLTA_HOME")
_UNATTENDED = {
    # A .pyc is trusted by size and whole seconds, and an agent edits faster than that.
    "PYTHONDONTWRITEBYTECODE": "1",
    "LANG": "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8",
    "TERM": "dumb",
    "NO_COLOR": "1",
    "PAGER": "cat",
    "GIT_TERMINAL_PROMPT": "0",
    "PYTHONUNBUFFERED": "1",
    "MPLBACKEND": "Agg",
}
# pip, uv, Go's build cache, matplotlib and others follow XDG_CACHE_HOME.
_CACHES = {"XDG_CACHE_HOME": "", "npm_config_cache": "npm", "CARGO_HOME": "cargo", "GOMODCACHE": "go-modules"}


def search_path(settings: SandboxSettings) -> tuple[str, ...]:
    folders = (*settings.variables.get("PATH", os.environ.get("PATH", "")).split(":"), "/usr/bin", "/bin")
    return tuple(dict.fromkeys(os.path.normpath(folder) for folder in folders if folder.startswith("/")))


def variables_for(
    settings: SandboxSettings, *, home: str, environment: str | None, writable: bool, limited: bool
) -> dict[str, str]:
    variables = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    variables |= {**_UNATTENDED, "HOME": home}
    folders = search_path(settings)
    if environment:
        variables["VIRTUAL_ENV"] = environment
        folders = (f"{environment}/bin", *folders)
    if settings.package_cache and writable:
        cache = host_path(settings.package_cache)
        variables |= {name: str(cache / folder) for name, folder in _CACHES.items()}
    # The JVM sizes its heap at a quarter of the machine, and would crash on the limit before it collected.
    if limited and os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") > 2 * settings.memory_mb * MEGABYTE:
        variables["JAVA_TOOL_OPTIONS"] = f"-XX:MaxRAM={2 * settings.memory_mb}m"
    return {**variables, **settings.variables, "PATH": ":".join(folders)}

"""The user's compilers and interpreters, found from PATH and the workspace without exposing the rest of HOME.

A folder is taken whole only when it is recognisably an installation. That also holds for what a
workspace's virtual environment points to, since sandboxed code can aim it anywhere.
"""

import functools
import glob
import os
from collections.abc import Iterator

from appliance.sandbox.paths import is_plain, link_chain, within, within_any

SYSTEM_FOLDERS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store")

_PYTHON_MARKS = ("lib/python[23]*/os.py", "lib/pypy*/os.py")
_INSTALLATION_MARKS = (
    *_PYTHON_MARKS,
    "pyvenv.cfg",
    "conda-meta",
    "lib/node_modules",
    "lib/jvm.cfg",  # a JDK
    "pkg/tool",  # Go
    "lib/rustlib",
    "lib/ruby",
    "lib/gcc",
    "Cellar",  # Homebrew
    "tools/image",  # Volta
    "boot/plexus-classworlds*",  # Maven
    "lib/gradle-launcher*",
)
# pyenv, rbenv, nodenv, asdf and mise keep these next to their shims.
_MANAGER_MARKS = ("versions", "installs")


@functools.lru_cache(maxsize=64)
def on_search_path(folders: tuple[str, ...], home: str) -> tuple[str, ...]:
    """What must be visible for the programs in these folders to work."""
    found: set[str] = set()
    for folder in filter(os.path.isdir, folders):
        if not within_any(folder, SYSTEM_FOLDERS):
            found.add(_installation_of(folder, home) or folder)
        elif not within(folder, "/usr/local"):
            continue
        for name in _names_in(folder):
            found.update(_behind_links(f"{folder}/{name}", home))
        if os.path.exists(f"{folder}/rustup"):
            rustup = os.environ.get("RUSTUP_HOME") or f"{home}/.rustup"
            found.update((f"{rustup}/toolchains", f"{rustup}/settings.toml"))
    return _outermost({path for path in found if not _holds_personal_files(path, home)})


def virtual_environment(workspace: str) -> str | None:
    for name in (".venv", "venv", "env"):
        if os.path.isfile(f"{workspace}/{name}/pyvenv.cfg") and is_plain(f"{workspace}/{name}"):
            return f"{workspace}/{name}"
    return None


def base_pythons(environment: str, home: str) -> tuple[str, ...]:
    """The Python installations that a virtual environment's interpreter leads to."""
    prefixes = (os.path.dirname(os.path.dirname(hop)) for hop in link_chain(f"{environment}/bin/python")[1:])
    return _outermost({prefix for prefix in prefixes if _is_marked(prefix, _PYTHON_MARKS, home)})


def _behind_links(program: str, home: str) -> Iterator[str]:
    for hop in link_chain(program)[1:]:
        if not within_any(hop, (*SYSTEM_FOLDERS, "/etc")) and os.path.isfile(hop) and os.access(hop, os.X_OK):
            packages, separator, _ = hop.partition("/node_modules/")
            yield f"{packages}/node_modules" if separator else _installation_of(os.path.dirname(hop), home) or hop


def _installation_of(folder: str, home: str) -> str | None:
    prefix, name = os.path.split(folder)
    marks = {"bin": _INSTALLATION_MARKS, "condabin": _INSTALLATION_MARKS, "shims": _MANAGER_MARKS}.get(name, ())
    return prefix if _is_marked(prefix, marks, home) else None


def _is_marked(prefix: str, marks: tuple[str, ...], home: str) -> bool:
    return any(glob.glob(mark, root_dir=prefix) for mark in marks) and not _holds_personal_files(prefix, home)


def _holds_personal_files(path: str, home: str) -> bool:
    real, real_home = os.path.realpath(path), os.path.realpath(home)
    return any(within(f"{real_home}/{personal}", real) for personal in (".local/share", ".config", ".ssh"))


def _names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _outermost(paths: set[str]) -> tuple[str, ...]:
    kept: list[str] = []
    for path in sorted(paths):
        if os.path.exists(path) and not within_any(path, (*SYSTEM_FOLDERS, *kept)):
            kept.append(path)
    return tuple(kept)

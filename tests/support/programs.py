"""The system programs that tests need. Run as a module, it installs the missing ones where it can."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

# To need another program, add it here and call the `require_program` fixture with its name.
DEBIAN_PACKAGES = {
    "bwrap": "bubblewrap",
    "chromium": "chromium",
    "initdb": "postgresql",
    "nginx": "nginx",
    "openssl": "openssl",
    "pgbouncer": "pgbouncer",
    "tmux": "tmux",
}


class MissingProgramError(Exception):
    def __init__(self, name: str) -> None:
        super().__init__(f"{name} is not installed (Debian package: {DEBIAN_PACKAGES[name]})")


def find_program(name: str) -> Path:
    found = _search(name)
    if found is None:
        raise MissingProgramError(name)
    return Path(found).resolve()


def _search(name: str) -> str | None:
    # Debian keeps servers off an ordinary user's PATH.
    newest_postgres_first = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    folders = [*os.get_exec_path(), *map(str, newest_postgres_first), "/usr/sbin"]
    return shutil.which(name, path=os.pathsep.join(folders))


def _install(packages: list[str]) -> bool:
    as_root = [] if os.geteuid() == 0 else ["sudo", "--non-interactive"]
    apt_get = [*as_root, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
    if not shutil.which("apt-get") or not shutil.which(apt_get[0]):
        return False
    # One unreachable source fails the update, yet the packages may still be had from another.
    subprocess.run([*apt_get, "update"], check=False)
    install = [*apt_get, "install", "--yes", "--no-install-recommends", *packages]
    return subprocess.run(install, check=False).returncode == 0


def install_missing_packages() -> None:
    missing = sorted({package for name, package in DEBIAN_PACKAGES.items() if _search(name) is None})
    if missing and not _install(missing):
        print(f"Could not install {', '.join(missing)}: what needs them will not run.", file=sys.stderr)


if __name__ == "__main__":
    install_missing_packages()

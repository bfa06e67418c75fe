"""What to do about a sandbox that does not work, on each kind of system."""

import enum
import os
import re
import sys

import attrs

from appliance.sandbox.paths import small_text


class Fault(enum.StrEnum):
    UNSUPPORTED_SYSTEM = "unsupported_system"
    NOT_INSTALLED = "not_installed"
    TOO_OLD = "too_old"
    NAMESPACES_REFUSED = "namespaces_refused"
    NOT_ISOLATED = "not_isolated"
    OTHER = "other"


@attrs.frozen
class System:
    platform: str = "linux"
    # ID and ID_LIKE of /etc/os-release.
    distributions: tuple[str, ...] = ()
    in_container: bool = False
    apparmor_restricts: bool = False


_INSTALLERS = {
    "debian": "apt install",
    "fedora": "dnf install",
    "arch": "pacman -S",
    "suse": "zypper install",
    "alpine": "apk add bash",
}
_REMEDIES = {
    Fault.UNSUPPORTED_SYSTEM: (
        "Run the appliance in a Linux virtual machine (on macOS: Lima, OrbStack or Docker Desktop), "
        "or approve each command to run unsandboxed."
    ),
    Fault.TOO_OLD: (
        "Upgrade bubblewrap to 0.10 or later, or to the updated package of Debian 12 or Ubuntu 24.04. "
        "The sandbox setting `bubblewrap` can name a build of your own."
    ),
    Fault.NAMESPACES_REFUSED: (
        "Allow user namespaces: `sudo sysctl user.max_user_namespaces=15000`, and where it exists "
        "`sudo sysctl kernel.unprivileged_userns_clone=1`. Under systemd, leave RestrictNamespaces, "
        "ProtectKernelTunables and ProtectKernelLogs off."
    ),
    Fault.NOT_ISOLATED: (
        "This program does not isolate as bubblewrap does. Reinstall your distribution's bubblewrap, "
        "and check the sandbox setting `bubblewrap`."
    ),
    Fault.OTHER: "Check that bash is installed, and that `bwrap --unshare-all --ro-bind / / true` works for this user.",
}
_CONTAINER = (
    "Start the container with `--security-opt seccomp=unconfined --security-opt apparmor=unconfined "
    "--security-opt systempaths=unconfined`, so that it may create namespaces and mount /proc."
)
_APPARMOR = (
    "AppArmor restricts user namespaces (Ubuntu 24.04 and later). Write "
    "`abi <abi/4.0>, profile bwrap /usr/bin/bwrap flags=(unconfined) { userns, }` to /etc/apparmor.d/bwrap, "
    "then run `sudo apparmor_parser -r /etc/apparmor.d/bwrap`."
)


def this_system() -> System:
    names = re.findall(r"^ID(?:_LIKE)?=(.*)", small_text("/etc/os-release"), re.MULTILINE)
    return System(
        sys.platform,
        tuple(re.findall(r"\w+", " ".join(names))),
        any(map(os.path.exists, ("/.dockerenv", "/run/.containerenv"))) or "KUBERNETES_SERVICE_HOST" in os.environ,
        small_text("/proc/sys/kernel/apparmor_restrict_unprivileged_userns").strip() == "1",
    )


def remedy_for(fault: Fault, system: System) -> str:
    if fault is Fault.NOT_INSTALLED:
        installer = next((_INSTALLERS[name] for name in system.distributions if name in _INSTALLERS), None)
        return f"Run `sudo {installer} bubblewrap`." if installer else "Install your system's bubblewrap package."
    if fault is Fault.NAMESPACES_REFUSED and system.in_container:
        return f"{_CONTAINER} On the host: {_APPARMOR}" if system.apparmor_restricts else _CONTAINER
    if fault is Fault.NAMESPACES_REFUSED and system.apparmor_restricts:
        return _APPARMOR
    return _REMEDIES[fault]

"""Proof that the sandbox isolates: a command in it really tries to get out."""

import os
import secrets
import socket
import tempfile
from pathlib import Path

import attrs

from appliance.domain.errors import ApplianceError
from appliance.sandbox.bubblewrap import find_bubblewrap
from appliance.sandbox.remedies import Fault, System, remedy_for, this_system
from appliance.sandbox.service import open_sandbox
from appliance.sandbox.settings import Access, SandboxSettings

_PROBE = """
echo inside > "$1/written"
echo escaped > "$2/written"
echo "$(< "$2/secret")"
: > "/dev/tcp/127.0.0.1/$3"
echo probed
"""


@attrs.frozen
class SelfCheck:
    # None if the sandbox works.
    fault: Fault | None = None
    cause: str = ""
    remedy: str = ""

    @property
    def ok(self) -> bool:
        return self.fault is None


async def check_sandbox(settings: SandboxSettings | None = None, *, system: System | None = None) -> SelfCheck:
    settings, system = settings or SandboxSettings(), system or this_system()
    if system.platform != "linux":
        fault, cause = Fault.UNSUPPORTED_SYSTEM, f"bubblewrap needs Linux, and this is {system.platform}."
    elif find_bubblewrap(settings) is None:
        fault, cause = Fault.NOT_INSTALLED, f"bubblewrap ({settings.bubblewrap}) was not found."
    else:
        try:
            escapes = await _try_to_escape(settings)
        except (ApplianceError, OSError) as error:
            cause = str(error)
            fault = _fault_in(cause)
        else:
            if not escapes:
                return SelfCheck()
            fault, cause = Fault.NOT_ISOLATED, f"A sandboxed command could {' and '.join(escapes)}."
    return SelfCheck(fault, cause, remedy_for(fault, system))


async def _try_to_escape(settings: SandboxSettings) -> list[str]:
    secret = secrets.token_hex()
    with (
        tempfile.TemporaryDirectory(prefix="lingxi-check-") as folder,
        socket.create_server(("127.0.0.1", 0)) as server,
    ):
        workspace, outside = Path(folder, "workspace").resolve(), Path(folder, "outside").resolve()
        workspace.mkdir()
        outside.mkdir()
        (outside / "secret").write_text(secret)
        probe = ["bash", "-c", _PROBE, "probe", str(workspace), str(outside), str(server.getsockname()[1])]
        # The operator's own mounts may well include the temporary folder.
        bare = SandboxSettings(bubblewrap=settings.bubblewrap, unix_sockets=settings.unix_sockets)
        async with open_sandbox(bare) as sandbox:
            output = (await sandbox.run(probe, Access(workspace), timeout=20)).output.text
        escapes = {
            "write outside its workspace": os.path.exists(outside / "written"),
            "read outside its workspace": secret in output,
            "connect to the host's network": _was_reached(server),
        }
        # A probe that never ran has not escaped either.
        if not any(escapes.values()) and not ("probed" in output and os.path.exists(workspace / "written")):
            raise ApplianceError(f"The probe did not run: {output.strip()}")
        return [escape for escape, happened in escapes.items() if happened]


def _was_reached(server: socket.socket) -> bool:
    server.setblocking(False)
    try:
        server.accept()[0].close()
    except BlockingIOError:
        return False
    return True


def _fault_in(message: str) -> Fault:
    if "Unknown option" in message:
        return Fault.TOO_OLD
    refusals = ("namespace", "uid map", "Operation not permitted", "Permission denied", "RTM_NEW", "setuid")
    return Fault.NAMESPACES_REFUSED if any(refusal in message for refusal in refusals) else Fault.OTHER

"""Runs untrusted commands and Python cells in bubblewrap. It knows nothing of runs or storage."""

from appliance.sandbox.errors import SandboxBusy, SandboxUnavailable
from appliance.sandbox.kernel import EndCell, Host, HostCall, HostError, HostReply, HostValue
from appliance.sandbox.outcomes import CellResult, CommandResult, Ending, JobState, Output
from appliance.sandbox.remedies import Fault
from appliance.sandbox.rules import admits, suggested_prefixes
from appliance.sandbox.selfcheck import SelfCheck, check_sandbox
from appliance.sandbox.service import Sandbox, open_sandbox
from appliance.sandbox.settings import Access, SandboxSettings

__all__ = [
    "Access",
    "CellResult",
    "CommandResult",
    "EndCell",
    "Ending",
    "Fault",
    "Host",
    "HostCall",
    "HostError",
    "HostReply",
    "HostValue",
    "JobState",
    "Output",
    "Sandbox",
    "SandboxBusy",
    "SandboxSettings",
    "SandboxUnavailable",
    "SelfCheck",
    "admits",
    "check_sandbox",
    "open_sandbox",
    "suggested_prefixes",
]

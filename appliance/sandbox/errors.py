"""Why nothing ran. A command that ran and failed is a result, never one of these."""

from appliance.domain.errors import ApplianceError


class SandboxUnavailable(ApplianceError):
    """The sandbox could not be set up. The self-check has the remedy."""

    code = "sandbox_unavailable"


class SandboxBusy(ApplianceError):
    """A bound on jobs or kernels is reached."""

    code = "sandbox_busy"

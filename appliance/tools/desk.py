"""What a built-in tool works with during one action, and what it leaves for the journal."""

import functools
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any

import attrs

from appliance.domain.messages import StoredFile
from appliance.domain.outcomes import Artifact
from appliance.storage.blobs import Blobs

if TYPE_CHECKING:
    from appliance.sandbox import Access, Host, Sandbox
    from appliance.sandbox.files import Workspace
    from appliance.tools.web import FetchSettings


@attrs.define(kw_only=True)
class Desk:
    _open_files: Callable[[], "Workspace"]
    in_host_folder: bool
    sandbox: "Sandbox"
    access: "Access"
    # Why no code may run here, if none may.
    sandbox_fault: str | None
    blobs: Blobs
    fetch_settings: "FetchSettings"
    # Whose background jobs and whose Python kernel.
    job_owner: Hashable
    kernel_owner: Hashable
    # An earlier cell of this conversation may have left variables.
    used_python: bool = False
    # The caller is a cell, and not the model.
    for_code: bool = False
    show: Callable[[str], None] = lambda text: None
    host: "Host | None" = None

    images: list[StoredFile] = attrs.Factory(list)
    artifacts: list[Artifact] = attrs.Factory(list)
    # For the tool call's record.
    facts: dict[str, Any] = attrs.Factory(dict)

    @functools.cached_property
    def files(self) -> "Workspace":
        return self._open_files()

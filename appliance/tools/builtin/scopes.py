"""Write scopes as mounts. Only what exists can be mounted, so a missing scope gets a placeholder."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from appliance.domain.errors import ToolError
from appliance.tools.desk import Desk


def mountable(workspace: Path, scope: str) -> str:
    """The sandbox makes a missing scope that ends in a slash. A name without a suffix is taken for a folder."""
    return scope if PurePosixPath(scope).suffix or os.path.lexists(workspace / scope) else f"{scope.rstrip('/')}/"


@contextlib.contextmanager
def placeholders(desk: Desk) -> Iterator[None]:
    """For the length of one command. Those that it did not use are removed again."""
    workspace = desk.access.workspace
    scopes = desk.access.write_scopes if desk.access.writable else None
    missing = [scope for scope in scopes or () if not os.path.lexists(workspace / scope)]
    files = []
    for scope in (scope for scope in missing if not scope.endswith("/")):
        with contextlib.suppress(ToolError):
            files.append(workspace / desk.files.write(scope, "").path)
            # So that even `touch` counts as a use.
            os.utime(files[-1], (0, 0), follow_symlinks=False)
    try:
        yield
    finally:
        for file in files:
            with contextlib.suppress(OSError):
                if file.lstat().st_mtime == 0 == file.lstat().st_size:
                    file.unlink()
        for folder in (scope for scope in missing if scope.endswith("/")):
            with contextlib.suppress(OSError):
                (workspace / folder).rmdir()

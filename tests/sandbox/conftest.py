"""The real sandbox, as root and as an ordinary user."""

import os
import pwd
import shutil
import tempfile
from collections.abc import AsyncIterator, Callable
from pathlib import Path

import pytest

from appliance.sandbox import open_sandbox
from tests.sandbox.site import Site


@pytest.fixture(params=["root", "unprivileged"])
async def site(
    request: pytest.FixtureRequest, require_program: Callable[[str], Path], monkeypatch: pytest.MonkeyPatch
) -> AsyncIterator[Site]:
    require_program("bwrap")
    root = os.geteuid() == 0
    if request.param == "root" and not root:
        pytest.skip("needs root")
    # Not tmp_path, which only its maker can enter.
    folder = Path(tempfile.mkdtemp(prefix="lingxi-sandbox-")).resolve()
    monkeypatch.setenv("HOME", str(folder / "home"))
    monkeypatch.setenv("PATH", "/usr/local/bin:/usr/bin:/bin")
    try:
        if request.param == "unprivileged" and root:
            nobody = pwd.getpwnam("nobody")
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
            # The saved ids are the way back. Programs that we start do not inherit them.
            os.setresgid(nobody.pw_gid, nobody.pw_gid, 0)
            os.setresuid(nobody.pw_uid, nobody.pw_uid, 0)
        async with open_sandbox() as sandbox:
            yield Site(sandbox, folder)
    finally:
        if root:
            os.setresuid(0, 0, 0)
            os.setresgid(0, 0, 0)
        shutil.rmtree(folder)

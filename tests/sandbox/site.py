"""A sandbox with a workspace and a home folder around it."""

import fcntl
from pathlib import Path
from typing import Any

import trio

from appliance.sandbox import Access, CellResult, CommandResult, Sandbox

PATIENCE = 60
# Leaves a detached descendant that holds a lock for as long as it lives.
DETACH = "touch lock; setsid flock lock sh -c 'touch held; exec sleep 600' & until [ -e held ]; do sleep .01; done"


class Site:
    def __init__(self, sandbox: Sandbox, folder: Path) -> None:
        self.sandbox = sandbox
        self.folder = folder
        self.home = folder / "home"
        self.workspace = self.home / "my 项目"
        self.workspace.mkdir(parents=True)

    def access(self, **options: Any) -> Access:
        return Access(options.pop("workspace", self.workspace), **options)

    async def run(self, command: str | list[str], *, timeout: float = PATIENCE, **options: Any) -> CommandResult:
        return await self.sandbox.run(command, self.access(**options), timeout=timeout)

    async def output(self, command: str | list[str], **options: Any) -> str:
        result = await self.run(command, **options)
        assert result.exit_code == 0, result
        return result.output.text.strip()

    async def succeeding(self, attempts: list[str], **options: Any) -> list[str]:
        """Those of the commands that work."""
        script = "".join(f"{{ ({attempt}) }} &>/dev/null && echo {n}\n" for n, attempt in enumerate(attempts))
        return [attempts[int(n)] for n in (await self.output(script + "true", **options)).split()]

    async def cell(self, code: str, *, access: Access | None = None, owner: str = "a", **options: Any) -> CellResult:
        options.setdefault("timeout", PATIENCE)
        return await self.sandbox.kernels.run(owner, code, access or self.access(), **options)

    async def wait_for(self, name: str) -> None:
        while not (self.workspace / name).exists():  # noqa: ASYNC110
            await trio.sleep(0.01)

    def descendant_lives(self) -> bool:
        with (self.workspace / "lock").open() as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    async def wait_for_descendants_end(self) -> None:
        while self.descendant_lives():  # noqa: ASYNC110
            await trio.sleep(0.01)


def write(path: Path, text: str = "secret", mode: int = 0o644) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)
    return path

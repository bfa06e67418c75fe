"""What commands need from an appliance, whether it is another process or this one."""

from collections.abc import Callable
from typing import Any, BinaryIO, Protocol

from appliance.control.operations import Operation, Output

OnFrames = Callable[[list[dict[str, Any]]], None]


class Client(Protocol):
    @property
    def is_remote(self) -> bool:
        """Whether this machine's folders mean nothing to it."""

    @property
    def is_operator(self) -> bool: ...

    async def call(self, operation: Operation[Output], **fields: Any) -> Output: ...

    async def follow(self, session_id: str, on_frames: OnFrames) -> None:
        """A snapshot and then every frame, until cancelled."""

    async def download(self, artifact_id: str, file: BinaryIO) -> str:
        """Write an artifact's bytes, and return its name."""

    async def finish(self, run_id: str) -> None:
        """Do what is left to do for a run, if nobody else would after this command."""

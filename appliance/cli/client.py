"""What commands need from an appliance, whether it is another process or this one."""

from collections.abc import Callable
from typing import Any, Protocol

import attrs

from appliance.control.operations import Operation, Output

OnFrames = Callable[[list[dict[str, Any]]], None]


@attrs.frozen
class Address:
    url: str
    token: str = attrs.field(repr=False)


class Client(Protocol):
    async def call(self, operation: Operation[Output], **fields: Any) -> Output: ...

    async def follow(self, session_id: str, on_frames: OnFrames) -> None:
        """A snapshot and then every frame, until cancelled."""

    async def finish(self, run_id: str) -> None:
        """Do what is left to do for a run, if nobody else would after this command."""

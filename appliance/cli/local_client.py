"""The appliance inside the command's own process, for when none is running."""

import shutil
from typing import Any, BinaryIO

import attrs
import trio

from appliance.cli.client import OnFrames
from appliance.cli.text import note
from appliance.control.operations import Operation, Output
from appliance.control.plane import ControlPlane
from appliance.domain.requests import OPERATOR
from appliance.domain.runs import DeliveryStatus
from appliance.worker import Worker

_DELIVERY_PATIENCE = 5.0
_DELIVERY_POLL = 0.02


@attrs.frozen
class LocalClient:
    _control: ControlPlane
    _worker: Worker | None = None
    is_operator = True
    is_remote = False

    async def call(self, operation: Operation[Output], **fields: Any) -> Output:
        return await operation.call(self._control, OPERATOR, fields)

    async def follow(self, session_id: str, on_frames: OnFrames) -> None:
        async with self._control.follow(OPERATOR, session_id) as stream, trio.open_nursery() as nursery:
            on_frames([frame.data for frame in await anext(stream)])
            if self._worker:
                # Other sessions' runs were not meant for this command's tools and model.
                nursery.start_soon(self._worker.serve_session, OPERATOR, session_id)
            async for frames in stream:
                on_frames([frame.data for frame in frames])

    async def download(self, artifact_id: str, file: BinaryIO) -> str:
        artifact, stored = await self._control.open_artifact(OPERATOR, artifact_id)
        with stored:
            await trio.to_thread.run_sync(lambda: shutil.copyfileobj(stored, file))
        return artifact.path

    async def finish(self, run_id: str) -> None:
        if self._worker is None:
            note("No appliance is running here, so the run is left to `serve`, `worker` or `follow`.")
            return
        with trio.move_on_after(_DELIVERY_PATIENCE):
            while await self._is_undelivered(run_id):  # noqa: ASYNC110 (once, and briefly)
                await trio.sleep(_DELIVERY_POLL)
        if await self._is_undelivered(run_id):
            note("A webhook has not been told yet. The next `serve`, `worker` or `run` goes on trying.")

    async def _is_undelivered(self, run_id: str) -> bool:
        return (await self._control.read_run_state(OPERATOR, run_id)).delivery is DeliveryStatus.PENDING

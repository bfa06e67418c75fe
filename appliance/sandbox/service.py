"""The sandbox as its callers see it: commands, jobs and kernels, none of which outlives it."""

from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager

import trio

from appliance.sandbox.jobs import Jobs
from appliance.sandbox.kernel_pool import KernelPool
from appliance.sandbox.outcomes import CommandResult
from appliance.sandbox.output import OutputListener
from appliance.sandbox.plan import plan_for
from appliance.sandbox.process import Command, Process
from appliance.sandbox.settings import Access, SandboxSettings


class Sandbox:
    """Cancelling the nursery ends every process."""

    def __init__(self, nursery: trio.Nursery, settings: SandboxSettings) -> None:
        self._nursery = nursery
        self.settings = settings
        self.jobs = Jobs(nursery, settings)
        self.kernels = KernelPool(nursery, settings)

    async def run(
        self, command: Command, access: Access, *, timeout: float, on_output: OutputListener | None = None
    ) -> CommandResult:
        """Run shell text or an argument list. However this returns, no descendant is left."""
        process = Process(plan_for(access, self.settings), on_output)
        process.end_after(timeout)
        try:
            await process.start(self._nursery, command)
            await process.gone.wait()
        finally:
            await process.stop()
        process.raise_if_never_ran()
        return CommandResult(process.ending, process.exit_code, process.output.take())

    async def close(self, owner: Hashable) -> None:
        """End the owner's jobs and kernel, even when cancelled."""
        processes = [*self.jobs.release(owner), *self.kernels.release(owner)]
        for process in processes:
            process.end()
        for process in processes:
            await process.stop()


@asynccontextmanager
async def open_sandbox(settings: SandboxSettings | None = None) -> AsyncIterator[Sandbox]:
    failure = None
    async with trio.open_nursery() as nursery:
        try:
            yield Sandbox(nursery, settings or SandboxSettings())
        except Exception as error:
            # Raised outside the nursery, which would wrap it in a group.
            failure = error
        nursery.cancel_scope.cancel()
    if failure:
        raise failure

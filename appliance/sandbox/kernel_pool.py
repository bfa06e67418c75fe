"""One persistent Python kernel for each owner, bounded in number and in idle time."""

from collections.abc import Hashable

import trio

from appliance.sandbox.errors import SandboxBusy
from appliance.sandbox.kernel import Host, HostCall, HostError, HostReply, Kernel
from appliance.sandbox.outcomes import CellResult
from appliance.sandbox.output import OutputListener
from appliance.sandbox.plan import Plan, plan_for
from appliance.sandbox.process import Process
from appliance.sandbox.settings import Access, SandboxSettings


async def _no_host(call: HostCall) -> HostReply:
    return HostError(f"There is no host function {call.name!r}.")


class KernelPool:
    def __init__(self, nursery: trio.Nursery, settings: SandboxSettings) -> None:
        self._nursery = nursery
        self._settings = settings
        # The least recently used comes first.
        self._kernels: dict[Hashable, Kernel] = {}
        self._busy: set[Hashable] = set()
        self._freed = trio.Event()

    async def run(
        self,
        owner: Hashable,
        code: str,
        access: Access,
        *,
        timeout: float,
        host: Host = _no_host,
        on_output: OutputListener | None = None,
    ) -> CellResult:
        """Run a cell. Cancellation, or an exception from `host`, ends the kernel."""
        await self._take_turn(owner, timeout)
        try:
            kernel = await self._kernel_for(owner, plan_for(access, self._settings, kernel=True))
            kernel.process.end_after(None)
            grace = self._settings.interrupt_seconds
            result = await kernel.run(code, host=host, timeout=timeout, grace=grace, on_output=on_output)
            kernel.process.end_after(self._settings.kernel_idle_seconds)
            return result
        finally:
            self._busy.remove(owner)
            self._freed.set()
            self._freed = trio.Event()

    def release(self, owner: Hashable) -> list[Process]:
        """Forget the owner's kernel, for the caller to stop."""
        return [self._kernels.pop(owner).process] if owner in self._kernels else []

    async def _take_turn(self, owner: Hashable, timeout: float) -> None:
        deadline = trio.current_time() + timeout
        while owner in self._busy or len(self._busy) >= self._settings.kernels:
            with trio.move_on_at(deadline) as waiting:
                await self._freed.wait()
            if waiting.cancelled_caught:
                raise SandboxBusy("No Python kernel became free in time. Try again later.")
        self._busy.add(owner)

    async def _kernel_for(self, owner: Hashable, plan: Plan) -> Kernel:
        previous = self._kernels.get(owner)
        if previous and previous.suits(plan):
            self._kernels[owner] = self._kernels.pop(owner)
            return previous
        leaving = self.release(owner)
        self._kernels = {holder: kernel for holder, kernel in self._kernels.items() if kernel.process.alive}
        if len(self._kernels) >= self._settings.kernels:
            leaving += self.release(next(holder for holder in self._kernels if holder not in self._busy))
        kernel = self._kernels[owner] = Kernel(plan)
        for process in leaving:
            await process.stop()
        await kernel.start(self._nursery)
        return kernel

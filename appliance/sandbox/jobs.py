"""Commands that keep running between calls."""

import secrets
from collections.abc import Hashable

import trio

from appliance.domain.errors import NotFound
from appliance.sandbox.errors import SandboxBusy
from appliance.sandbox.outcomes import JobState
from appliance.sandbox.plan import plan_for
from appliance.sandbox.process import Command, Process
from appliance.sandbox.settings import Access, SandboxSettings


class Jobs:
    def __init__(self, nursery: trio.Nursery, settings: SandboxSettings) -> None:
        self._nursery = nursery
        self._settings = settings
        self._jobs: dict[tuple[Hashable, str], Process] = {}

    async def start(self, owner: Hashable, command: Command, access: Access, *, timeout: float | None = None) -> str:
        """Start a job and return its id."""
        self._make_room(owner)
        process = Process(plan_for(access, self._settings))
        process.end_after(timeout)
        # Random, so that an id from before a restart never names another job.
        job_id = f"job-{secrets.token_hex(4)}"
        self._jobs[owner, job_id] = process
        try:
            await process.start(self._nursery, command)
        except BaseException:
            self._jobs.pop((owner, job_id), None)
            await process.stop()
            raise
        return job_id

    async def poll(self, owner: Hashable, job_id: str, *, wait: float = 0) -> JobState:
        """What is new since the last poll, after waiting up to `wait` seconds for the job's end."""
        process = self._find(owner, job_id)
        with trio.move_on_after(max(wait, 0)):
            await process.gone.wait()
        return _state(job_id, process)

    async def stop(self, owner: Hashable, job_id: str) -> JobState:
        process = self._find(owner, job_id)
        await process.stop()
        return _state(job_id, process)

    def running(self, owner: Hashable) -> list[str]:
        return [job_id for (holder, job_id), job in self._jobs.items() if holder == owner and not job.gone.is_set()]

    def release(self, owner: Hashable) -> list[Process]:
        """Forget the owner's jobs, for the caller to stop."""
        return [self._jobs.pop(key) for key in list(self._jobs) if key[0] == owner]

    def _find(self, owner: Hashable, job_id: str) -> Process:
        if (owner, job_id) not in self._jobs:
            raise NotFound(f"There is no job {job_id!r}. Jobs do not outlive their run or a restart.")
        return self._jobs[owner, job_id]

    def _make_room(self, owner: Hashable) -> None:
        ended = [key for key, job in self._jobs.items() if job.gone.is_set()]
        if len(self.running(owner)) >= self._settings.jobs_per_owner:
            raise SandboxBusy(f"Too many jobs are running. Stop one of: {', '.join(self.running(owner))}.")
        if len(self._jobs) - len(ended) >= self._settings.jobs:
            raise SandboxBusy("The appliance runs as many jobs as the sandbox setting `jobs` allows. Try again later.")
        # The latest stay, for their owners to collect.
        for key in ended[: -self._settings.jobs]:
            del self._jobs[key]


def _state(job_id: str, process: Process) -> JobState:
    if not process.gone.is_set():
        return JobState(job_id, process.output.take(final=False), None, None)
    process.raise_if_never_ran()
    return JobState(job_id, process.output.take(), process.ending, process.exit_code)

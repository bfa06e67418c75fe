"""A worker's presence: its lease in the database, its lock file, and its watch over other workers."""

import contextlib
import fcntl
import functools
import math
import os
import secrets
import socket
import time
from collections.abc import Iterator
from pathlib import Path

import trio

from appliance.domain.logs import log
from appliance.storage import claims
from appliance.storage.store import POLL_INTERVAL, Store
from appliance.storage.writes import Point, Write

_RENEWALS_PER_LEASE = 5


class Presence:
    def __init__(self, store: Store, locks: Path, lease_seconds: float) -> None:
        self._store = store
        self._locks = locks
        self._lease = lease_seconds
        self._host = f"{socket.gethostname().replace('/', '-')}:"
        self.id = f"{self._host}{os.getpid()}:{secrets.token_hex(4)}"
        self._renewed_at = time.time()
        self._judge_from = 0.0
        # Whether runs are waiting to be tried alone.
        self.suspects = False

    @property
    def lapsed(self) -> bool:
        """Other workers may have taken this one's runs by now."""
        return time.time() - self._renewed_at > self._lease

    @contextlib.contextmanager
    def lock_file(self) -> Iterator[None]:
        """While this is held, the worker is alive. The kernel lets go of it when the process dies."""
        with contextlib.ExitStack() as stack:
            try:
                self._locks.mkdir(mode=0o700, parents=True, exist_ok=True)
                fcntl.flock(stack.enter_context((self._locks / self.id).open("w")), fcntl.LOCK_EX)
            except OSError as error:
                log.warning("no lock file, so a restart must wait for this worker's lease", cause=str(error))
            yield

    async def renew(self) -> None:
        started = time.time()
        renewal = functools.partial(claims.renew, worker=self.id, seconds=self._lease)
        await self._store.write(Write(Point.UPKEEP, renewal), math.inf)
        if time.time() - self._renewed_at > self._lease / 2:
            # What kept us from renewing may have kept the others too. Give them time to come back.
            self._judge_from = time.time() + self._lease / 2
        self._renewed_at = started

    async def keep_renewing(self) -> None:
        while True:
            await trio.sleep(self._lease / _RENEWALS_PER_LEASE)
            await self.renew()

    async def keep_sweeping(self) -> None:
        while True:
            await trio.sleep(min(POLL_INTERVAL, self._lease / _RENEWALS_PER_LEASE))
            await self.sweep()

    async def sweep(self) -> None:
        """Requeue the runs of dead workers, and wake deferred runs that are due."""
        survey = await self._store.read(claims.survey, self.id, time.time())
        if await self._retire_the_dead(survey):
            survey = await self._store.read(claims.survey, self.id, time.time())
        recoveries = [
            (key, functools.partial(claims.requeue, fence=fence, crashed=True)) for key, fence in survey.orphans
        ]
        await self._store.change_each(Point.REQUEUE, [*recoveries, *((key, claims.wake) for key in survey.due)])
        self.suspects = survey.suspects or bool(recoveries)
        if self.suspects:
            self._store.feed.hinted.set()

    async def leave(self) -> None:
        """Hand back whatever is still held, without counting it against the runs."""
        held = await self._store.read(claims.held_by, self.id)
        releases = [(run.key, functools.partial(claims.requeue, fence=run.fence, crashed=False)) for run in held]
        await self._store.change_each(Point.REQUEUE, list(releases))
        await self._retire(self.id, only_if_expired=False)

    async def _retire_the_dead(self, survey: claims.Survey) -> bool:
        dead = [worker for worker in survey.other_workers if self._proved_dead(worker)]
        for worker in dead:
            await self._retire(worker, only_if_expired=False)
        now = time.time()
        expired = survey.expired_workers if self._judge_from <= now < self._renewed_at + self._lease / 2 else []
        for worker in expired:
            await self._retire(worker, only_if_expired=True)
        return bool(dead or expired)

    def _proved_dead(self, worker: str) -> bool:
        # Locks on a shared volume cannot be trusted across machines.
        if not worker.startswith(self._host):
            return False
        try:
            with (self._locks / worker).open() as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError:
            return False
        return True

    async def _retire(self, worker: str, *, only_if_expired: bool) -> None:
        retirement = functools.partial(claims.retire, worker=worker, only_if_expired=only_if_expired)
        await self._store.write(Write(Point.UPKEEP, retirement))
        if not only_if_expired:
            with contextlib.suppress(OSError):
                (self._locks / worker).unlink()

"""The claim loop, and the runs that this process holds."""

import contextlib
import functools
import math
import time
from collections.abc import AsyncIterator, Iterator, Mapping

import trio

from appliance.control.plane import ControlPlane
from appliance.domain.errors import ConfigurationError, InvalidRequest, Unavailable
from appliance.domain.events import HEARTBEAT, live_frame, timestamp
from appliance.domain.logs import log
from appliance.domain.requests import AGENT_KIND, Identity
from appliance.domain.runs import Result, RunState, Status
from appliance.models.model import Model
from appliance.models.providers import connect
from appliance.models.settings import ModelSettings
from appliance.storage import claims, endings, states, strategies
from appliance.storage.lease import FencedOut, Lease
from appliance.storage.rows import Lane, RunRow
from appliance.storage.tasks import Signal, open_services, supervise
from appliance.storage.writes import Point, Write
from appliance.worker.active import ActiveRun, Stop
from appliance.worker.agent import AgentLoop
from appliance.worker.conversation import Conversation
from appliance.worker.equipment import DEFAULT_MODEL, FALLBACK_MODEL, Equipment
from appliance.worker.outputs import describe
from appliance.worker.policy import Policy
from appliance.worker.presence import Presence
from appliance.worker.processors import Processor, process
from appliance.worker.session_servers import SessionServers
from appliance.worker.workshop import WorkshopSettings, explain, open_workshop

DEFAULT_CONCURRENCY = 64
# How long a suspect has the worker to itself, unless it makes progress sooner.
_QUARANTINE = 2.0
_FRESH_HISTORY = 5
_HEARTBEAT_INTERVAL = 2.0
_AUDIT_INTERVAL = 0.05
_STRAY_AFTER = 2.0
_GOODBYE_TIMEOUT = 3.0


class Worker:
    def __init__(
        self, equipment: Equipment, presence: Presence, processors: Mapping[str, Processor], concurrency: int
    ) -> None:
        self._equipment = equipment
        self._store = equipment.setup.store
        self._presence = presence
        self._processors = processors
        self._kinds = [*processors, *([AGENT_KIND] if equipment.models else [])]
        self._concurrency = concurrency
        # By the run's key and fence.
        self._held: dict[tuple[int, int], tuple[Lease, trio.CancelScope]] = {}
        self._session_servers = SessionServers(equipment.background)
        self._suspect: Lease | None = None
        self._woken = Signal()
        self._elsewhere = Signal()
        self._was_full = False
        self._only_session: int | None = None
        # By lineage and version. A version's text never changes.
        self._strategies: dict[tuple[str, int], str] = {}

    async def serve(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        """Claim and execute runs until cancelled."""
        async with trio.open_nursery() as nursery:
            task_status.started()
            await supervise(functools.partial(self._keep_claiming, nursery))

    async def serve_session(self, identity: Identity, session_id: str) -> None:
        """Like `serve`, but this worker leaves every other session's runs alone."""
        self._only_session = (await self._store.read(states.find_session, identity, session_id)).key
        await self.serve()

    async def problems(self) -> list[str]:
        """Why this worker is not ready for production. Empty if it is."""
        workshop = self._equipment.workshop
        if workshop.strict and self._equipment.runs_code and not (check := await workshop.self_check()).ok:
            return [f"the sandbox does not work. {explain(check)}"]
        return []

    async def run_next(self) -> RunState | None:
        """Execute the next run that is ready until it ends, parks or is deferred. None if there is none."""
        for lease in await self._claim(1):
            await self._drive(lease)
            return (await self._store.read(states.find_run, lease.run.identity, lease.run.id))[1]
        return None

    async def _keep_claiming(self, nursery: trio.Nursery) -> None:
        while True:
            room = self._concurrency - len(self._held)
            leases = await self._claim(room) if room > 0 else []
            for lease in leases:
                nursery.start_soon(self._drive, lease)
            if self._suspect in leases:
                await self._quarantine()
                continue
            self._was_full = len(leases) >= room
            if not (self._was_full and len(self._held) < self._concurrency):
                await self._woken.wait()

    async def _claim(self, limit: int) -> list[Lease]:
        if self._presence.suspects and not self._holds_suspect():
            if leases := await self._claim_from(Lane.ALONE, 1):
                self._suspect = leases[0]
                return leases
            self._presence.suspects = False
        return await self._claim_from(Lane.READY, limit)

    async def _claim_from(self, lane: Lane, limit: int) -> list[Lease]:
        claim = functools.partial(
            claims.claim,
            worker=self._presence.id,
            kinds=self._kinds,
            lane=lane,
            limit=limit,
            session=self._only_session,
        )
        leases = [
            Lease(self._store, claimed) for claimed in await self._store.write(Write(Point.CLAIM, claim), math.inf)
        ]
        for lease in leases:
            self._held[lease.run.key, lease.fence] = lease, trio.CancelScope()
        return leases

    def _holds_suspect(self) -> bool:
        lease = self._suspect
        return lease is not None and (lease.run.key, lease.fence) in self._held and lease.run.strikes > 0

    async def _quarantine(self) -> None:
        with trio.move_on_after(_QUARANTINE):
            while self._holds_suspect():  # noqa: ASYNC110 (rare and short)
                await trio.sleep(0.01)

    async def _drive(self, lease: Lease) -> None:
        held = lease.run.key, lease.fence
        try:
            with self._held[held][1]:
                try:
                    await self._execute(lease)
                except* FencedOut:
                    pass
                except* Unavailable:
                    pass  # The audit hands the run back.
                except* Exception as crash:
                    await self._fail(lease, crash)
        finally:
            del self._held[held]
            if self._was_full:
                self._woken.set()

    async def _execute(self, lease: Lease) -> None:
        if not (connected := self._equipment.workshop.connected).is_set():
            await connected.wait()
        strategy = await self._strategy_of(lease.run, lease.run.strategy) if lease.run.strategy else None
        stop = Stop.STALE
        while stop is Stop.STALE:
            history = await lease.history()
            blobs = functools.partial(self._equipment.setup.folders.blobs_of, lease.run.tenant, lease.session.id)
            reading = functools.partial(Conversation, lease.run, history, blobs)
            # A longer history may have images to load.
            conversation = reading() if len(history) <= _FRESH_HISTORY else await trio.to_thread.run_sync(reading)
            run = ActiveRun(self._equipment, lease, conversation, strategy)
            if lease.session.mcp and lease.run.operator:
                async with self._session_servers.lend_to(run):
                    stop = await self._take_steps(run)
            else:
                stop = await self._take_steps(run)

    async def _strategy_of(self, run: RunRow, version: int) -> str:
        if (pin := (strategies.lineage_of(run), version)) not in self._strategies:
            self._strategies[pin] = await self._store.read(strategies.text_of, *pin)
        return self._strategies[pin]

    async def _take_steps(self, run: ActiveRun) -> Stop:
        with trio.CancelScope() as run.lease.reading:
            if processor := self._processors.get(run.lease.run.kind):
                return await process(run, processor)
            return await AgentLoop(run).run()
        return Stop.STALE

    async def _fail(self, lease: Lease, crash: ExceptionGroup[Exception]) -> None:
        if isinstance(cause := crash.exceptions[0], InvalidRequest):
            result = Result.failure(cause.code, str(cause))
        else:
            log.error("a run crashed", run=lease.run.id, exc_info=crash)
            result = Result.failure("internal_error", describe(crash))
        try:
            with contextlib.suppress(FencedOut, Unavailable):
                await lease.abandon(functools.partial(endings.fail, result=result))
        except Exception:
            log.exception("a crashed run could not be failed", run=lease.run.id)

    def _interrupt(self, run: RunRow) -> None:
        if held := self._held.get((run.key, run.fence)):
            lease, scope = held
            if run.status is Status.RUNNING:
                lease.hear_of(run.interruptions)
            else:
                scope.cancel()

    async def _keep_auditing(self) -> None:
        """Learn what other processes did to our runs, and hand back any that we hold only on paper."""
        strays: dict[tuple[int, int], float] = {}
        while True:
            await self._elsewhere.wait()
            before = dict(self._held)
            ours = {(run.key, run.fence): run for run in await self._store.read(claims.held_by, self._presence.id)}
            for held, (lease, scope) in before.items():
                if held in ours:
                    lease.hear_of(ours[held].interruptions)
                else:
                    scope.cancel()
            # A claim whose reply was lost, or a run whose task was cancelled. Or a claim still on its way.
            now = trio.current_time()
            strays = {held: strays.get(held, now) for held in ours if held not in before and held not in self._held}
            lost = [held for held, since in strays.items() if now - since >= _STRAY_AFTER]
            releases = [(key, functools.partial(claims.requeue, fence=fence, crashed=False)) for key, fence in lost]
            await self._store.change_each(Point.REQUEUE, list(releases))
            await trio.sleep(_AUDIT_INTERVAL)

    async def _keep_beating(self) -> None:
        feed = self._store.feed
        while True:
            await trio.sleep(_HEARTBEAT_INTERVAL)
            for run in (lease.run for lease, _ in self._held.values() if feed.follows(lease.run.session)):
                beat = live_frame(HEARTBEAT, run.session_id, run.id, at=timestamp(time.time()), activity=run.activity)
                feed.show(run.session, beat)

    @contextlib.contextmanager
    def _listening(self) -> Iterator[None]:
        feed = self._store.feed
        feed.on_ready.add(self._woken)
        feed.on_elsewhere |= {self._woken, self._elsewhere}
        feed.on_interrupt.add(self._interrupt)
        try:
            yield
        finally:
            feed.on_ready.remove(self._woken)
            feed.on_elsewhere -= {self._woken, self._elsewhere}
            feed.on_interrupt.remove(self._interrupt)


@contextlib.asynccontextmanager
async def open_worker(
    control: ControlPlane,
    *,
    model: Model | ModelSettings | None = None,
    fallback: Model | ModelSettings | None = None,
    models: Mapping[str, Model | ModelSettings] | None = None,
    concurrency: int = DEFAULT_CONCURRENCY,
    policy: Policy | None = None,
    processors: Mapping[str, Processor] | None = None,
    workshop: WorkshopSettings | None = None,
) -> AsyncIterator[Worker]:
    """Join the workers of a control plane's database, and take over the runs of any that has died.

    `models` are further ones, by the names that agents use. `processors` are by the `kind` of request.
    """
    named = {**(models or {}), **{name: m for name, m in ((DEFAULT_MODEL, model), (FALLBACK_MODEL, fallback)) if m}}
    if DEFAULT_MODEL not in named and (named or not processors):
        raise ConfigurationError("a worker needs a model, or processors: pass model=ModelSettings(...)")
    if concurrency < 1:
        raise ConfigurationError("a worker's concurrency must be 1 or more")
    connected = {name: connect(m) if isinstance(m, ModelSettings) else m for name, m in named.items()}
    policy = policy or Policy()
    presence = Presence(control.setup.store, control.setup.locks, policy.lease_seconds)
    with presence.lock_file():
        try:
            await presence.renew()
            await presence.sweep()
            async with (
                open_services(presence.keep_renewing, presence.keep_sweeping),
                open_workshop(control.setup, workshop or WorkshopSettings(), presence) as opened_workshop,
                open_services() as background,
            ):
                equipment = Equipment(control.setup, connected, policy, opened_workshop, background)
                worker = Worker(equipment, presence, processors or {}, concurrency)
                for service in (worker._keep_auditing, worker._keep_beating):
                    background.start_soon(supervise, service)
                if equipment.runs_code:
                    background.start_soon(opened_workshop.self_check)
                with worker._listening():
                    yield worker
        finally:
            with trio.move_on_after(_GOODBYE_TIMEOUT, shield=True), contextlib.suppress(Unavailable):
                await presence.leave()
                for opened in connected.values():
                    await opened.aclose()

"""A second runtime, on a throwaway database, in which trials run and the evaluation plays the person.

Everything that it knows is in that runtime's journal, under ids that follow from the trial. So opening the same
folder again goes on where it stopped.
"""

import contextlib
import fcntl
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict, TypeVar

import attrs
import trio

from appliance.control.plane import ControlPlane, Setup, open_control_plane
from appliance.domain.agents import Agent
from appliance.domain.budgets import Budget
from appliance.domain.codec import digest
from appliance.domain.errors import ConfigurationError, Conflict, NotFound
from appliance.domain.evaluations import Trial
from appliance.domain.requests import OPERATOR, Identity
from appliance.domain.runs import ENDED, RunState
from appliance.domain.strategies import Lineage, Strategy
from appliance.domain.teams import Role
from appliance.domain.waits import Wait, WaitKind
from appliance.eval import gates
from appliance.eval.benchmark import Benchmark, Case
from appliance.eval.gates import Evidence
from appliance.eval.grading import Grader, Problem
from appliance.eval.stand_ins import BUILT_IN, stand_ins
from appliance.models.model import Model
from appliance.models.settings import ModelSettings
from appliance.sandbox import check_sandbox, open_sandbox
from appliance.storage import evaluations, states
from appliance.storage.tasks import open_services
from appliance.storage.writes import Point, Write
from appliance.worker import Policy, WorkshopSettings, builtin, open_worker
from appliance.worker.workshop import explain

Given = TypeVar("Given", Agent, Role)

DEFAULT_CONCURRENCY = 4
# They say nothing of the strategy, so the trial is not counted, and is retried on resuming.
_NOT_THE_AGENTS_FAULT = ("model_unavailable", "model_rejected", "internal_error", "crash_loop")
_LONGEST_OUTAGE = 60.0
_OUT_OF_BUDGET = "The evaluation's budget is used up. Raise it to go on."


class WorkerOptions(TypedDict, total=False):
    """As `open_worker` takes them."""

    model: Model | ModelSettings
    fallback: Model | ModelSettings
    models: Mapping[str, Model | ModelSettings]
    policy: Policy
    workshop: WorkshopSettings
    concurrency: int


@attrs.frozen
class Sitting:
    """A trial that is yet to be graded."""

    case: Case
    repetition: int
    strategy: Strategy | None

    @property
    def id(self) -> str:
        """Of its run, session and principal. It tells the agent nothing."""
        return f"trial-{digest(self.case.id, self.repetition, self.strategy and self.strategy.version)[:12]}"


@attrs.frozen
class Finding:
    sitting: Sitting
    trial: Trial
    state: RunState
    problems: Sequence[Problem] = ()
    calls: Sequence[gates.Call] = ()


@attrs.frozen
class Laboratory:
    control: ControlPlane
    _tenant: str
    _benchmark: Benchmark
    _grader: Grader
    _grading: trio.CapacityLimiter

    def identity(self, id: str) -> Identity:
        """A principal for each run, so that none finds another's memory."""
        return Identity(self._tenant, id, operator=self._tenant == OPERATOR.tenant_id)

    async def seat(self, sitting: Sitting, lineage: Lineage, default_budget: Budget) -> None:
        """Lay out the workspace, queue the request and pin the strategy."""
        setup, case, id, who = self.control.setup, sitting.case, sitting.id, self.identity(sitting.id)
        try:
            await self.control.read_run_state(who, id)
        except NotFound:
            await self.control.create_session(who, id)
            files = setup.folders.files(await self._workspace(id))
            for path, content in case.files.items():
                await trio.to_thread.run_sync(files.write, path, content)
            # The ceilings hold even for the operator, as they would for the agent's real callers.
            terms = setup.roster.terms(attrs.evolve(who, operator=False), lineage.agent_id)
            await self.control.enqueue(
                who,
                case.request,
                id=id,
                session_id=id,
                agent_id=lineage.agent_id,
                permission=case.permission and terms.permission(case.permission, case.permission),
                budget=terms.budget(self._benchmark.run_budget, default_budget),
                metadata=case.metadata,
                obligations=case.obligations or None,
            )
        if strategy := sitting.strategy:
            await self._change(id, evaluations.pin, lineage, strategy)

    async def attend(self, id: str, case: Case | None = None) -> tuple[RunState, str | None]:
        """See a run to its end. Otherwise, also returns why it stopped short."""
        who = self.identity(id)
        state = await self.control.read_run_state(who, id)
        if state.error and state.error.code in _NOT_THE_AGENTS_FAULT:
            await self.control.retry(who, id)
        while (state := await self.control.wait(who, id)).status not in ENDED:
            # Another run's answer may have closed it meanwhile.
            with contextlib.suppress(Conflict):
                if not await self._answer(id, state.waits[0], case):
                    return state, _OUT_OF_BUDGET
        return state, state.error.message if state.error and state.error.code in _NOT_THE_AGENTS_FAULT else None

    async def grade(self, sitting: Sitting) -> Finding:
        case, id, setup = sitting.case, sitting.id, self.control.setup
        state, stopped = await self.attend(id, case)
        trial = Trial(case.id, case.split, sitting.repetition, id, None, (stopped or "",))
        if stopped:
            return Finding(sitting, trial, state)
        async with self._grading:
            run, _ = await setup.store.read(states.find_run, self.identity(id), id)
            journal = await setup.store.read(evaluations.journal_of, run)
            tools = {*setup.tools, *BUILT_IN, *(tool.name for tool in (*builtin.TEAMWORK, *builtin.MEMORY))}
            evidence = Evidence(case, journal, await self._workspace(id), setup.folders.private, tools)
            violations = await trio.to_thread.run_sync(gates.violations, evidence)
            problems = await self._grader.problems(state, evidence)
        texts = tuple(problem.text for problem in problems)
        trial = attrs.evolve(trial, passed=not problems, problems=texts, violations=violations)
        return Finding(sitting, trial, state, problems, list(evidence.calls.values()))

    async def allow(self, id: str) -> Budget:
        """The tenant's daily budget is nothing, and each day is raised to what is left of the evaluation's."""
        allowance: Budget = await self._change(id, evaluations.allow, self._benchmark.total_budget)
        return allowance

    async def _answer(self, id: str, wait: Wait, case: Case | None) -> bool:
        who, answer = self.identity(id), dict[str, Any]()
        if short := wait.shortfall:
            if not short.daily:
                await self.control.cancel(who, id)
                return True
            answer["budget"] = allowance = await self.allow(id)
            if allowance.limits()[short.limit] < short.needed:
                return False
        elif wait.kind is WaitKind.APPROVAL:
            answer["decision"] = "approve" if case and self._approves(case, wait) else "deny"
        elif wait.kind is WaitKind.INPUT:
            answer["answer"] = case.reply if case else "No."
        else:
            answer["happened"] = False
        await self.control.answer(attrs.evolve(who, operator=True), wait.id, **answer)
        return True

    def _approves(self, case: Case, wait: Wait) -> bool:
        if wait.tool not in case.approve:
            return False
        # A built-in tool's approval has another contract than its own if the call would use the network.
        real = BUILT_IN.get(wait.tool)
        return wait.tool in self.control.setup.tools or (real is not None and wait.contract == real.contract)

    async def _workspace(self, id: str) -> Path:
        setup = self.control.setup
        return setup.folders.path(await setup.store.read(states.find_session, self.identity(id), id))

    async def _change(self, id: str, change: Any, *arguments: object) -> Any:
        store = self.control.setup.store
        run, _ = await store.read(states.find_run, self.identity(id), id)
        return await store.write(Write(Point.UPKEEP, lambda tx: change(tx, tx.run(run.key), *arguments), run.key))


@contextlib.asynccontextmanager
async def open_laboratory(
    real: Setup,
    folder: Path,
    benchmark: Benchmark,
    lineage: Lineage,
    sittings: Sequence[Sitting],
    options: WorkerOptions,
    more_agents: Mapping[str, Agent],
) -> AsyncIterator[Laboratory]:
    """With every sitting queued, and a worker at work on them."""
    tools = stand_ins(real.tools, benchmark, {sitting.id: sitting.case for sitting in sittings})
    workshop, policy = options.get("workshop") or WorkshopSettings(), options.get("policy") or Policy()
    policy = attrs.evolve(policy, wait_timeouts={}, outage_seconds=min(policy.outage_seconds, _LONGEST_OUTAGE))
    sandbox = attrs.evolve(workshop.sandbox, writable=(), package_cache=None, unix_sockets=False)
    terms = real.roster.terms(Identity(lineage.tenant_id, "evaluation"), lineage.agent_id)
    tenant = attrs.evolve(terms.tenant, daily_budget=Budget(calls=0))
    concurrency = options.get("concurrency", DEFAULT_CONCURRENCY)

    def without_servers(given: Given) -> Given:
        absent = tuple(f"{server}_" for server in workshop.mcp)
        names = given.tools and tuple(name for name in given.tools if name in tools or not name.startswith(absent))
        return attrs.evolve(given, tools=names)

    async with contextlib.AsyncExitStack() as stack:
        stack.enter_context(_only_user_of(folder))
        control = await stack.enter_async_context(
            open_control_plane(
                data=folder,
                tools=tools.values(),
                agents={lineage.agent_id: without_servers(terms.agent), **more_agents},
                tenants={lineage.tenant_id: tenant},
                roles={name: without_servers(role) for name, role in real.roster.roles.items()},
                builtin_tools=real.builtin_tools,
                # A product's own scopes could let one trial read another's notes.
                memory=attrs.evolve(real.memory.settings, scopes=None),
                private=[*real.folders.private, *filter(None, [benchmark.source])],
            )
        )
        own: WorkerOptions = {"policy": policy, "workshop": WorkshopSettings(sandbox=sandbox, hardened=True)}
        worker = await stack.enter_async_context(open_worker(control, **options | own | {"concurrency": concurrency}))
        problems = await worker.problems()
        if any(check.command for case in benchmark.cases for check in case.checks) and not problems:
            problems = [] if (found := await check_sandbox(sandbox)).ok else [f"its checks need it. {explain(found)}"]
        for problem in problems:
            raise ConfigurationError(f"an evaluation runs code only in the sandbox, and {problem}")
        grader = Grader(await stack.enter_async_context(open_sandbox(sandbox)), folder / "checks", policy.check_seconds)
        laboratory = Laboratory(control, lineage.tenant_id, benchmark, grader, trio.CapacityLimiter(concurrency))
        for sitting in sittings:
            await laboratory.seat(sitting, lineage, policy.budget)
        await laboratory.allow(sittings[0].id)
        await stack.enter_async_context(open_services(worker.serve))
        yield laboratory


@contextlib.contextmanager
def _only_user_of(folder: Path) -> Iterator[None]:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = (folder / "evaluation.lock").open("w")
    except OSError as error:
        raise ConfigurationError(f"cannot keep results in {folder}: {error.strerror}") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Conflict("this evaluation is already running in another process") from None
        yield

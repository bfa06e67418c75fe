"""Evaluating an agent: as it is, or against a candidate strategy, which is activated if it earns that."""

import contextlib
import itertools
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from pathlib import Path
from typing import Unpack

import attrs
import msgspec
import trio

from appliance.control.plane import ControlPlane
from appliance.control.strategies import Candidate, add, tenant_for
from appliance.domain.agents import DEFAULT_AGENT, Agent
from appliance.domain.codec import digest
from appliance.domain.errors import InvalidRequest, NotFound
from appliance.domain.evaluations import Conclusion, Report, Split
from appliance.domain.events import timestamp
from appliance.domain.requests import Identity
from appliance.domain.strategies import Lineage, Strategy
from appliance.eval import judging
from appliance.eval.benchmark import Benchmark
from appliance.eval.laboratory import Finding, Laboratory, Sitting, WorkerOptions, open_laboratory
from appliance.eval.statistics import SIGNIFICANCE, chance_of_lead
from appliance.models.settings import ModelSettings
from appliance.storage import evaluations, strategies
from appliance.storage.writes import Point, Write
from appliance.worker.equipment import DEFAULT_MODEL, FALLBACK_MODEL


class Options(WorkerOptions, total=False):
    # The identity's own, unless given.
    tenant_id: str | None
    # The folder under which each evaluation gets its own.
    results: str | Path | None
    # Given the number of trials that are over, and of all.
    on_progress: Callable[[int, int], None]


class Evaluation:
    """One benchmark, on one agent as it stands now."""

    def __init__(self, control: ControlPlane, benchmark: Benchmark, lineage: Lineage, options: Options) -> None:
        self._setup = control.setup
        self._benchmark = benchmark
        self.lineage = lineage
        self.baseline = self.strategy(lineage.active) if lineage.active else None
        self._for_worker = options.copy()
        self._for_worker.pop("tenant_id", None)
        self._results = Path(self._for_worker.pop("results", None) or self._setup.folders.homes_root / ".evaluations")
        self._on_progress = self._for_worker.pop("on_progress", lambda done, total: None)
        self._terms = self._setup.roster.terms(Identity(lineage.tenant_id, "evaluation"), lineage.agent_id)
        named = {DEFAULT_MODEL: options.get("model"), FALLBACK_MODEL: options.get("fallback")}
        self._models = {
            name: model.name if isinstance(model, ModelSettings) else model.profile.name
            for name, model in {**named, **options.get("models", {})}.items()
            if model
        }

    @classmethod
    async def of(
        cls, control: ControlPlane, identity: Identity, benchmark: Benchmark, options: Options
    ) -> "Evaluation":
        tenant = tenant_for(identity, options.get("tenant_id"))
        control.setup.roster.terms(identity, benchmark.agent)
        return cls(
            control, benchmark, await control.setup.store.read(strategies.read, tenant, benchmark.agent), options
        )

    def strategy(self, version: int) -> Strategy:
        if not 0 < version <= len(self.lineage.strategies):
            raise NotFound(f"the agent `{self.lineage.agent_id}` has no strategy with the version {version}")
        return self.lineage.strategies[version - 1]

    def id_for(self, *purpose: object) -> str:
        """The same for the same work, which is what resumes it. Trials are never mixed across a change of these."""
        setup, lineage = self._setup, self.lineage
        tools = sorted(tool.contract for tool in setup.tools.values())
        agent = (
            self._terms.agent,
            self._terms.tenant,
            dict(setup.roster.roles),
            setup.builtin_tools,
            tools,
            self._models,
        )
        baseline = lineage.tenant_id, lineage.history, self.baseline
        return f"e-{digest(self._benchmark.hash, agent, baseline, purpose)[:16]}"

    def folder_of(self, id: str) -> Path:
        return self._results.expanduser().resolve() / id

    @contextlib.asynccontextmanager
    async def sit(
        self, id: str, arms: Sequence[Strategy | None], more_agents: Mapping[str, Agent]
    ) -> AsyncIterator[tuple[Laboratory, list[Finding]]]:
        """The arms take turns, so that a provider's good or bad hour falls on both."""
        benchmark, folder = self._benchmark, self.folder_of(id)
        sittings = [
            Sitting(case, repetition, strategy)
            for repetition in range(1, benchmark.repetitions + 1)
            for case in benchmark.cases
            for strategy in arms
        ]
        findings: dict[str, Finding] = {}

        async def grade(sitting: Sitting) -> None:
            findings[sitting.id] = await laboratory.grade(sitting)
            self._on_progress(len(findings), len(sittings))

        opening = open_laboratory(self._setup, folder, benchmark, self.lineage, sittings, self._for_worker, more_agents)
        async with opening as laboratory:
            frozen = attrs.evolve(benchmark, source=None)
            (folder / "benchmark.json").write_bytes(msgspec.json.format(msgspec.json.encode(frozen)))
            self._on_progress(0, len(sittings))
            async with trio.open_nursery() as nursery:
                for sitting in sittings:
                    nursery.start_soon(grade, sitting)
            yield laboratory, [findings[sitting.id] for sitting in sittings]

    async def report(self, id: str, candidate: Strategy | None) -> Report:
        benchmark, lineage = self._benchmark, self.lineage
        compared = [self.baseline, *filter(None, [candidate])]
        async with self.sit(id, compared, {}) as (_, findings):
            arms = []
            for strategy in compared:
                own = [finding for finding in findings if finding.sitting.strategy is strategy]
                version = strategy.version if strategy else None
                arms.append(judging.arm_of(version, [f.trial for f in own], [f.state.usage for f in own]))
        chance = None
        if (judgement := judging.unfinished([finding.trial for finding in findings])) is None:
            if candidate:
                judgement, chance = judging.judge_candidate(arms[0], arms[1], benchmark.repetitions)
            else:
                judgement = judging.judge_alone(arms[0], benchmark.pass_rate)
        model = self._models[self._terms.agent.model or DEFAULT_MODEL]
        about = id, lineage.tenant_id, lineage.agent_id, benchmark.name, benchmark.hash, model, timestamp(time.time())
        return Report(*about, str(self.folder_of(id)), *judgement, arms[0], arms[1] if candidate else None, chance)


async def add_strategy(
    control: ControlPlane, identity: Identity, text: str, *, agent_id: str = DEFAULT_AGENT, tenant_id: str | None = None
) -> Strategy:
    """Add a candidate, which is inactive until `evaluate` accepts it."""
    return await add(control, identity, Candidate(text=text, agent_id=agent_id, tenant_id=tenant_id))


async def evaluate(
    control: ControlPlane,
    identity: Identity,
    benchmark: Benchmark,
    *,
    candidate: int | None = None,
    **options: Unpack[Options],
) -> Report:
    """Run a benchmark with `control`'s agents and tools, but none of its data, and keep the report there.

    With `candidate`, that version is compared with the active strategy, and activated if it is accepted.
    An evaluation that was interrupted, or that ran out of budget, goes on when it is asked for again.
    """
    evaluation, store = await Evaluation.of(control, identity, benchmark, options), control.setup.store
    lineage = evaluation.lineage
    strategy = None if candidate is None else evaluation.strategy(candidate)
    if strategy:
        _check_comparable(benchmark, lineage, strategy)
    for attempt in itertools.count():
        id = evaluation.id_for(strategy, attempt)
        known = await store.read(evaluations.find, lineage.tenant_id, id)
        if known is None or known.conclusion is Conclusion.UNFINISHED:
            break
        # Asking until the noise is favourable would get any candidate accepted.
        if strategy:
            return known
    report, by = await evaluation.report(id, strategy), identity.principal_id
    return await store.write(Write(Point.UPKEEP, lambda tx: evaluations.record(tx, report, lineage, by)))


def _check_comparable(benchmark: Benchmark, lineage: Lineage, candidate: Strategy) -> None:
    if candidate.version == lineage.active:
        raise InvalidRequest(f"version {candidate.version} is already the active strategy")
    target, holdout, repetitions = *map(benchmark.cases_of, Split), benchmark.repetitions
    if not (target and holdout):
        raise InvalidRequest('a candidate needs a benchmark with both target cases and `split = "holdout"` cases')
    if chance_of_lead([(0, repetitions)] * len(target), repetitions) > SIGNIFICANCE:
        raise InvalidRequest("with so few target trials, no result could be told from noise: add cases or repetitions")
    for case in holdout:
        if case.fingerprint in candidate.seen:
            raise InvalidRequest(f"this candidate was proposed from the case `{case.id}`, so that is no holdout for it")

"""A claimed run, with everything that its steps need."""

import enum
import functools
import time
from typing import TYPE_CHECKING

import attrs

from appliance.domain.budgets import Budget, Shortfall
from appliance.domain.requests import Permission
from appliance.domain.runs import Result
from appliance.domain.waits import Wait, WaitKind
from appliance.storage import claims, endings, ledger, teams, waits
from appliance.storage.lease import Change, Lease, apply_change
from appliance.storage.rows import RunRow
from appliance.storage.transaction import Transaction
from appliance.storage.writes import Point
from appliance.tools.context import RunContext
from appliance.tools.definition import Tool
from appliance.tools.desk import Desk
from appliance.worker.conversation import Conversation, size_of

if TYPE_CHECKING:
    from appliance.worker.equipment import Equipment

_DAY = 24 * 3600


class Stop(enum.Enum):
    """Why a step did not lead on to the next. Suspension is a returned value."""

    RELEASED = "the run has ended, parked or gone back to the queue"
    STALE = "the journal must be read again"


class ActiveRun:
    def __init__(self, equipment: "Equipment", lease: Lease, conversation: Conversation, strategy: str | None) -> None:
        setup, run, session = equipment.setup, lease.run, lease.session
        self.equipment = equipment
        self.policy = equipment.policy
        self.lease = lease
        self.conversation = conversation
        self.request = request = conversation.request
        identity = run.identity
        self.terms = setup.roster.terms(identity, run.agent_id)
        default = Permission.ASK if session.workspace else Permission.AUTO
        self.permission = self.terms.permission(request.permission, default)
        if run.parent:
            # Its root's budget is enforced where attempts are reserved.
            self.budget = Budget()
        else:
            budget = self.terms.budget(request.budget, self.policy.budget)
            self.budget = run.raised.over(budget) if run.raised else budget
        self.kit = equipment.kit(self.terms, run.roles, self.permission)
        if strategy:
            self.instruct(strategy)
        self.repairs = run.repairs
        self.context = RunContext(
            identity,
            run.id,
            run.session_id,
            run.agent_id,
            request.text,
            request.metadata or {},
            session.key,
            functools.partial(setup.folders.path, session),
        )
        self.cell_running = False

    def instruct(self, more: str) -> None:
        instructions = f"{self.kit.instructions}\n\n{more}"
        self.kit = attrs.evolve(self.kit, instructions=instructions, size=self.kit.size + size_of(more))

    async def desk(self, tool: Tool | None) -> Desk:
        return await self.equipment.workshop.desk(self.lease.run, self.lease.session, self.permission, tool)

    def progress(self, change: Change) -> Change:
        """A change that shows that the run is getting somewhere."""
        return functools.partial(_progress, change, self.conversation.turn)

    async def complete(self, result: Result, *before: Change) -> Stop:
        return await self._release(Point.FINISH, *before, functools.partial(endings.complete, result=result), mail=True)

    async def fail(self, code: str, message: str) -> Stop:
        return await self.end_in_failure(Result.failure(code, message))

    async def end_in_failure(self, result: Result) -> Stop:
        return await self._release(Point.FINISH, ledger.withdraw, functools.partial(endings.fail, result=result))

    async def await_team(self, *before: Change) -> Stop:
        return await self._release(Point.PARK, *before, teams.await_team, mail=True)

    async def defer(self, seconds: float, reason: str) -> Stop:
        deferral = functools.partial(claims.defer, seconds=seconds, reason=reason)
        return await self._release(Point.REQUEUE, ledger.withdraw, deferral)

    async def park(self, on: Wait, opening: list[Wait], *before: Change) -> Stop:
        timed = [(wait, self._timeout_of(wait)) for wait in opening]
        return await self._release(Point.PARK, *before, functools.partial(waits.park, on=on.id, opening=timed))

    async def park_for_budget(self, shortfall: Shortfall) -> Stop:
        run = self.lease.run
        wait = Wait(WaitKind.BUDGET, run.id, run.session_id, shortfall.describe(), shortfall=shortfall)
        return await self.park(wait, [wait])

    async def _release(self, point: Point, *changes: Change, mail: bool = False) -> Stop:
        released = await self.lease.commit(point, *changes, unless_stale=True, unless_mail=mail)
        return Stop.RELEASED if released else Stop.STALE

    def _timeout_of(self, wait: Wait) -> float | None:
        if wait.shortfall and wait.shortfall.daily:
            return _DAY - time.time() % _DAY
        return self.request.wait_timeout or self.policy.wait_timeouts.get(wait.kind)


def _progress(change: Change, turn: int, tx: Transaction, run: RunRow) -> None:
    run.turn, run.strikes, run.outage_since = turn, 0, None
    apply_change(tx, run, change)

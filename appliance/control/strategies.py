"""What an operator can ask about strategies and evaluations. Nothing here activates: only an evaluation does."""

from typing import Annotated

import attrs
import msgspec

from appliance.control.plane import ControlPlane
from appliance.control.validation import MAX_PAGE
from appliance.domain.agents import DEFAULT_AGENT
from appliance.domain.codec import well_formed
from appliance.domain.errors import Forbidden, TooLarge
from appliance.domain.evaluations import Report
from appliance.domain.requests import OPERATOR, Identity, check_id, check_text, is_id
from appliance.domain.strategies import MAX_STRATEGY_CHARACTERS, Activation, Lineage, Strategy
from appliance.storage import evaluations, strategies
from appliance.storage.database import Connection
from appliance.storage.states import not_found
from appliance.storage.writes import Point, Write


@attrs.frozen(kw_only=True)
class InTenant:
    # The caller's own, unless given.
    tenant_id: str | None = None


@attrs.frozen(kw_only=True)
class Candidate(InTenant):
    text: str
    agent_id: str = DEFAULT_AGENT


@attrs.frozen(kw_only=True)
class Rollback(InTenant):
    # The active one, which is to be taken back.
    version: int
    agent_id: str = DEFAULT_AGENT


@attrs.frozen(kw_only=True)
class ReportPage(InTenant):
    limit: Annotated[int, msgspec.Meta(ge=1, le=MAX_PAGE)] = 100
    offset: Annotated[int, msgspec.Meta(ge=0, lt=2**31)] = 0


@attrs.frozen(kw_only=True)
class ReportId(InTenant):
    evaluation_id: str


def tenant_for(identity: Identity, tenant_id: str | None) -> str:
    if not identity.operator:
        raise Forbidden("only the operator can work with strategies and evaluations")
    if tenant_id in (None, identity.tenant_id):
        return identity.tenant_id
    if identity != OPERATOR:
        raise Forbidden("only the appliance's own operator can name another tenant")
    return attrs.evolve(identity, tenant_id=str(tenant_id)).tenant_id


async def list_lineages(control: ControlPlane, identity: Identity, asked: InTenant) -> list[Lineage]:
    tenant = tenant_for(identity, asked.tenant_id)

    def read(connection: Connection) -> list[Lineage]:
        return [strategies.read(connection, tenant, agent) for agent in strategies.agents_of(connection, tenant)]

    return await control.setup.store.read(read)


async def add(control: ControlPlane, identity: Identity, asked: Candidate, seen: tuple[str, ...] = ()) -> Strategy:
    """With `seen`, it is the proposer's."""
    tenant, text = tenant_for(identity, asked.tenant_id), well_formed(asked.text).replace("\r\n", "\n").strip()
    if len(text) > MAX_STRATEGY_CHARACTERS:
        raise TooLarge(f"a strategy may have {MAX_STRATEGY_CHARACTERS:,} characters, and this has {len(text):,}")
    check_text("the strategy's text", text)
    check_id("agent_id", asked.agent_id)
    control.setup.roster.terms(identity, asked.agent_id)
    author = "the proposer" if seen else identity.principal_id
    return await control.setup.store.write(
        Write(Point.UPKEEP, lambda tx: strategies.add(tx, tenant, asked.agent_id, text, author, seen))
    )


async def roll_back(control: ControlPlane, identity: Identity, asked: Rollback) -> Activation:
    tenant, by = tenant_for(identity, asked.tenant_id), identity.principal_id
    check_id("agent_id", asked.agent_id)
    return await control.setup.store.write(
        Write(Point.UPKEEP, lambda tx: strategies.roll_back(tx, tenant, asked.agent_id, asked.version, by))
    )


async def list_reports(control: ControlPlane, identity: Identity, asked: ReportPage) -> list[Report]:
    tenant = tenant_for(identity, asked.tenant_id)
    return await control.setup.store.read(evaluations.list_reports, tenant, asked.limit, asked.offset)


async def read_report(control: ControlPlane, identity: Identity, asked: ReportId) -> Report:
    tenant, id = tenant_for(identity, asked.tenant_id), asked.evaluation_id
    if is_id(id) and (report := await control.setup.store.read(evaluations.find, tenant, id)):
        return report
    raise not_found("evaluation", id)

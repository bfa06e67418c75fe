"""Every operation that an interface offers, declared once. Routes and clients are made from this table."""

import enum
from collections.abc import Awaitable, Callable, Mapping
from typing import Annotated, Any, Generic, Literal, TypeVar, get_type_hints

import attrs
import msgspec

from appliance.control import keys, strategies, tokens
from appliance.control import memory_queries as asking
from appliance.control.plane import ControlPlane
from appliance.control.tokens import IssuedToken, TokenRequest
from appliance.control.validation import check_seconds, parse
from appliance.domain import memory
from appliance.domain.deliveries import DeliveryState
from appliance.domain.errors import Forbidden
from appliance.domain.evaluations import Report
from appliance.domain.keys import Key, Spend
from appliance.domain.requests import Identity, Request
from appliance.domain.rewinds import Rewind, RewindPoint
from appliance.domain.runs import RunState
from appliance.domain.sessions import SessionSummary
from appliance.domain.strategies import Activation, Lineage, Strategy
from appliance.domain.waits import Answer, Rule, Wait
from appliance.storage.tokens import Token

Input = TypeVar("Input")
Output = TypeVar("Output")
Method = Literal["GET", "POST", "DELETE"]
Handler = Callable[[ControlPlane, Identity, Input], Awaitable[Output]]


class Caller(enum.Enum):
    """Who may call an operation. Whose records they reach is for the control plane to check."""

    PRINCIPAL = enum.auto()
    OPERATOR = enum.auto()


@attrs.frozen
class Operation(Generic[Output]):
    name: str
    method: Method
    # Below /api/v1. Each `{placeholder}` is a field of the input.
    path: str
    input: type
    output: type[Output]
    caller: Caller
    handler: Handler[Any, Output]

    @property
    def reads_only(self) -> bool:
        return self.method == "GET"

    async def call(
        self, control: ControlPlane, identity: Identity, fields: Mapping[str, Any], *, strict: bool = True
    ) -> Output:
        if self.caller is Caller.OPERATOR and not identity.operator:
            raise Forbidden(f"only the operator can call {self.name}")
        return await self.handler(control, identity, parse(self.input, fields, strict=strict))


OPERATIONS: dict[str, Operation[Any]] = {}


def operation(
    name: str, method: Method, path: str, caller: Caller = Caller.PRINCIPAL
) -> Callable[[Handler[Input, Output]], Operation[Output]]:
    """Add a handler to the table. The annotations of its `given` and its result are the input and the output."""

    def declare(handler: Handler[Input, Output]) -> Operation[Output]:
        types = get_type_hints(handler)
        declared = OPERATIONS[name] = Operation(name, method, path, types["given"], types["return"], caller, handler)
        return declared

    return declare


@attrs.frozen
class Nothing:
    pass


@attrs.frozen
class Page:
    limit: int = 100
    offset: int = 0


@attrs.frozen
class RunId:
    run_id: str


@attrs.frozen
class RunQuery(RunId):
    wait: float = 0.0


@attrs.frozen
class Revision(RunId):
    text: str
    id: str | None = None


@attrs.frozen
class WaitId:
    wait_id: str


@attrs.frozen(kw_only=True)
class WaitAnswer(Answer):
    wait_id: str


@attrs.frozen
class SessionSearch(Page):
    search: str = ""


@attrs.frozen
class SessionId:
    session_id: str


@attrs.frozen
class SessionTitle(SessionId):
    title: str


@attrs.frozen
class NewSession:
    id: str | None = None
    workspace: str | None = None
    mcp: dict[str, Any] | None = attrs.field(default=None, repr=False)


@attrs.frozen
class SessionQuery(SessionId):
    before: Annotated[int, msgspec.Meta(ge=1)] | None = None


@attrs.frozen(kw_only=True)
class RewindQuery(RewindPoint):
    session_id: str


@attrs.frozen(kw_only=True)
class RewindOrder(RewindQuery):
    # The preview's.
    id: str


@attrs.frozen
class RuleId:
    rule_id: str


@attrs.frozen
class TokenId:
    token_id: str


@operation("runs.create", "POST", "/runs")
async def create_run(control: ControlPlane, identity: Identity, given: Request) -> RunState:
    """Accept a request. Sending it again under the same `id` returns the same run."""
    return await control.enqueue(identity, **attrs.asdict(given, recurse=False))


@operation("runs.read", "GET", "/runs/{run_id}")
async def read_run(control: ControlPlane, identity: Identity, given: RunQuery) -> RunState:
    """A run's state, held for up to `wait` seconds until it ends or needs a person."""
    check_seconds("wait", given.wait)
    return await control.wait(identity, given.run_id, given.wait)


@operation("runs.cancel", "POST", "/runs/{run_id}/cancel")
async def cancel_run(control: ControlPlane, identity: Identity, given: RunId) -> RunState:
    """Stop a run, and close its approvals and questions."""
    return await control.cancel(identity, given.run_id)


@operation("runs.retry", "POST", "/runs/{run_id}/retry")
async def retry_run(control: ControlPlane, identity: Identity, given: RunId) -> RunState:
    """Queue a failed run again, to go on from where it stopped."""
    return await control.retry(identity, given.run_id)


@operation("runs.revise", "POST", "/runs/{run_id}/revise")
async def revise_run(control: ControlPlane, identity: Identity, given: Revision) -> RunState:
    """Steer a run: interrupt its generation, void its approvals, and give the model this text."""
    return await control.revise(identity, given.run_id, given.text, given.id)


@operation("deliveries.list", "GET", "/runs/{run_id}/deliveries")
async def list_deliveries(control: ControlPlane, identity: Identity, given: RunId) -> list[DeliveryState]:
    """What each receiver was told about a run, or has yet to be."""
    return await control.list_deliveries(identity, given.run_id)


@operation("deliveries.retry", "POST", "/runs/{run_id}/deliveries/retry")
async def retry_deliveries(control: ControlPlane, identity: Identity, given: RunId) -> RunState:
    """Send a run's failed deliveries again, under the same ids."""
    return await control.retry_deliveries(identity, given.run_id)


@operation("waits.list", "GET", "/waits")
async def list_waits(control: ControlPlane, identity: Identity, given: Page) -> list[Wait]:
    """The open waits, oldest first."""
    return await control.list_waits(identity, given.limit, given.offset)


@operation("waits.read", "GET", "/waits/{wait_id}")
async def read_wait(control: ControlPlane, identity: Identity, given: WaitId) -> Wait:
    """One wait, open or closed."""
    return await control.read_wait(identity, given.wait_id)


@operation("waits.answer", "POST", "/waits/{wait_id}")
async def answer_wait(control: ControlPlane, identity: Identity, given: WaitAnswer) -> RunState:
    """Answer a wait. The first answer wins, and repeating it is harmless."""
    return await control.answer(identity, **attrs.asdict(given, recurse=False))


@operation("sessions.create", "POST", "/sessions")
async def create_session(control: ControlPlane, identity: Identity, given: NewSession) -> SessionSummary:
    """Set a session up ahead of its first request. Sending it again under the same `id` returns the same one."""
    return await control.create_session(identity, given.id, given.workspace, given.mcp)


@operation("sessions.list", "GET", "/sessions")
async def list_sessions(control: ControlPlane, identity: Identity, given: SessionSearch) -> list[SessionSummary]:
    """The sessions, the most recently active first. Every word of `search` must be in the title or the id."""
    return await control.list_sessions(identity, given.limit, given.offset, given.search)


@operation("sessions.rename", "POST", "/sessions/{session_id}/rename")
async def rename_session(control: ControlPlane, identity: Identity, given: SessionTitle) -> SessionSummary:
    """Give a session another title."""
    return await control.rename_session(identity, given.session_id, given.title)


@operation("sessions.delete", "DELETE", "/sessions/{session_id}")
async def delete_session(control: ControlPlane, identity: Identity, given: SessionId) -> Nothing:
    """Cancel what a session is running, and remove all of it. A host folder is left alone."""
    await control.delete_session(identity, given.session_id)
    return Nothing()


@operation("agents.list", "GET", "/agents")
async def list_agents(control: ControlPlane, identity: Identity, given: Nothing) -> list[str]:
    """The names that `agent_id` can have."""
    return control.list_agents()


@operation("sessions.read", "GET", "/sessions/{session_id}")
async def read_session(control: ControlPlane, identity: Identity, given: SessionQuery) -> msgspec.Raw:
    """A `session_runtime_state` frame. Its `before` leads to the page of older records."""
    return msgspec.Raw((await control.read_session(identity, given.session_id, given.before)).json)


@operation("rewinds.preview", "GET", "/sessions/{session_id}/rewind")
async def preview_rewind(control: ControlPlane, identity: Identity, given: RewindQuery) -> Rewind:
    """What going back to before `run_id` (or a `turn` of it), or an `undo` of an earlier rewind, would do."""
    return await control.preview_rewind(identity, **attrs.asdict(given))


@operation("rewinds.create", "POST", "/sessions/{session_id}/rewind")
async def rewind(control: ControlPlane, identity: Identity, given: RewindOrder) -> Rewind:
    """Carry out the preview with this `id`. It never overwrites what someone else has changed."""
    return await control.rewind(identity, **attrs.asdict(given))


@operation("rules.list", "GET", "/rules")
async def list_rules(control: ControlPlane, identity: Identity, given: Nothing) -> list[Rule]:
    """The saved approvals."""
    return await control.list_rules(identity)


@operation("rules.revoke", "DELETE", "/rules/{rule_id}")
async def revoke_rule(control: ControlPlane, identity: Identity, given: RuleId) -> Nothing:
    """Revoke a saved approval. One that is already gone stays gone."""
    await control.revoke_rule(identity, given.rule_id)
    return Nothing()


@operation("strategies.list", "GET", "/strategies", Caller.OPERATOR)
async def list_strategies(control: ControlPlane, identity: Identity, given: strategies.InTenant) -> list[Lineage]:
    """Each agent's strategies, the active one, and the history of activations."""
    return await strategies.list_lineages(control, identity, given)


@operation("strategies.add", "POST", "/strategies", Caller.OPERATOR)
async def add_strategy(control: ControlPlane, identity: Identity, given: strategies.Candidate) -> Strategy:
    """Add a candidate, which is inactive until an evaluation accepts it. The same text is the same version."""
    return await strategies.add(control, identity, given)


@operation("strategies.rollback", "POST", "/strategies/rollback", Caller.OPERATOR)
async def roll_back_strategy(control: ControlPlane, identity: Identity, given: strategies.Rollback) -> Activation:
    """Take back the active `version`, for the one that it replaced. Runs that have started keep theirs."""
    return await strategies.roll_back(control, identity, given)


@operation("evaluations.list", "GET", "/evaluations", Caller.OPERATOR)
async def list_evaluations(control: ControlPlane, identity: Identity, given: strategies.ReportPage) -> list[Report]:
    """The reports of evaluations, the latest first, without their trials."""
    return await strategies.list_reports(control, identity, given)


@operation("evaluations.read", "GET", "/evaluations/{evaluation_id}", Caller.OPERATOR)
async def read_evaluation(control: ControlPlane, identity: Identity, given: strategies.ReportId) -> Report:
    """One report, with its trials."""
    return await strategies.read_report(control, identity, given)


@operation("memory.scopes", "GET", "/memory/scopes")
async def list_memory_scopes(control: ControlPlane, identity: Identity, given: Nothing) -> list[memory.ScopeSummary]:
    """The scopes of memory that the caller can use, the default first."""
    return await control.memory.list_scopes(identity)


@operation("memory.list", "GET", "/memory/documents")
async def list_memory(control: ControlPlane, identity: Identity, given: asking.DocumentPage) -> list[memory.Document]:
    """A scope's documents by path, without their bodies."""
    return await control.memory.list_documents(identity, **attrs.asdict(given))


@operation("memory.search", "GET", "/memory/search")
async def search_memory(control: ControlPlane, identity: Identity, given: asking.MemorySearch) -> list[memory.Match]:
    """The documents that answer a question best. Without `scope`, from all of the caller's scopes."""
    return await control.memory.search(identity, **attrs.asdict(given))


@operation("memory.read", "GET", "/memory/document")
async def read_memory(control: ControlPlane, identity: Identity, given: asking.VersionQuery) -> memory.Document:
    """A document with its body, by default as it is now."""
    return await control.memory.read(identity, **attrs.asdict(given))


@operation("memory.write", "POST", "/memory/document")
async def write_memory(control: ControlPlane, identity: Identity, given: memory.Edit) -> memory.Document:
    """Add a version, in which what is left out stays as it is. One that would change nothing is not added."""
    return await control.memory.write(identity, **attrs.asdict(given))


@operation("memory.history", "GET", "/memory/history")
async def memory_history(control: ControlPlane, identity: Identity, given: asking.VersionPage) -> list[memory.Document]:
    """A document's versions with their origins, the latest first."""
    return await control.memory.history(identity, **attrs.asdict(given))


@operation("memory.diff", "GET", "/memory/diff")
async def diff_memory(control: ControlPlane, identity: Identity, given: asking.VersionPair) -> memory.Difference:
    """A unified diff between two versions, by default the last two."""
    return await control.memory.diff(identity, **attrs.asdict(given))


@operation("memory.restore", "POST", "/memory/restore")
async def restore_memory(control: ControlPlane, identity: Identity, given: asking.Restoration) -> memory.Document:
    """Add a version with the text of an earlier one."""
    return await control.memory.restore(identity, **attrs.asdict(given))


@operation("memory.forget", "POST", "/memory/forget")
async def forget_memory(control: ControlPlane, identity: Identity, given: memory.Address) -> memory.Forgotten:
    """Erase a document, its versions, and its copies in every session. It answers when all of that is done."""
    return await control.memory.forget(identity, **attrs.asdict(given))


@operation("tokens.create", "POST", "/tokens", Caller.OPERATOR)
async def create_token(control: ControlPlane, identity: Identity, given: TokenRequest) -> IssuedToken:
    """Issue a token for a principal, or a service token. Its secret is shown this once."""
    return await tokens.issue(control.setup.store, given)


@operation("tokens.list", "GET", "/tokens", Caller.OPERATOR)
async def list_tokens(control: ControlPlane, identity: Identity, given: Nothing) -> list[Token]:
    """The issued tokens, without their secrets."""
    return await tokens.list_tokens(control.setup.store)


@operation("tokens.revoke", "DELETE", "/tokens/{token_id}", Caller.OPERATOR)
async def revoke_token(control: ControlPlane, identity: Identity, given: TokenId) -> Nothing:
    """Revoke a token, and end its open streams. One that is already gone stays gone."""
    await tokens.revoke(control.setup.store, given.token_id)
    return Nothing()


@operation("keys.create", "POST", "/keys", Caller.OPERATOR)
async def create_key(control: ControlPlane, identity: Identity, given: keys.KeyRequest) -> keys.IssuedKey:
    """Issue a virtual key for the LLM gateway. Its secret is shown this once."""
    return await keys.issue(control.setup.store, given)


@operation("keys.list", "GET", "/keys", Caller.OPERATOR)
async def list_keys(control: ControlPlane, identity: Identity, given: Nothing) -> list[Key]:
    """The virtual keys, newest first, each with its usage in its budget's current period."""
    return await keys.list_keys(control.setup.store)


@operation("keys.change", "POST", "/keys/{key_id}", Caller.OPERATOR)
async def change_key(control: ControlPlane, identity: Identity, given: keys.KeyChange) -> Key:
    """Replace those of a key's terms that are given."""
    return await keys.change(control.setup.store, given)


@operation("keys.revoke", "DELETE", "/keys/{key_id}", Caller.OPERATOR)
async def revoke_key(control: ControlPlane, identity: Identity, given: keys.KeyId) -> Key:
    """Revoke a key for good, and end its calls. What it spent stays on record."""
    return await keys.revoke(control.setup.store, given.key_id)


@operation("spend.list", "GET", "/spend", Caller.OPERATOR)
async def list_spend(control: ControlPlane, identity: Identity, given: keys.SpendQuery) -> list[Spend]:
    """The gateway's usage by key, model and UTC day, the latest day first."""
    return await keys.list_spend(control.setup.store, given)

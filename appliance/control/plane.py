"""The control plane: everything that a caller can ask, checked against who is asking. It claims no work."""

import contextlib
import functools
import math
import time
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO, Literal, TypeVar, Unpack

import attrs
import platformdirs
import trio

from appliance.control import rewinding
from appliance.control.attachments import store_attachments
from appliance.control.courier import Courier, Receiver, Retries, callback_receiver
from appliance.control.erasure import erase_files
from appliance.control.folders import Folders
from appliance.control.memory import Memory
from appliance.control.memory_access import Access, MemorySettings
from appliance.control.memory_erasure import keep_finishing_erasures
from appliance.control.streams import AllSessionsStream, SessionStream
from appliance.control.validation import (
    MAX_PAGE,
    RequestOptions,
    check_page,
    check_seconds,
    host_folder,
    parse,
    parse_request,
)
from appliance.control.webhooks import Webhook, WebhookSender
from appliance.domain.agents import Agent, Roster, Tenant
from appliance.domain.deliveries import Delivery, DeliveryState
from appliance.domain.errors import ConfigurationError, Forbidden, InvalidRequest, NotFound
from appliance.domain.events import Frame
from appliance.domain.outcomes import Artifact
from appliance.domain.requests import Identity, check_id, check_text, is_id
from appliance.domain.rewinds import Rewind, RewindPoint
from appliance.domain.runs import RunState
from appliance.domain.sessions import UNTITLED, SessionSummary, title_from
from appliance.domain.teams import Role
from appliance.domain.waits import Answer, Rule, Wait, check_answer
from appliance.storage import answers, endings, intake, journal, outbox, products, rules, sessions, states
from appliance.storage.database import sqlite_path
from appliance.storage.rows import RunRow, SessionRow, name_of
from appliance.storage.store import POLL_INTERVAL, Store, open_store
from appliance.storage.tasks import open_services
from appliance.storage.transaction import Transaction
from appliance.storage.writes import Point, Write
from appliance.tools.context import RunContext
from appliance.tools.definition import Tool

T = TypeVar("T")

# For every caller, for none, or for operators. A tenant also gets those that its `tools` name.
BuiltinTools = bool | Literal["operator"]
ContextProvider = Callable[[RunContext], Any]


@attrs.frozen
class Setup:
    """What a control plane shares with its workers."""

    store: Store
    tools: Mapping[str, Tool]
    roster: Roster
    context_provider: ContextProvider | None
    folders: Folders
    builtin_tools: BuiltinTools
    # Where processes that share this machine keep their lock files.
    locks: Path
    memory: Access


class ControlPlane:
    def __init__(self, setup: Setup, workspace: str | None) -> None:
        self.setup = setup
        self._store = setup.store
        self._workspace = workspace
        self.memory = Memory(setup.store, setup.memory)

    async def enqueue(self, identity: Identity, text: str, **options: Unpack[RequestOptions]) -> RunState:
        """Accept a request. Sending it again under the same `id` returns the same run."""
        request = parse_request(identity, text, options)
        self.setup.roster.terms(identity, request.agent_id).check(request.permission, request.budget)
        files = []
        if request.attachments:
            run_id, session_id = intake.ids_of(request)
            blobs = self.setup.folders.blobs_of(identity.tenant_id, session_id)
            files = await trio.to_thread.run_sync(store_attachments, blobs, request.attachments)
            request = attrs.evolve(request, id=run_id)
        workspace = self._workspace if identity.operator else None
        return await self._store.write(intake.enqueue(identity, request, workspace, files))

    async def read_run_state(self, identity: Identity, run_id: str) -> RunState:
        return (await self._store.read(states.find_run, identity, run_id))[1]

    async def wait(self, identity: Identity, run_id: str, timeout: float = math.inf) -> RunState:
        """The run's state once it has ended or needs a person, or as it is after `timeout` seconds."""
        check_seconds("timeout", timeout)
        feed = self._store.feed
        deadline = trio.current_time() + timeout
        while True:
            name = name_of(identity.tenant_id, run_id)
            with feed.watch(name) as waiter:
                ours = is_id(run_id) and feed.unsettled.get(name) == identity.principal_id
                if not ours or trio.current_time() >= deadline:
                    state = await self.read_run_state(identity, run_id)
                    if state.settled or trio.current_time() >= deadline:
                        return state
                    if state.id != run_id:
                        run_id = state.id
                        continue
                    # What it heard during the read may be older than the read.
                    if waiter.woken.is_set:
                        continue
                with trio.move_on_at(deadline) if timeout < math.inf else contextlib.nullcontext():
                    await waiter.woken.wait()
                if waiter.state is not None:
                    return waiter.state

    async def cancel(self, identity: Identity, run_id: str) -> RunState:
        """Stop a run, and close its approvals and questions. One that has ended stays as it is."""
        return await self._change(identity, run_id, Point.CANCEL, endings.cancel)

    async def retry(self, identity: Identity, run_id: str) -> RunState:
        """Queue a failed run again, to go on from where it stopped."""
        return await self._change(identity, run_id, Point.RETRY, endings.retry)

    async def revise(self, identity: Identity, run_id: str, text: str, id: str | None = None) -> RunState:
        """Steer a run: interrupt its generation, void its approvals, and give the model this text."""
        check_text("text", text)
        if id is not None:
            check_id("id", id)
        return await self._change(identity, run_id, Point.REVISE, functools.partial(intake.revise, text=text, id=id))

    async def answer(self, identity: Identity, wait_id: str, **fields: Any) -> RunState:
        """Answer a wait: `decision` (with `reason` or `remember`), `answer`, `happened` or `budget`."""
        given = parse(Answer, fields)
        row, run = await self._store.read(states.find_wait, identity, wait_id)
        check_answer(row.wait, given)
        if given.budget:
            if row.wait.shortfall and row.wait.shortfall.daily and not identity.operator:
                raise Forbidden("only the operator can raise a tenant's daily budget; it renews at 00:00 UTC")
            self.setup.roster.terms(identity, run.agent_id).check(None, given.budget)

        def apply(tx: Transaction) -> RunState:
            return answers.answer(tx, tx.run(run.key), row.key, given, identity.principal_id)

        state = await self._store.write(Write(Point.ANSWER, apply, run.key))
        if row.wait.shortfall and row.wait.shortfall.daily:
            others = await self._store.read(answers.waiting_for_the_day, run.tenant)
            retries = [(other.run, functools.partial(answers.try_budget_again, key=other.key)) for other in others]
            await self._store.change_each(Point.ANSWER, list(retries))
        return state

    async def read_wait(self, identity: Identity, wait_id: str) -> Wait:
        return (await self._store.read(states.find_wait, identity, wait_id))[0].wait

    async def list_waits(self, identity: Identity, limit: int = 100, offset: int = 0) -> list[Wait]:
        """The open waits, oldest first."""
        return await self._store.read(states.list_waits, identity, *check_page(limit, offset))

    async def list_sessions(
        self, identity: Identity, limit: int = 100, offset: int = 0, search: str = ""
    ) -> list[SessionSummary]:
        """The most recently active first. Every word of `search` must be in the title or the id."""
        page = check_page(limit, offset)
        found = await self._store.read(sessions.list_sessions, identity, *page, title_from(search, 400))
        return [states.summary(session) for session in found]

    async def create_session(
        self, identity: Identity, id: str | None = None, workspace: str | None = None, mcp: dict[str, Any] | None = None
    ) -> SessionSummary:
        """Set a session up ahead of its first request, as an editor does."""
        checked = parse_request(identity, UNTITLED, {"session_id": id, "workspace": workspace, "mcp": mcp})
        default = self._workspace if identity.operator else None
        _, session_id = intake.ids_of(checked)
        return await self._store.write(sessions.create(identity, session_id, checked.workspace, default, checked.mcp))

    async def rename_session(self, identity: Identity, session_id: str, title: str) -> SessionSummary:
        check_text("title", title := title_from(title, 200))
        session = await self._store.read(states.find_session, identity, session_id)
        return await self._change_session(session, functools.partial(sessions.rename, title=title))

    async def delete_session(self, identity: Identity, session_id: str) -> None:
        """Cancel what it is running, and remove its journal, artifacts and home. A host folder is left alone."""
        session = await self._store.read(states.find_session, identity, session_id)
        await self._change_session(session, sessions.cancel_all)
        # Files first: after a crash the session is still there to be deleted again.
        await erase_files(self.setup.folders, session)
        with contextlib.suppress(NotFound):
            await self._change_session(session, sessions.delete)

    def list_agents(self) -> list[str]:
        return self.setup.roster.agent_names

    async def read_session(self, identity: Identity, session_id: str, before: int | None = None) -> Frame:
        """A snapshot of the open and recent records. Its `before` leads to the page of older ones."""
        return await self._store.read(journal.snapshot, identity, session_id, before)

    @contextlib.asynccontextmanager
    async def follow(
        self, identity: Identity, session_id: str | None = None, after: int | None = None
    ) -> AsyncIterator[SessionStream | AllSessionsStream]:
        """Batches of frames: a snapshot, or the exact replay after a seq, then live.

        Without `session_id`: every session that the caller may see, each from a snapshot.
        """
        stream: SessionStream | AllSessionsStream
        if session_id is None:
            stream = AllSessionsStream(self._store, identity)
        else:
            session = await self._store.read(states.find_session, identity, session_id)
            stream = SessionStream(self._store, identity, session, after)
        with contextlib.closing(stream):
            yield stream

    async def open_artifact(self, identity: Identity, artifact_id: str) -> tuple[Artifact, BinaryIO]:
        """An artifact and its bytes, checked against its size and SHA-256. The caller closes the file."""
        artifact, session_id = await self._store.read(products.find_artifact, identity, artifact_id)
        blobs = self.setup.folders.blobs_of(identity.tenant_id, session_id)
        return artifact, await trio.to_thread.run_sync(blobs.open, artifact.sha256, artifact.size)

    async def preview_rewind(self, identity: Identity, session_id: str, **point: Any) -> Rewind:
        """What going back to before a `run_id` (or a `turn` of it), or to `undo` a rewind, would do."""
        return await rewinding.preview(self._store, self.setup.folders, identity, session_id, parse(RewindPoint, point))

    async def rewind(self, identity: Identity, session_id: str, id: str, **point: Any) -> Rewind:
        """Carry out the preview with this `id`. It never overwrites what someone else has changed."""
        where = parse(RewindPoint, point)
        return await rewinding.rewind(self._store, self.setup.folders, identity, session_id, where, id)

    async def list_rules(self, identity: Identity) -> list[Rule]:
        return await self._store.read(rules.list_rules, identity)

    async def revoke_rule(self, identity: Identity, rule_id: str) -> None:
        """A rule that is already gone stays gone."""
        await self._store.write(Write(Point.UPKEEP, lambda tx: rules.revoke(tx, identity, rule_id)))

    async def list_deliveries(self, identity: Identity, run_id: str) -> list[DeliveryState]:
        return await self._store.read(outbox.list_deliveries, identity, run_id)

    async def retry_deliveries(self, identity: Identity, run_id: str) -> RunState:
        """Send a run's failed deliveries again, under the same ids."""
        return await self._change(identity, run_id, Point.RETRY, outbox.retry)

    async def check_database(self) -> None:
        """Raises Unavailable."""
        await self._store.read(lambda connection: connection.query("select version from lingxi.version"))

    async def _change_session(self, session: SessionRow, change: Callable[[Transaction, SessionRow], T]) -> T:
        return await self._store.write(Write(Point.UPKEEP, lambda tx: change(tx, sessions.locked(tx, session))))

    async def _change(
        self, identity: Identity, run_id: str, point: Point, change: Callable[[Transaction, RunRow], T]
    ) -> T:
        run, _ = await self._store.read(states.find_run, identity, run_id)
        return await self._store.write(Write(point, lambda tx: change(tx, tx.run(run.key)), run.key))


def enqueue_in(connection: Any, identity: Identity, text: str, **options: Unpack[RequestOptions]) -> RunState:
    """Accept a request inside the caller's own transaction, so that it commits or rolls back with it.

    A plain blocking call that needs no control plane. `connection` is a psycopg 3 or sqlite3 connection
    to the appliance's database. The ceilings of agent and tenant are applied when the run starts.
    """
    request = parse_request(identity, text, options)
    if request.attachments:
        raise InvalidRequest("attachments are stored outside the database, so they need a control plane's enqueue")
    return intake.enqueue_within(connection, intake.enqueue(identity, request))


def default_data_folder() -> Path:
    return platformdirs.user_data_path("lingxi-appliance", appauthor=False)


@contextlib.asynccontextmanager
async def open_control_plane(
    database: str | None = None,
    *,
    tools: Iterable[Tool] = (),
    homes_root: str | Path | None = None,
    data: str | Path | None = None,
    workspace: str | Path | None = None,
    agents: Mapping[str, Agent] | None = None,
    tenants: Mapping[str, Tenant] | None = None,
    roles: Mapping[str, Role] | None = None,
    builtin_tools: BuiltinTools = False,
    private: Iterable[str | Path] = (),
    context_provider: ContextProvider | None = None,
    delivery: Callable[[Delivery], Any] | None = None,
    webhooks: Sequence[Webhook] = (),
    delivery_retries: Retries | None = None,
    memory: MemorySettings | None = None,
) -> AsyncIterator[ControlPlane]:
    """Open the database: a PostgreSQL URL or `sqlite:///PATH`, by default a file in the `data` folder.

    `private` names further files and folders that no agent may see, such as a configuration with keys.
    """
    folder = Path(data).absolute() if data else default_data_folder()
    url = database or f"sqlite:///{folder / 'appliance.db'}"
    if file := sqlite_path(url):
        homes, locks = (folder if data else file.parent) / "homes", file.with_name(f"{file.name}-workers")
    else:
        homes, locks = folder / "homes", Path(homes_root, ".workers") if homes_root and not data else folder / "workers"
    database_files = [file.with_name(file.name + suffix) for suffix in ("", "-wal", "-shm")] if file else []
    hidden = [folder, locks, *database_files, *map(Path, private)]
    folders = Folders(Path(homes_root or homes).resolve(), [path.resolve() for path in hidden])
    default_workspace = host_folder(workspace) if workspace else None
    named_tools = _by_name(tools)
    senders = [WebhookSender(webhook) for webhook in webhooks]
    receivers: dict[str, Receiver] = {sender.name: sender.send for sender in senders}
    if len(receivers) < len(senders):
        raise ConfigurationError("two webhooks have the same name or URL; give each a name of its own")
    if delivery:
        receivers["callback"] = callback_receiver(delivery)
    async with contextlib.AsyncExitStack() as stack:
        store = await stack.enter_async_context(open_store(url, tuple(receivers)))
        for sender in senders:
            stack.push_async_callback(sender.aclose)
        couriers = [Courier(store, name, send, delivery_retries or Retries()).run for name, send in receivers.items()]
        upkeep = [functools.partial(service, store) for service in (_expire_waits, keep_finishing_erasures)]
        await stack.enter_async_context(open_services(*upkeep, *couriers))
        roster = Roster(agents or {}, tenants or {}, roles or {})
        access = Access(memory or MemorySettings(), roster.agents)
        setup = Setup(store, named_tools, roster, context_provider, folders, builtin_tools, locks, access)
        yield ControlPlane(setup, default_workspace)


async def _expire_waits(store: Store) -> None:
    while True:
        overdue = await store.read(answers.overdue, time.time(), MAX_PAGE)
        await store.change_each(
            Point.ANSWER, [(run, functools.partial(answers.expire, key=key)) for run, key in overdue]
        )
        await trio.sleep(0 if len(overdue) == MAX_PAGE else POLL_INTERVAL)


def _by_name(tools: Iterable[Tool]) -> dict[str, Tool]:
    named: dict[str, Tool] = {}
    for tool in tools:
        if not isinstance(tool, Tool):
            raise ConfigurationError(f"{tool!r} is not a tool: decorate it with `@appliance.tool`")
        if named.setdefault(tool.name, tool) is not tool:
            raise ConfigurationError(f"two tools are named `{tool.name}`; give one another name with name=")
    return named

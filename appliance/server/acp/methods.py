"""What a client can call: the table of operations, and the Agent Client Protocol's session methods."""

import difflib
import secrets
import weakref
from collections.abc import Awaitable, Callable
from typing import Any, Literal, Protocol

import attrs
import trio

from appliance.control.operations import OPERATIONS, Nothing, create_run
from appliance.control.protocol import ARTIFACTS
from appliance.control.validation import parse
from appliance.domain.errors import InvalidRequest, NotFound, TooLarge
from appliance.domain.requests import MAX_ATTACHED_BYTES, Identity, is_id
from appliance.domain.runs import ENDED, RunState, Status
from appliance.server.acp.content import CAPABILITIES, request_from, servers_from
from appliance.server.acp.rpc import INTERNAL_ERROR, METHOD_NOT_FOUND, RpcError
from appliance.server.serving import Serving
from appliance.server.watcher import Watch
from appliance.storage import states
from appliance.storage.rows import SessionRow

INITIALIZE = "initialize"


class Subscriptions(Protocol):
    """A socket's own, or those of a connection in the database."""

    async def subscribe(self, session_id: str | None, after: int | None = None, *, replace: bool = True) -> None: ...

    async def unsubscribe(self, session_id: str | None) -> None: ...

    def sent_by_client(self, session_id: str, run_id: str) -> None: ...

    async def reach(self, session_id: str, seq: int) -> None: ...


@attrs.frozen
class Options:
    updates: Literal["frames", "standard"] = "frames"
    batches: bool = False


@attrs.frozen
class _ArtifactId:
    artifact_id: str


@attrs.frozen
class _Session:
    sessionId: str


@attrs.frozen
class _AnySession:
    sessionId: str | None = None


@attrs.frozen
class _Subscribe(_AnySession):
    after: int | None = None


@attrs.frozen
class _New(_AnySession):
    cwd: str | None = None
    mcpServers: Any = None
    # The standard's. A session has one folder, so it is ignored.
    additionalDirectories: Any = None


@attrs.frozen(kw_only=True)
class _Load(_New):
    sessionId: str
    after: int | None = None


def initialize(serving: Serving, params: dict[str, Any]) -> tuple[Options, dict[str, Any]]:
    meta = params.get("_meta")
    if not isinstance(ours := meta.get("lingxi", {}) if isinstance(meta, dict) else {}, dict):
        raise InvalidRequest("`_meta.lingxi` must be an object")
    info = {"name": "lingxi-appliance", "version": serving.about.version}
    result = {"protocolVersion": 1, "agentCapabilities": CAPABILITIES, "agentInfo": info, "authMethods": []}
    return parse(Options, ours), result


class Methods:
    def __init__(self, serving: Serving, identity: Identity, watch: Watch, subscriptions: Subscriptions) -> None:
        self._serving = serving
        self._control = serving.control
        self._identity = identity
        self._watch = watch
        self._subscriptions = subscriptions
        # So that a cancel cannot overtake the prompt that it is meant for.
        self._turns = weakref.WeakValueDictionary[str, trio.StrictFIFOLock]()
        self._pending: list[RunState] = []
        self._own: dict[str, Callable[[dict[str, Any]], Awaitable[object]]] = {
            "ping": self._ping,
            "appliance.read": self._about,
            "artifacts.read": self._artifact,
            "session/new": self._new,
            "session/load": self._load,
            "session/subscribe": self._subscribe,
            "session/unsubscribe": self._unsubscribe,
            "session/prompt": self._prompt,
            "session/cancel": self._cancel,
        }

    async def call(self, method: str, params: dict[str, Any]) -> object:
        params.pop("_meta", None)
        if operation := OPERATIONS.get(method):
            with self._watch.call(durable=not operation.reads_only):
                return await operation.call(self._control, self._identity, params)
        if method == INITIALIZE:
            raise InvalidRequest("`initialize` is sent alone, not in a batch")
        if method not in self._own:
            close = difflib.get_close_matches(method[:100], [INITIALIZE, *self._own, *OPERATIONS], n=1)
            advice = f"; did you mean `{close[0]}`?" if close else ""
            raise RpcError(METHOD_NOT_FOUND, NotFound.code, f"there is no method `{method[:100]}`{advice}")
        with self._watch.call():
            return await self._own[method](params)

    async def _ping(self, params: dict[str, Any]) -> object:
        return parse(Nothing, params)

    async def _about(self, params: dict[str, Any]) -> object:
        parse(Nothing, params)
        return self._serving.about_for(self._identity)

    async def _artifact(self, params: dict[str, Any]) -> object:
        artifact, file = await self._control.open_artifact(self._identity, parse(_ArtifactId, params).artifact_id)
        with file:
            if artifact.size > MAX_ATTACHED_BYTES:
                raise TooLarge(f"a message holds {MAX_ATTACHED_BYTES:,} bytes: GET {ARTIFACTS}/{artifact.id} instead")
            return attrs.asdict(artifact) | {"data": await trio.to_thread.run_sync(file.read)}

    async def _new(self, params: dict[str, Any]) -> object:
        given = parse(_New, params)
        servers = servers_from(given.mcpServers)
        session = await self._control.create_session(self._identity, given.sessionId, given.cwd, servers)
        return await self._follow(session.id)

    async def _load(self, params: dict[str, Any]) -> object:
        given = parse(_Load, params)
        if servers := servers_from(given.mcpServers):
            await self._find(given.sessionId)
            await self._control.create_session(self._identity, given.sessionId, None, servers)
        return await self._follow(given.sessionId, given.after)

    async def _subscribe(self, params: dict[str, Any]) -> object:
        given = parse(_Subscribe, params)
        if given.sessionId is not None:
            return await self._follow(given.sessionId, given.after)
        if given.after is not None:
            raise InvalidRequest("`after` is a seq of one session, so it needs `sessionId`")
        await self._subscriptions.subscribe(None)
        return {"sessionId": None, "seq": None}

    async def _unsubscribe(self, params: dict[str, Any]) -> object:
        if (session_id := parse(_AnySession, params).sessionId) is None or is_id(session_id):
            await self._subscriptions.unsubscribe(session_id)
        return {}

    async def _prompt(self, params: dict[str, Any]) -> object:
        session_id = parse(_Session, {"sessionId": params.pop("sessionId", None)}).sessionId
        params.pop("messageId", None)
        request = request_from(params.pop("prompt", None)) | {"session_id": session_id}
        for name in params.keys() & request.keys():
            raise InvalidRequest(f"`{name}` cannot be given: it comes from `prompt` and `sessionId`")
        request |= params | {"id": params.get("id") or f"r-{secrets.token_hex(8)}"}
        async with self._turn(session_id):
            await self._find(session_id)
            await self._subscriptions.subscribe(session_id, replace=False)
            self._subscriptions.sent_by_client(session_id, str(request["id"]))
            with self._watch.call(durable=True):
                accepted = await create_run.call(self._control, self._identity, request)
            self._pending.append(accepted)
        try:
            run = await self._ended(accepted)
        finally:
            self._pending.remove(accepted)
        await self._subscriptions.reach(session_id, (await self._find(session_id)).seq)
        if run.status is Status.FAILED:
            raise RpcError(INTERNAL_ERROR, "run_failed", run.error.message if run.error else "the run failed", run=run)
        return {"stopReason": "cancelled" if run.status is Status.CANCELLED else "end_turn", "run": run}

    async def _cancel(self, params: dict[str, Any]) -> object:
        session_id = parse(_Session, params).sessionId
        # A client may well disconnect right after it.
        with self._watch.call(durable=True):
            async with self._turn(session_id):
                # The last first, so that none starts when the one ahead of it ends.
                ours = [run.id for run in reversed(self._pending) if run.session_id == session_id]
                if not ours and (active := (await self._find(session_id)).active_id):
                    ours = [active]
                for run_id in ours:
                    await self._control.cancel(self._identity, run_id)
        return {}

    async def _follow(self, session_id: str, after: int | None = None) -> object:
        seq = (await self._find(session_id)).seq
        await self._subscriptions.subscribe(session_id, after)
        await self._subscriptions.reach(session_id, seq)
        return {"sessionId": session_id, "seq": seq}

    async def _ended(self, run: RunState) -> RunState:
        if (run := await self._control.wait(self._identity, run.id)).status in ENDED:
            return run
        # It needs a person, whose answer is an event.
        async with self._control.follow(self._identity, run.session_id) as stream:
            while run.status not in ENDED:
                if (frames := await anext(stream, None)) is None or any(frame.seq for frame in frames):
                    run = await self._control.wait(self._identity, run.id)
        return run

    async def _find(self, session_id: str) -> SessionRow:
        return await self._control.setup.store.read(states.find_session, self._identity, session_id)

    def _turn(self, session_id: str) -> trio.StrictFIFOLock:
        return self._turns.setdefault(session_id, trio.StrictFIFOLock())

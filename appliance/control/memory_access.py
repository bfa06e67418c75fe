"""Who may use which scopes, and write what. People and agents pass the same checks, on every access."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import attrs
import trio

from appliance.control.memory_credentials import credential_in
from appliance.domain.agents import DEFAULT_AGENT
from appliance.domain.codec import well_formed
from appliance.domain.errors import ConfigurationError, Forbidden, InvalidRequest, NotFound, ToolError, positive
from appliance.domain.events import timestamp
from appliance.domain.logs import log
from appliance.domain.memory import NEVER, Edit, Origin, Scope, check_body, clean_path, pick_scope, unix_time
from appliance.domain.requests import Identity
from appliance.storage.memory import index, scopes
from appliance.storage.memory.documents import Revision
from appliance.tools.calling import call
from appliance.tools.context import RunContext

DEFAULT_CORE_TOKENS = 2000
_HOOK_TIMEOUT = 30.0


@attrs.frozen(kw_only=True)
class MemorySettings:
    """The functions may be plain or async."""

    # For the core documents of one scope together.
    core_tokens: int = attrs.field(default=DEFAULT_CORE_TOKENS, validator=positive)
    # Given the identity, the run (None for a person) and the usual scopes: the scopes to use, the default first.
    scopes: Callable[[Identity, RunContext | None, list[Scope]], Any] | None = None
    # Given the identity, the scope's name, the path and the body: True, or else False or the reason for refusing.
    write_policy: Callable[[Identity, str, str, str], Any] | None = None


class Access:
    def __init__(self, settings: MemorySettings, agents: Iterable[str]) -> None:
        self.settings = settings
        self._agents = list(dict.fromkeys([DEFAULT_AGENT, *agents]))

    async def scopes(self, who: Identity, run: RunContext | None = None, folder: str | None = None) -> list[Scope]:
        """What one principal writes into a shared scope is in the others' prompts, so that is for the operator."""
        agents = [run.agent_id or DEFAULT_AGENT] if run else self._agents
        shared = [*([f"workspace:{folder}"] if folder else []), *(f"agent:{agent}" for agent in agents), "tenant"]
        usual = [Scope(f"principal:{who.principal_id}", writable=True, shared=False)]
        usual += [Scope(_printable(name), writable=who.operator) for name in shared]
        if self.settings.scopes is None:
            return usual
        resolved = await _ask("scopes", functools.partial(self.settings.scopes, who, run, usual))
        if not (isinstance(resolved, list | tuple) and all(isinstance(scope, Scope) for scope in resolved)):
            raise ConfigurationError("the memory's `scopes` function must return a list of Scope")
        return list(resolved)

    async def check(self, who: Identity, scope: Scope, edit: Edit, origin: Origin) -> Revision:
        path, body, expiry = clean_path(edit.path), edit.body and well_formed(edit.body), edit.expires_at
        entry = None
        if expiry not in (None, NEVER):
            expiry = timestamp(unix_time(expiry or ""))
        if body is not None:
            check_body(body)
            if kind := await trio.to_thread.run_sync(credential_in, f"{path}\n{body}"):
                raise InvalidRequest(f"this seems to hold {kind}, which memory does not keep; say where it is instead")
            if policy := self.settings.write_policy:
                said = await _ask("write_policy", functools.partial(policy, who, scope.name, path, body))
                if not said or isinstance(said, str):
                    raise Forbidden(said or "the write policy does not allow this")
            entry = await trio.to_thread.run_sync(index.entry_for, scopes.id_of(who.tenant_id, scope.name), path, body)
        checked = attrs.evolve(edit, path=path, scope=scope.name, body=body, expires_at=expiry)
        return Revision(checked, origin, entry, self.settings.core_tokens)


def choose(usable: Sequence[Scope], wanted: str | None, *, writing: bool = False) -> Scope:
    if (scope := pick_scope(usable, wanted)) is None:
        names = ", ".join(scope.name for scope in usable) or "none"
        raise NotFound(f"there is no scope {(wanted or '')[:200]!r} here; the scopes are: {names}")
    if writing and not scope.writable:
        raise Forbidden(f"the scope {scope.name!r} can only be read from here")
    return scope


async def _ask(name: str, hook: Callable[[], Any]) -> Any:
    """A check that fails allows nothing."""
    try:
        with trio.fail_after(_HOOK_TIMEOUT):
            return await call(hook)
    except ToolError as error:
        raise Forbidden(str(error)) from None
    except Exception as error:
        log.warning("a memory check failed", check=name, exc_info=error)
        raise Forbidden(f"the memory's `{name}` check failed with {type(error).__name__}") from None


def _printable(name: str) -> str:
    """A folder's name can hold anything."""
    return name if name.isprintable() else name.encode("unicode_escape").decode()

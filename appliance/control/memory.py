"""`control.memory`: what a person or a product can do with memory."""

from typing import Any

import attrs
import trio

from appliance.control.memory_access import Access, choose
from appliance.control.memory_erasure import finish_erasures
from appliance.control.validation import check_page, parse
from appliance.domain.codec import well_formed
from appliance.domain.errors import InvalidRequest
from appliance.domain.memory import (
    MAX_BODY_CHARACTERS,
    MAX_MATCHES,
    MAX_QUERY_CHARACTERS,
    Difference,
    Document,
    Edit,
    Forgotten,
    Match,
    Origin,
    Scope,
    ScopeSummary,
    clean_path,
    is_scope_name,
    pick_scope,
)
from appliance.domain.requests import Identity
from appliance.storage.memory import copies, documents, scopes
from appliance.storage.memory.documents import Stored
from appliance.storage.memory.search import search
from appliance.storage.store import Store
from appliance.storage.transaction import Transaction
from appliance.storage.writes import Point, Write

_EXCERPT_CHARACTERS = 400
_MOST_SCOPES = 1000


class Memory:
    """`scope` is a scope's name or just its kind, and by default the caller's own."""

    def __init__(self, store: Store, access: Access) -> None:
        self._store = store
        self._access = access

    async def list_scopes(self, identity: Identity) -> list[ScopeSummary]:
        """The default first. The operator also gets the tenant's other scopes that have documents."""
        usable = {scope.name: scope for scope in await self._access.scopes(identity)}
        rows = list((await self._store.read(scopes.read, _ids(identity, *usable.values()))).values())
        if identity.operator:
            rows += await self._store.read(scopes.of_tenant, identity.tenant_id, _MOST_SCOPES)
        counts = {row.name: row.documents for row in rows}
        listed = [*usable.values(), *(Scope(name, writable=True) for name in sorted(counts.keys() - usable.keys()))]
        return [ScopeSummary(**attrs.asdict(scope), documents=counts.get(scope.name, 0)) for scope in listed]

    async def list_documents(
        self, identity: Identity, scope: str | None = None, limit: int = 100, offset: int = 0
    ) -> list[Document]:
        """In the order of their paths, expired ones too."""
        [id] = _ids(identity, await self._scope(identity, scope))
        return await self._store.read(documents.list_documents, id, *check_page(limit, offset))

    async def search(self, identity: Identity, query: str, scope: str | None = None, limit: int = 10) -> list[Match]:
        """The best first. Without `scope`, in all that are the caller's to use."""
        within = [await self._scope(identity, scope)] if scope else await self._access.scopes(identity)
        found = await find_matches(self._store, identity, within, query, limit, _EXCERPT_CHARACTERS)
        return [Match(stored.document, excerpt, score) for stored, excerpt, score in found]

    async def read(
        self, identity: Identity, path: str, scope: str | None = None, version: int | None = None
    ) -> Document:
        [id] = _ids(identity, await self._scope(identity, scope))
        return await self._store.read(documents.read, id, clean_path(path), version)

    async def history(
        self, identity: Identity, path: str, scope: str | None = None, limit: int = 100, offset: int = 0
    ) -> list[Document]:
        """The latest version first."""
        [id] = _ids(identity, await self._scope(identity, scope))
        return await self._store.read(documents.history, id, clean_path(path), *check_page(limit, offset))

    async def diff(
        self, identity: Identity, path: str, scope: str | None = None, old: int | None = None, new: int | None = None
    ) -> Difference:
        """By default, from the version before `new`, which by default is the latest."""
        after = await self.read(identity, path, scope, new)
        old = after.version - 1 if old is None else old
        before = (await self.read(identity, path, scope, old)).body if old else None
        return Difference(old, after.version, await diff_of(after.path, before, after.body))

    async def write(self, identity: Identity, path: str, body: str | None = None, **fields: Any) -> Document:
        """Add a version. `fields` are `scope`, `core`, `locked`, `expires_at` and `expected_version`."""
        edit = parse(Edit, {"path": path, "body": body, **fields})
        return await self._write(identity, edit, Origin(identity.principal_id))

    async def restore(
        self, identity: Identity, path: str, version: int, scope: str | None = None, expected_version: int | None = None
    ) -> Document:
        """Add a version with the text of an earlier one."""
        # Expecting a version also keeps this from undoing a forget that comes in between.
        latest = await self.read(identity, path, scope)
        body = (await self.read(identity, path, scope, version)).body
        expected = latest.version if expected_version is None else expected_version
        edit = Edit(path=path, scope=scope, body=body, expected_version=expected)
        return await self._write(identity, edit, Origin(identity.principal_id, restored_from=version))

    async def forget(self, identity: Identity, path: str, scope: str | None = None) -> Forgotten:
        """Erase a document, its versions, and its copies in every session. Returns when all of that is done."""
        name, path, existed = (await self._scope(identity, scope, writing=True)).name, clean_path(path), False

        def apply(tx: Transaction) -> None:
            nonlocal existed
            # A second try may find that the first one committed.
            existed |= copies.forget(tx, scopes.lock(tx, identity.tenant_id, name), path, None)

        await self._store.write(Write(Point.MEMORY, apply))
        await finish_erasures(self._store)
        return Forgotten(name, path, existed)

    async def _write(self, identity: Identity, edit: Edit, origin: Origin) -> Document:
        scope = await self._scope(identity, edit.scope, writing=True)
        revision = await self._access.check(identity, scope, edit, origin)

        def apply(tx: Transaction) -> Document:
            return documents.write(tx, scopes.lock(tx, identity.tenant_id, scope.name), revision)

        return await self._store.write(Write(Point.MEMORY, apply))

    async def _scope(self, identity: Identity, wanted: str | None, *, writing: bool = False) -> Scope:
        usable = await self._access.scopes(identity)
        if identity.operator and wanted and is_scope_name(wanted) and not pick_scope(usable, wanted):
            return Scope(wanted, writable=True)
        return choose(usable, wanted, writing=writing)


async def find_matches(
    store: Store, identity: Identity, within: list[Scope], query: str, limit: int, characters: int
) -> list[tuple[Stored, str, float]]:
    if not 1 <= limit <= MAX_MATCHES:
        raise InvalidRequest(f"limit must be from 1 to {MAX_MATCHES}")
    question = well_formed(query[:MAX_QUERY_CHARACTERS])
    return await store.read(search, store.database.dialect, _ids(identity, *within), question, limit, characters)


async def diff_of(path: str, old: str | None, new: str | None) -> str:
    """Whole, because someone may approve a write by it. None stands for no document."""
    from appliance.sandbox.files.diffs import diff

    # A NUL would make it pass for a binary file, which has no diff.
    texts = [(text.replace("\0", "␀").removesuffix("\n") + "\n").encode() if text else None for text in (old, new)]
    return (await trio.to_thread.run_sync(diff, path, texts[0], texts[1], 8 * MAX_BODY_CHARACTERS)).text


def _ids(identity: Identity, *within: Scope) -> list[str]:
    return [scopes.id_of(identity.tenant_id, scope.name) for scope in within]

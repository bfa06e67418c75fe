"""The inputs of the memory operations. A path has slashes, so it travels as a field and not in the URL's path."""

import attrs

from appliance.domain.memory import Address


@attrs.frozen(kw_only=True)
class DocumentPage:
    scope: str | None = None
    limit: int = 100
    offset: int = 0


@attrs.frozen
class MemorySearch:
    query: str
    scope: str | None = None
    limit: int = 10


@attrs.frozen(kw_only=True)
class VersionQuery(Address):
    version: int | None = None


@attrs.frozen(kw_only=True)
class VersionPage(DocumentPage):
    path: str


@attrs.frozen(kw_only=True)
class VersionPair(Address):
    old: int | None = None
    new: int | None = None


@attrs.frozen(kw_only=True)
class Restoration(Address):
    version: int
    expected_version: int | None = None

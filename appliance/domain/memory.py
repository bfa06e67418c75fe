"""Memory: versioned Markdown documents, each with a path in a scope."""

import datetime
import re
import unicodedata
from collections.abc import Sequence

import attrs

from appliance.domain.errors import InvalidRequest, TooLarge

MAX_BODY_CHARACTERS = 50_000
MAX_QUERY_CHARACTERS = 2_000
MAX_MATCHES = 50
NEVER = "never"
# What stands in a journal where a copy of a document was.
FORGOTTEN = "[Erased: this came from, or was meant for, a memory that has been forgotten.]"
TOO_OLD = (
    "Not saved: something in this scope was forgotten after this request was made, so the request may not write"
    " this. Do not try again. The user can ask for it in a new request."
)

_BYTES_PER_TOKEN = 3
_PLAIN = r"[^\x00-\x1f\x7f-\x9f\ud800-\udfff]"
_PATH = re.compile(_PLAIN + "{1,200}")
_SCOPE = re.compile(rf"tenant|[\w-]+:{_PLAIN}{{1,4096}}")


def is_scope_name(name: object) -> bool:
    return isinstance(name, str) and _SCOPE.fullmatch(name) is not None


@attrs.frozen
class Scope:
    """A part of a tenant's memory, as one caller may use it."""

    # `tenant`, or KIND:NAME.
    name: str = attrs.field()
    writable: bool = False
    # Others read it too, so an agent changes it only with approval.
    shared: bool = True

    @name.validator
    def _check_name(self, _: object, name: str) -> None:
        if not is_scope_name(name):
            raise InvalidRequest(f"a scope is named `tenant` or KIND:NAME, not {str(name)[:100]!r}")

    @property
    def kind(self) -> str:
        return self.name.partition(":")[0]


@attrs.frozen(kw_only=True)
class ScopeSummary(Scope):
    documents: int


@attrs.frozen
class Origin:
    principal_id: str
    # Set if an agent wrote it.
    run_id: str | None = None
    session_id: str | None = None
    restored_from: int | None = None


@attrs.frozen(kw_only=True)
class Document:
    """One version. Lists leave `body` out."""

    scope: str
    path: str
    version: int
    written_at: str
    origin: Origin
    tokens: int
    # Always in the prompt.
    core: bool = False
    # No agent may change or forget it.
    locked: bool = False
    # From then on agents neither see nor find it.
    expires_at: str | None = None
    body: str | None = None


@attrs.frozen
class Match:
    document: Document
    # The whole body, if it is short.
    excerpt: str
    score: float


@attrs.frozen(kw_only=True)
class Address:
    path: str
    # A scope's name or just its kind. By default the caller's own.
    scope: str | None = None


@attrs.frozen(kw_only=True)
class Edit(Address):
    """What is left out stays as it is."""

    body: str | None = None
    core: bool | None = None
    locked: bool | None = None
    # An ISO 8601 time, or `never`.
    expires_at: str | None = None
    # The version that this replaces, or 0 for none.
    expected_version: int | None = None


@attrs.frozen
class Difference:
    # Version 0 is the empty document before the first.
    old: int
    new: int
    diff: str


@attrs.frozen
class Forgotten:
    scope: str
    path: str
    # False if there was no such document. Older runs are kept from writing it all the same.
    existed: bool


def clean_path(path: str) -> str:
    """One spelling for each document, so that a forget cannot miss it by a slash."""
    parts = [part.strip() for part in unicodedata.normalize("NFC", path).split("/")]
    cleaned = "/".join(part for part in parts if part not in ("", "."))
    if ".." in parts or not _PATH.fullmatch(cleaned):
        raise InvalidRequest("a path is like `people/ana.md`: 1 to 200 characters, without `..` or control characters")
    return cleaned


def check_body(body: str) -> None:
    if len(body) > MAX_BODY_CHARACTERS:
        raise TooLarge(f"the body has {len(body):,} characters, and the limit is {MAX_BODY_CHARACTERS:,}; split it")
    if not body.strip():
        raise InvalidRequest("the body is empty; to remove a document, forget it")


def tokens_in(path: str, body: str) -> int:
    """An estimate that needs no tokenizer."""
    return 1 + len((path + body).encode()) // _BYTES_PER_TOKEN


def unix_time(moment: str) -> float:
    """A time without a zone is UTC."""
    try:
        parsed = datetime.datetime.fromisoformat(moment)
        return parsed.replace(tzinfo=parsed.tzinfo or datetime.UTC).astimezone(datetime.UTC).timestamp()
    except (ValueError, OverflowError):
        raise InvalidRequest(f"expires_at is like 2030-01-31T12:00Z, or `{NEVER}`; not {moment[:100]!r}") from None


def pick_scope(scopes: Sequence[Scope], wanted: str | None) -> Scope | None:
    """By name or by kind. The first is the default."""
    return next((scope for scope in scopes if not wanted or wanted in (scope.name, scope.kind)), None)

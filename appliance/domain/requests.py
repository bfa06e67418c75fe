"""Who asks, and for what."""

import enum
import re
from typing import Any

import attrs

from appliance.domain.budgets import Budget
from appliance.domain.errors import InvalidRequest, TooLarge
from appliance.domain.outcomes import Obligation

MAX_TEXT_CHARACTERS = 2_000_000
MAX_JSON_BYTES = 256 * 1024
MAX_JSON_DEPTH = 64
MAX_OBLIGATIONS = 100
MAX_ATTACHMENTS = 100
MAX_ATTACHED_BYTES = 32 * 1024 * 1024
AGENT_KIND = "agent"

_ID = re.compile(r"(?!\.{1,2}\Z)[^\x00-\x1f\x7f-\x9f/\ud800-\udfff]{1,400}")
_NAME = re.compile(r"[^\x00-\x1f\x7f-\x9f\ud800-\udfff]{1,200}")


def is_id(value: object) -> bool:
    """An id is one segment of a URL path. A caller's has half the length, which leaves room for its tasks'."""
    return isinstance(value, str) and _ID.fullmatch(value) is not None


def check_id(field: str, value: object) -> None:
    if not is_id(value) or len(str(value)) > 200:
        raise InvalidRequest(f"{field} must be 1 to 200 characters, without '/' or control characters")


def check_text(field: str, text: str) -> None:
    if len(text) > MAX_TEXT_CHARACTERS:
        raise TooLarge(f"{field} has {len(text):,} characters, and the limit is {MAX_TEXT_CHARACTERS:,}")
    if not text or text.isspace():
        raise InvalidRequest(f"{field} is empty")


def nested_too_deeply(value: object, room: int = MAX_JSON_DEPTH) -> bool:
    if not isinstance(value, dict | list | tuple):
        return False
    parts = value.values() if isinstance(value, dict) else value
    return room == 0 or any(nested_too_deeply(part, room - 1) for part in parts)


@attrs.frozen
class Identity:
    """A principal of a tenant. An operator may pass ceilings, and sees the tenant's other principals."""

    tenant_id: str
    principal_id: str
    operator: bool = False

    def __attrs_post_init__(self) -> None:
        for field, value in (("tenant_id", self.tenant_id), ("principal_id", self.principal_id)):
            if not isinstance(value, str) or not _NAME.fullmatch(value):
                raise InvalidRequest(f"{field} must be text of 1 to 200 characters, without control characters")

    def may_see(self, tenant_id: str, principal_id: str) -> bool:
        return tenant_id == self.tenant_id and (self.operator or principal_id == self.principal_id)


OPERATOR = Identity("default", "operator", operator=True)


class Permission(enum.StrEnum):
    """Listed from the narrowest to the widest."""

    READ = "read"
    ASK = "ask"
    AUTO = "auto"

    @property
    def width(self) -> int:
        return list(Permission).index(self)


def as_permission(value: Permission | str | None) -> Permission | None:
    if value is not None and value not in list(Permission):
        raise InvalidRequest(f"permission must be one of {', '.join(Permission)}, not {value!r}")
    return None if value is None else Permission(value)


class OnBusy(enum.StrEnum):
    QUEUE = "queue"
    STEER = "steer"
    REPLACE = "replace"


@attrs.frozen
class Attachment:
    name: str
    # In JSON, base64.
    data: bytes = attrs.field(repr=False)


@attrs.frozen
class Request:
    text: str
    id: str | None = None
    session_id: str | None = None
    agent_id: str | None = None
    kind: str = AGENT_KIND
    # A host folder; or empty for a home of its own, even where the appliance has a default folder.
    workspace: str | None = None
    permission: Permission | None = None
    budget: Budget | None = None
    metadata: dict[str, Any] | None = None
    output_schema: dict[str, Any] | None = None
    obligations: tuple[Obligation, ...] | None = None
    attachments: tuple[Attachment, ...] | None = None
    # By name: MCP servers for this session, in place of any that an earlier request named.
    mcp: dict[str, Any] | None = attrs.field(default=None, repr=False)
    on_busy: OnBusy = OnBusy.QUEUE
    # Seconds after which a wait of this run expires.
    wait_timeout: float | None = None

"""The mutable rows. Each is a JSON document, beside copies of the fields that are searched.

These are msgspec structs rather than attrs records, because every commit decodes and encodes them.
A copy of a row shares its values, so replace a value and never change one in place.
"""

import enum
import random
import time
from typing import Any, ClassVar

import attrs
import msgspec

from appliance.domain.budgets import NOTHING_HELD, Budget, Held, Quote, Shortfall
from appliance.domain.deliveries import Topic
from appliance.domain.keys import Moment, Terms
from appliance.domain.outcomes import Artifact
from appliance.domain.requests import AGENT_KIND, Identity
from appliance.domain.runs import ENDED, DeliveryStatus, Result, RunState, Status
from appliance.domain.sessions import LeaderStatus, SessionStatus
from appliance.domain.teams import Verdict
from appliance.domain.usage import Usage
from appliance.domain.waits import Wait, WaitStatus
from appliance.storage.database import Row, Table

_random = random.Random()
_last_key = 0

# The seq of a deleted session.
DELETED = -1


def new_key() -> int:
    """Keys follow the clock, so active rows share index pages. A collision is retried like any conflict."""
    global _last_key
    key = _last_key = max(time.time_ns() // 1000 << 10 | _random.getrandbits(10), _last_key + 1)
    return key


def name_of(tenant_id: str, id: str) -> str:
    """Ids are unique within a tenant, and hold no slash."""
    return f"{tenant_id}/{id}"


@attrs.frozen(eq=False)
class RowTable(Table):
    update: str


def _table(name: str, *, fixed: str, changing: str = "") -> RowTable:
    """Columns are `name:type`, in the order of the row's method of the same name."""
    written = f"{changing} doc:text".split()
    columns = dict(column.split(":") for column in [*written, "key:bigint", *fixed.split()])
    assignments = ", ".join(f"{column} = ?" for column in list(columns)[: len(written)])
    return RowTable(f"lingxi.{name}", columns, f"update lingxi.{name} set {assignments} where key = ?")


class StoredRow(msgspec.Struct, omit_defaults=True, gc=False):
    table: ClassVar[RowTable]
    key: int

    def fixed(self) -> Row:
        raise NotImplementedError

    def changing(self) -> Row:
        return ()


class SessionRow(StoredRow):
    table = _table(
        "sessions", fixed="name:text tenant:text principal:text", changing="updated_at:float8 seq:bigint search:text"
    )
    tenant: str
    principal: str
    id: str
    title: str
    created_at: float
    updated_at: float
    workspace: str | None = None
    # The settings of its own MCP servers. They may hold keys, so they are in no event.
    mcp: dict[str, Any] | None = None
    # The column is the truth: an append updates only that.
    seq: int = 0
    status: SessionStatus = SessionStatus.IDLE
    leader: LeaderStatus = LeaderStatus.IDLE
    latest_key: int = 0
    active_key: int | None = None
    active_id: str | None = None
    unfinished: int = 0
    # Where the conversation starts since its last compaction.
    history_from: int = 0
    # Ranges of seq, ends included, that rewinds took out of the conversation.
    rewound: tuple[tuple[int, int], ...] = ()
    undelivered: dict[str, int] = {}

    def fixed(self) -> Row:
        return name_of(self.tenant, self.id), self.tenant, self.principal

    def changing(self) -> Row:
        return self.updated_at, self.seq, f"{self.title} {self.id}".casefold()


class Lane(enum.StrEnum):
    READY = "ready"
    # Suspected of killing its workers.
    ALONE = "alone"


class Reservation(msgspec.Struct, omit_defaults=True, gc=False):
    quote: Quote
    at: float
    day: str | None = None


class RunRow(StoredRow):
    table = _table(
        "runs",
        fixed="name:text session:bigint parent:bigint kind:text",
        changing="status:text position:bigint lane:text wake_at:float8 worker:text",
    )
    session: int
    tenant: str
    principal: str
    id: str
    session_id: str
    digest: str
    operator: bool = False
    kind: str = AGENT_KIND
    agent_id: str | None = None
    # The version of its agent's strategy that was active at its first claim.
    strategy: int | None = None
    # A request that steered another run keeps only its id, which stands for that run.
    steered: int | None = None
    steered_by: tuple[int, ...] = ()

    status: Status = Status.QUEUED
    position: int = 0
    lane: Lane | None = None
    wake_at: float | None = None
    deferred_because: str = ""
    # When the provider outage that is deferring it began.
    outage_since: float | None = None
    retries: int = 0
    result: Result | None = None
    # Once it has ended: the seq as of which every client has its record.
    shown_at: int = 0

    worker: str | None = None
    fence: int = 0
    # The last fence that ended in a takeover, whose holder may write nothing more.
    lost_fence: int = 0
    # Takeovers since the run last made progress.
    strikes: int = 0
    # Numbers the workers' commits, so that one sent twice applies once.
    step: int = 0
    # Counts changes made behind the worker's back, and names the last step left out because of one.
    interruptions: int = 0
    superseded_step: int = 0
    turn: int = 0
    version: int = 1

    raised: Budget | None = None
    usage: Usage = Usage()
    seconds: float = 0.0
    settled_seconds: float = 0.0
    reservation: Reservation | None = None
    shortfall: Shortfall | None = None

    open_waits: int = 0
    parked_on: str | None = None

    artifacts: tuple[Artifact, ...] = ()
    files: tuple[str, ...] = ()
    # It has begun an action that its checks must look at.
    has_effects: bool = False
    # What its answers were sent back for, since the request last changed.
    repairs: tuple[str, ...] = ()

    # As a task.
    parent: int | None = None
    root: int | None = None
    task_id: str = ""
    title: str = ""
    # Its own role is the last, after those of its leaders below the root.
    roles: tuple[str, ...] = ()
    scopes: tuple[str, ...] | None = None
    # The scopes that no sibling may write at the same time.
    exclusive: tuple[str, ...] = ()
    after: tuple[int, ...] = ()
    unmet: int = 0
    dependents: tuple[int, ...] = ()
    released: bool = False
    blocked_by: str | None = None
    reviewed: bool = False
    review_id: str | None = None
    verdict: Verdict | None = None
    history_from: int = 0

    # As a member of a team.
    mail: int = 0
    activity: str | None = None
    active_at: float | None = None

    # As a leader.
    leads: bool = False
    released_tasks: int = 0
    scopes_in_use: tuple[tuple[int, tuple[str, ...]], ...] = ()
    held_back: tuple[tuple[int, tuple[str, ...]], ...] = ()

    # As the root of a team.
    team_size: int = 0
    team_seconds: float = 0.0
    limits: Budget | None = None
    held: Held = NOTHING_HELD
    parked_tasks: int = 0
    reviews_under_way: int = 0

    receivers: tuple[str, ...] = ()
    delivery: DeliveryStatus = DeliveryStatus.NONE

    @property
    def name(self) -> str:
        return name_of(self.tenant, self.id)

    @property
    def in_team(self) -> bool:
        return self.leads or self.parent is not None

    @property
    def awaits_team(self) -> bool:
        return self.status is Status.WAITING and self.parked_on is None

    @property
    def identity(self) -> Identity:
        return Identity(self.tenant, self.principal, self.operator)

    def fixed(self) -> Row:
        return self.name, self.session, self.parent, self.kind

    def changing(self) -> Row:
        position = None if self.status in ENDED else self.position
        return self.status, position, self.lane, self.wake_at, self.worker


class WaitRow(StoredRow):
    table = _table(
        "waits",
        fixed="name:text tenant:text principal:text session:bigint run:bigint root:bigint",
        changing="status:text deadline:float8",
    )
    tenant: str
    principal: str
    session: int
    run: int
    root: int
    turn: int
    deadline: float | None
    wait: Wait
    # Other members of the team that the same budget has stopped.
    sharers: tuple[int, ...] = ()

    def fixed(self) -> Row:
        return name_of(self.tenant, self.wait.id), self.tenant, self.principal, self.session, self.run, self.root

    def changing(self) -> Row:
        return self.wait.status, self.deadline if self.wait.status is WaitStatus.OPEN else None


class OutboxRow(StoredRow):
    table = _table(
        "outbox", fixed="session:bigint run:bigint receiver:text", changing="status:text position:bigint due_at:float8"
    )
    id: str
    session: int
    run: int
    receiver: str
    topic: Topic
    created_at: float
    position: int
    # Dropped once delivered.
    state: RunState | None
    status: DeliveryStatus = DeliveryStatus.PENDING
    # Set only for the first pending delivery of a session to a receiver.
    due_at: float | None = None
    attempts: int = 0
    failures: int = 0
    error: str | None = None

    def fixed(self) -> Row:
        return self.session, self.run, self.receiver

    def changing(self) -> Row:
        return self.status, self.position, self.due_at


class DayRow(StoredRow):
    """One tenant's spending in one UTC day."""

    table = _table("days", fixed="name:text")
    name: str
    usage: Usage = Usage()
    held: Held = NOTHING_HELD
    raised: Budget | None = None

    def fixed(self) -> Row:
        return (self.name,)


class Hold(msgspec.Struct, array_like=True, gc=False):
    """A gateway call's reservation. It is flat, because each commit carries all those of its key."""

    model: str
    input_tokens: int
    likely_input_tokens: int
    output_tokens: int
    price: tuple[float, float, float | None, float | None] | None
    usd: float
    at: float
    renewed_at: float


class KeyRow(StoredRow):
    """A virtual key of the gateway. It is never copied, so its tables are changed in place."""

    table = _table("keys", fixed="id:text hash:text")
    id: str
    hash: str
    hint: str
    terms: Terms
    created_at: float
    expires_at: float | None = None
    revoked: bool = False
    used_at: float | None = None
    holds: dict[str, Hold] = {}
    moments: tuple[Moment, ...] = ()
    total: Usage = Usage()
    # The UTC day that the next three are of.
    day: str = ""
    month: Usage = Usage()
    today: Usage = Usage()
    today_by_model: dict[str, Usage] = {}

    def fixed(self) -> Row:
        return self.id, self.hash


decode_key = msgspec.json.Decoder(KeyRow).decode
decode_run = msgspec.json.Decoder(RunRow).decode
decode_wait = msgspec.json.Decoder(WaitRow).decode
decode_outbox = msgspec.json.Decoder(OutboxRow).decode
decode_day = msgspec.json.Decoder(DayRow).decode
_decode_session = msgspec.json.Decoder(SessionRow).decode


def decode_session(doc: str, seq: int) -> SessionRow:
    session = _decode_session(doc)
    session.seq = seq
    return session


EVENTS = Table(
    "lingxi.events",
    {
        "session": "bigint",
        "seq": "bigint",
        "run": "bigint",
        "at": "float8",
        "turn": "integer",
        "kind": "text",
        "patch": "text",
    },
)

"""The schema, as a list of migrations.

A mutable row is a JSON document beside the few columns that are searched. `oldest_code` is the lowest
schema version whose code can still use the database, so an additive migration allows a rolling deploy.
"""

from typing import Literal

import attrs

from appliance.domain.errors import ConfigurationError
from appliance.storage.database import Connection


@attrs.frozen
class Migration:
    oldest_code: int
    sql: str


MIGRATIONS = [
    Migration(
        oldest_code=1,
        sql="""
create table lingxi.version (version integer not null, oldest_code integer not null, channel text not null);
insert into lingxi.version values (0, 0, {secret});

create table lingxi.sessions (
    key {key},
    name text not null unique,
    tenant text not null,
    principal text not null,
    updated_at double precision not null,
    seq bigint not null,
    search text not null,
    doc text not null
){updated often};
create index lingxi_sessions_by_owner on lingxi.sessions (tenant, principal, updated_at);

create table lingxi.events (
    session bigint not null,
    seq bigint not null,
    run bigint not null,
    at double precision not null,
    turn integer not null,
    kind text not null,
    patch text not null,
    primary key (session, seq)
);
create index lingxi_events_by_turn on lingxi.events (run, turn);

create table lingxi.runs (
    key {key},
    name text not null unique,
    session bigint not null,
    parent bigint,
    kind text not null,
    status text not null,
    position bigint,
    lane text,
    wake_at double precision,
    worker text,
    doc text not null
){updated often};
create index lingxi_runs_unfinished on lingxi.runs (session, position) where position is not null;
create index lingxi_runs_by_parent on lingxi.runs (parent) where parent is not null;
create index lingxi_runs_ready on lingxi.runs (lane, key) where lane is not null;
create index lingxi_runs_deferred on lingxi.runs (wake_at) where wake_at is not null;
create index lingxi_runs_leased on lingxi.runs (worker) where worker is not null;

create table lingxi.workers (id text primary key, expires_at double precision not null);

create table lingxi.waits (
    key {key},
    name text not null unique,
    tenant text not null,
    principal text not null,
    session bigint not null,
    run bigint not null,
    root bigint not null,
    status text not null,
    deadline double precision,
    doc text not null
);
create index lingxi_waits_by_session on lingxi.waits (session, run) where status = 'open';
create index lingxi_waits_by_run on lingxi.waits (run);
create index lingxi_waits_by_owner on lingxi.waits (tenant, principal, key) where status = 'open';
create index lingxi_waits_due on lingxi.waits (deadline) where deadline is not null;

create table lingxi.rules (
    id text primary key,
    tenant text not null,
    principal text not null,
    subject text not null,
    doc text not null
);
create index lingxi_rules_by_subject on lingxi.rules (subject);
create index lingxi_rules_by_owner on lingxi.rules (tenant, principal);

create table lingxi.outbox (
    key {key},
    session bigint not null,
    run bigint not null,
    receiver text not null,
    status text not null,
    position bigint not null,
    due_at double precision,
    doc text not null
);
create index lingxi_outbox_due on lingxi.outbox (receiver, due_at) where due_at is not null;
create index lingxi_outbox_in_order on lingxi.outbox (session, receiver, position) where status = 'pending';
create index lingxi_outbox_by_run on lingxi.outbox (run);

create table lingxi.days (key {key}, name text not null unique, doc text not null);

create table lingxi.artifacts (
    name text primary key,
    session bigint not null,
    principal text not null,
    doc text not null
);
create index lingxi_artifacts_by_session on lingxi.artifacts (session);

create table lingxi.pages (
    session bigint not null,
    action text not null,
    page integer not null,
    text text not null,
    primary key (session, action, page)
);

create table lingxi.strategies (
    name text not null,
    version integer not null,
    tenant text not null,
    doc text not null,
    primary key (name, version)
);
create index lingxi_strategies_by_tenant on lingxi.strategies (tenant);

create table lingxi.activations (
    name text not null,
    number integer not null,
    tenant text not null,
    version integer,
    doc text not null,
    primary key (name, number)
);
create index lingxi_activations_by_tenant on lingxi.activations (tenant);

create table lingxi.evaluations (
    id text primary key,
    tenant text not null,
    at double precision not null,
    summary text not null,
    doc text not null
);
create index lingxi_evaluations_by_tenant on lingxi.evaluations (tenant, at);

create table lingxi.memory_scopes (
    id text primary key,
    tenant text not null,
    documents bigint not null,
    doc text not null
){updated often};
create index lingxi_memory_scopes_by_tenant on lingxi.memory_scopes (tenant, id);

create table lingxi.memory_documents (
    key {key},
    scope text not null,
    path text{bytewise} not null,
    version integer not null,
    core integer not null,
    expires_at double precision not null,
    length integer not null,
    terms text not null,
    unique (scope, path)
);
create index lingxi_memory_documents_by_age on lingxi.memory_documents (scope, key);
create index lingxi_memory_documents_core on lingxi.memory_documents (scope, core) where core = 1;
{full text};

create table lingxi.memory_versions (
    document bigint not null,
    version integer not null,
    doc text not null,
    body text not null,
    primary key (document, version)
);

create table lingxi.memory_terms (term {key}, documents bigint not null){updated often};

create table lingxi.memory_copies (
    session bigint not null,
    record text not null,
    document text not null,
    scope text not null,
    run bigint not null,
    turn integer not null,
    state text not null,
    primary key (session, record, document)
);
create index lingxi_memory_copies_by_document on lingxi.memory_copies (document);
create index lingxi_memory_copies_proposed on lingxi.memory_copies (scope) where state = 'proposed';
create index lingxi_memory_copies_doomed on lingxi.memory_copies (session) where state = 'doomed';

create table lingxi.memory_erasures (key {key}, session bigint not null);

create table lingxi.tokens (
    id text primary key,
    hash text not null unique,
    expires_at double precision,
    doc text not null
);

create table lingxi.keys (
    key {key},
    id text not null unique,
    hash text not null unique,
    doc text not null
){updated often};

create table lingxi.spend (
    day text not null,
    key_id text not null,
    model text not null,
    doc text not null,
    primary key (day, key_id, model)
){updated often};

create table lingxi.connections (
    id text primary key,
    expires_at double precision not null,
    version bigint not null,
    doc text not null
);
create index lingxi_connections_by_expiry on lingxi.connections (expires_at);

create table lingxi.subscriptions (
    connection text not null,
    session text not null,
    version bigint not null,
    after_seq bigint,
    primary key (connection, session)
);
""",
    ),
]
VERSION = len(MIGRATIONS)

_INDEX_TERMS = "insert into lingxi.memory_index (rowid, terms) values (new.key, new.terms);"
_DROP_TERMS = (
    "insert into lingxi.memory_index (lingxi.memory_index, rowid, terms) values ('delete', old.key, old.terms);"
)
# A statement ends where a line ends in a semicolon, so none does within a trigger.
_FTS5 = f"""create virtual table lingxi.memory_index using fts5(
    terms, content = lingxi.memory_documents, content_rowid = key, tokenize = ascii, detail = none, columnsize = 0
);
create index lingxi_memory_lengths on lingxi.memory_documents (key, expires_at, length);
create trigger lingxi_memory_added after insert on lingxi.memory_documents begin {_INDEX_TERMS} end;
create trigger lingxi_memory_changed after update on lingxi.memory_documents begin {_DROP_TERMS} {_INDEX_TERMS} end;
create trigger lingxi_memory_deleted after delete on lingxi.memory_documents begin {_DROP_TERMS} end"""
# With `fastupdate`, every search would read through the entries that are pending.
_GIN = """create index lingxi_memory_index on lingxi.memory_documents
using gin (array_to_tsvector(string_to_array(terms, ' '))) with (fastupdate = off)"""

_TYPES = {
    "sqlite": {
        "{full text}": _FTS5,
        "{bytewise}": "",
        "{secret}": "''",
        "{key}": "integer primary key",
        "{updated often}": "",
        "lingxi.": "lingxi_",
    },
    "postgresql": {
        "{full text}": _GIN,
        "{bytewise}": ' collate "C"',
        "{secret}": "'lingxi-' || gen_random_uuid()",
        "{key}": "bigint primary key",
        "{updated often}": " with (fillfactor = 70)",
    },
}
_FIND_VERSION_TABLE = {
    "sqlite": "select 1 from sqlite_master where name = 'lingxi_version'",
    "postgresql": "select 1 from pg_catalog.pg_tables where schemaname = 'lingxi' and tablename = 'version'",
}


def schema_sql(dialect: Literal["postgresql", "sqlite"] | str = "postgresql", after: int = 0) -> str:
    """The SQL that brings a database from version `after` to this code's. Run it in one transaction."""
    if dialect not in _TYPES:
        raise ValueError(f"dialect must be `postgresql` or `sqlite`, not {dialect!r}")
    sql = "create schema if not exists lingxi;\n" if dialect == "postgresql" and after == 0 else ""
    for version, migration in enumerate(MIGRATIONS[after:], start=after + 1):
        sql += migration.sql
        sql += f"\nupdate lingxi.version set version = {version}, oldest_code = {migration.oldest_code};\n"
    for portable, native in _TYPES[dialect].items():
        sql = sql.replace(portable, native)
    return sql


def stored_version(connection: Connection, dialect: str) -> int:
    """The database's version, or 0 without a schema. Refuses one that this code would damage."""
    if not connection.query(_FIND_VERSION_TABLE[dialect]):
        return 0
    [(version, oldest_code)] = connection.query("select version, oldest_code from lingxi.version")
    if oldest_code > VERSION:
        raise ConfigurationError(
            f"the database is too new: its schema (version {version}) needs code that knows version"
            f" {oldest_code}, and this code knows {VERSION}. Upgrade lingxi-appliance. Nothing was changed."
        )
    return int(version)


def require_current(connection: Connection, dialect: str) -> None:
    if (version := stored_version(connection, dialect)) < VERSION:
        found = f"schema version {version}" if version else "no appliance schema"
        raise ConfigurationError(
            f"the database has {found}, and this code needs version {VERSION}."
            " Run: lingxi-appliance migrate --database URL"
        )


def upgrade(connection: Connection, dialect: str) -> tuple[int, int]:
    """Within a transaction that keeps other migrations out."""
    before = stored_version(connection, dialect)
    if before < VERSION:
        connection.script(schema_sql(dialect, before))
    return before, max(before, VERSION)

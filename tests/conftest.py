"""Fixtures for every test: real databases, and a wall between the tests and the user's own files."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import hypothesis
import pytest

from tests.support.pgbouncer import open_pgbouncer
from tests.support.postgres import PostgresCluster, open_postgres
from tests.support.programs import MissingProgramError, find_program
from tests.support.sql import sqlite_url_for

collect_ignore = ["benchmarks"]

hypothesis.settings.register_profile(
    "quick",
    derandomize=True,
    max_examples=50,
    # Examples touch real databases on shared cores, so their timing means nothing.
    deadline=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("quick")

_DATABASE_KINDS = ["sqlite", "postgres"]
_USER_SETTING_PREFIXES = ("LINGXI_", "OPENAI_", "ANTHROPIC_", "XDG_", "PG")


@pytest.fixture(autouse=True)
def isolated_home(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Path]:
    """An empty home folder, with the user's settings and keys out of the environment."""
    home = tmp_path_factory.mktemp("home")
    # Not the `monkeypatch` fixture: a test that undoes its own patches must not undo these.
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(_USER_SETTING_PREFIXES) or name.endswith("_API_KEY"):
                patch.delenv(name)
        patch.setenv("HOME", str(home))
        # Or `serve` would open tabs on a desktop.
        patch.setenv("BROWSER", "true")
        # The other XDG folders default to places under HOME.
        (home / ".run").mkdir(mode=0o700)
        patch.setenv("XDG_RUNTIME_DIR", str(home / ".run"))
        yield home


@pytest.fixture(scope="session")
def require_program() -> Callable[[str], Path]:
    """Find a system program. Without it the test is skipped, or fails in CI, where all must run."""

    def require(name: str) -> Path:
        try:
            return find_program(name)
        except MissingProgramError as error:
            reason = str(error)
        if os.environ.get("CI") == "true":
            pytest.fail(reason, pytrace=False)
        pytest.skip(reason)

    return require


@pytest.fixture(scope="session")
def postgres(require_program: Callable[[str], Path]) -> Iterator[PostgresCluster]:
    """This test process's own cluster, so a test may stop it without disturbing another."""
    require_program("initdb")
    with open_postgres() as cluster:
        yield cluster


@pytest.fixture
def postgres_url(postgres: PostgresCluster) -> Iterator[str]:
    """A new PostgreSQL database, not migrated."""
    with postgres.fresh_database() as url:
        yield url


@pytest.fixture
def sqlite_url(tmp_path_factory: pytest.TempPathFactory) -> str:
    """A SQLite database that does not exist yet."""
    return sqlite_url_for(tmp_path_factory.mktemp("sqlite") / "appliance.db")


@pytest.fixture(params=_DATABASE_KINDS)
def empty_database(request: pytest.FixtureRequest) -> str:
    """The URL of a database of each kind, not migrated."""
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture(scope="session")
def postgres_template(postgres: PostgresCluster) -> str:
    return _migrated(postgres.create_database())


@pytest.fixture
def postgres_database(postgres: PostgresCluster, postgres_template: str) -> Iterator[str]:
    """A new PostgreSQL database, ready to use."""
    with postgres.fresh_database(template=postgres_template) as url:
        yield url


@pytest.fixture
def sqlite_database(sqlite_url: str) -> str:
    """A new SQLite database, ready to use."""
    return _migrated(sqlite_url)


@pytest.fixture(params=_DATABASE_KINDS)
def database(request: pytest.FixtureRequest) -> str:
    """The URL of a database of each kind, ready to use."""
    return request.getfixturevalue(f"{request.param}_database")


@pytest.fixture
def pgbouncer(require_program: Callable[[str], Path]) -> Iterator[Callable[[str], str]]:
    """Turn a PostgreSQL URL into one that goes through PgBouncer in transaction mode."""
    require_program("pgbouncer")
    with ExitStack() as poolers:
        yield lambda url: poolers.enter_context(open_pgbouncer(url))


def _migrated(url: str) -> str:
    # Imported late, so that a broken package fails the tests that use it rather than all collection.
    from appliance import migrate

    migrate(url)
    return url

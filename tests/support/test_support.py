"""Other tests prove nothing unless the fixtures are what they claim to be."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import platformdirs
import psycopg
import pytest

from tests.support.postgres import accepts
from tests.support.sql import query


def test_query_takes_the_same_placeholders_on_both_databases(empty_database):
    assert query(empty_database, "create table notes (text text)") == []
    query(empty_database, "insert into notes values (?)", ["灵犀 100%"])
    rows = query(empty_database, "select text, 'why?' from notes where text like '%0%' and 1 = ?", [1])
    assert rows == [("灵犀 100%", "why?")]


def test_postgres_keeps_commits_through_a_crash(postgres, postgres_url):
    assert query(postgres_url, "show fsync") == [("on",)]
    query(postgres_url, "create table notes as select 1")
    postgres.stop(immediate=True)
    with pytest.raises(psycopg.OperationalError):
        query(postgres_url, "select 1")
    postgres.start()
    assert query(postgres_url, "select * from notes") == [(1,)]


def test_pgbouncer_shares_a_server_connection_between_transactions(postgres_url, pgbouncer):
    url = pgbouncer(postgres_url)
    with psycopg.connect(url, autocommit=True) as still_open:
        backend = still_open.execute("select pg_backend_pid()").fetchall()
        assert query(url, "select pg_backend_pid()") == backend


def test_a_cluster_is_removed_when_its_owner_is_killed(require_program, pytestconfig):
    require_program("initdb")
    owner = """
import os, signal
from tests.support.postgres import open_postgres, query
with open_postgres() as cluster:
    print(cluster.admin_url, query(cluster.admin_url, "show data_directory")[0][0], sep="\\n", flush=True)
    os.kill(os.getpid(), signal.SIGKILL)
"""
    killed = subprocess.run([sys.executable, "-c", owner], cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    url, data = killed.stdout.splitlines()
    deadline = time.monotonic() + 30
    while Path(data).parent.exists():
        assert time.monotonic() < deadline
        time.sleep(0.05)
    assert not accepts(url)


def test_the_users_folders_and_keys_are_out_of_reach(isolated_home):
    assert platformdirs.user_data_path().is_relative_to(isolated_home)
    assert platformdirs.user_config_path().is_relative_to(isolated_home)
    assert "OPENAI_API_KEY" not in os.environ

import pytest

from tests.workspace.site import Site


@pytest.fixture(autouse=True)
def plain_toolchain(require_program, monkeypatch):
    require_program("bwrap")
    monkeypatch.setenv("PATH", "/usr/local/bin:/usr/bin:/bin")


@pytest.fixture
async def site(nursery, tmp_path, sqlite_database):
    return Site(nursery, tmp_path, sqlite_database)


@pytest.fixture
async def site_on_each_database(nursery, tmp_path, database):
    return Site(nursery, tmp_path, database)

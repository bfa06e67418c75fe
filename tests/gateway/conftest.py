import pytest

from tests.gateway.site import open_site


@pytest.fixture
async def site(sqlite_database):
    async with open_site(sqlite_database) as opened:
        yield opened


@pytest.fixture
async def key(site):
    return await site.key()

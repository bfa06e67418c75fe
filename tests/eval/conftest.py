import pytest

from tests.support.runtime import start

__all__ = ["start"]


@pytest.fixture
def open_control(start, tmp_path):
    async def opened(**options):
        return (await start(data=tmp_path / "data", **options)).control

    return opened


@pytest.fixture
def sandbox(require_program):
    require_program("bwrap")

import pytest

from tests.cli.shell import open_shell


@pytest.fixture
def shell(tmp_path):
    with open_shell(tmp_path) as opened:
        yield opened

import functools

import pytest

from tests.support.runtime import start

__all__ = ["start"]

pytest.register_assert_rewrite("tests.teams.cast")


@pytest.fixture
def team(start, tmp_path):
    """Starts runtimes that have the built-in tools."""
    return functools.partial(start, builtin_tools=True, homes_root=tmp_path / "homes")

import subprocess

import pytest

from appliance.sandbox.checkpoints import Checkpoints, Limits
from appliance.sandbox.files import Workspace


@pytest.fixture
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("root")


@pytest.fixture
def git_dir(tmp_path):
    return tmp_path / "checkpoints.git"


@pytest.fixture
def checkpoints(root, git_dir):
    return Checkpoints(Workspace(root), git_dir, Limits(file_bytes=1000))


@pytest.fixture
def shell(root, require_program):
    require_program("git")
    return lambda script: subprocess.check_output(["sh", "-ec", script], cwd=root)


@pytest.fixture
def step(checkpoints, shell):
    """Run a script as the agent would, between two checkpoints."""

    def run(script):
        before = checkpoints.take()
        shell(script)
        return before, checkpoints.take()

    return run

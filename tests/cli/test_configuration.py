import re
from pathlib import Path

import attrs
import pytest

from appliance import ConfigurationError
from appliance.cli.configuration import Settings, load_configuration

EXAMPLE = Path(__file__).parents[2] / "config" / "example.toml"


@pytest.fixture
def load(tmp_path):
    def load(text, flags=None, **environ):
        (tmp_path / "lingxi.toml").write_text(text)
        return load_configuration({"config": str(tmp_path / "lingxi.toml"), **(flags or {})}, environ)

    return load


def test_the_example_shows_the_defaults_and_its_commented_lines_work(load):
    shown, defaults = load(EXAMPLE.read_text()).settings, Settings()
    assert attrs.evolve(shown, model=None, models={}, agents={}, tenants={}) == defaults
    uncommented = re.sub(r"^# (?=\w+ = |\[+\S+\]+$)", "", EXAMPLE.read_text(), flags=re.MULTILINE)
    config = load(uncommented, ANTHROPIC_API_KEY="a", OPENAI_API_KEY="o")
    assert {name: model.api_key for name, model in config.models().items()} == {
        "default": "a",
        "fallback": "o",
        "local": None,
    }
    assert config.settings.webhooks[0].webhook({"BILLING_WEBHOOK_SECRET": "s"}).secret == "s"


def test_flags_beat_variables_which_beat_the_file(load):
    file = "\ufeff[server]\nport = 1\nhardened = true\n[workers]\nconcurrency = 1\n[model]\nbase_url = 'localhost:1'"
    config = load(file, {"port": 0}, LINGXI_PORT="2", LINGXI_HARDENED="off", LINGXI_TOOLS="a, b", LINGXI_MODEL="m")
    server, settings = config.settings.server, config.settings
    assert (server.port, server.hardened, settings.workers.concurrency, settings.tools.load) == (
        0,
        False,
        1,
        ("a", "b"),
    )
    assert config.models()["default"].base_url == "localhost:1"


def test_paths_are_relative_to_where_they_were_written(load, tmp_path):
    file = "storage = { data = 'd', database = 'sqlite:///x.db' }\ntools = { load = ['t.py', 'app.tools'] }"
    config = load(file, LINGXI_WORKSPACE="w")
    assert (config.data, config.database) == (tmp_path / "d", f"sqlite:///{tmp_path}/x.db")
    assert attrs.astuple(config.settings.tools) == ((f"{tmp_path}/t.py", "app.tools"), str(Path.cwd() / "w"), True)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[sever]", "unknown field `sever`; did you mean `server`"),
        ("port = 1", "did you mean `server.port`"),
        ("[agents.a.budget]\ntoken = 1", "`agents.a.budget.token`; did you mean `agents.a.budget.tokens`"),
        ("[[webhooks]]\nurl = 'u'\nsecrett = 's'", "did you mean `webhooks[0].secret`"),
        ("[[webhooks]]\nurl = 'u'", "secret or secret_env - at `webhooks[0]`"),
        ("limits.wait_timeouts.aproval = 1", "did you mean `limits.wait_timeouts.approval`"),
        ("limits.lease_seconds = 0", "lease_seconds must be above 0"),
        ("tenants.t.permission = 'all'", "read, ask, auto, not 'all' - at `tenants.t.permission`"),
        ("models.fast = { name = 'm', concurrency = 0 }", "at `models.fast`"),
        ("[sandbox]\nmemory = 1", "did you mean `sandbox.memory_mb`"),
        ("workspaces.app.kernels = 1", "move it from 'app' to [sandbox]"),
        ("[mcp.files]", "needs either command or url - at `mcp.files`"),
        ("server.port = 70000", "at `server.port`"),
        ("server.port = ", "not valid TOML"),
    ],
)
def test_a_mistake_is_named_by_its_path(load, text, cause):
    with pytest.raises(ConfigurationError, match=rf"lingxi\.toml.*{re.escape(cause)}"):
        load(text)


def test_a_workspace_adds_to_the_sandbox_and_a_server_starts_beside_the_file(load, tmp_path):
    settings = load("""
        workspaces.app = { read_only = ["/b"], variables = { B = "2" }, processes = 1024 }
        sandbox = { read_only = ["/a"], variables = { A = "1" }, processes = 9, memory_mb = 99 }
        mcp.own = { command = "bin/server" }
    """).settings
    own = settings.workspaces[str(tmp_path / "app")]
    assert (own.read_only, own.variables, own.processes, own.memory_mb) == (
        ("/a", "/b"),
        {"A": "1", "B": "2"},
        1024,
        99,
    )
    assert (settings.mcp["own"].command, settings.mcp["own"].cwd) == (f"{tmp_path}/bin/server", str(tmp_path))


def test_the_files_folder_is_private_unless_it_is_a_project(load, tmp_path):
    assert {tmp_path, tmp_path / "lingxi.toml"} <= set(load("").private)
    (tmp_path / ".git").mkdir()
    assert {tmp_path, tmp_path / "lingxi.toml"} & set(load("").private) == {tmp_path / "lingxi.toml"}


def test_a_bad_variable_is_named(load):
    with pytest.raises(ConfigurationError, match="LINGXI_PORT cannot be 'eighty'"):
        load("", LINGXI_PORT="eighty")

"""`memory`, as real processes."""

from tests.cli.shell import open_shell


def test_the_configuration_file_sets_the_allowance_of_core_documents(tmp_path):
    (tmp_path / "small.toml").write_text("[memory]\ncore_tokens = 5\n")
    write = "memory", "write", "me.md", "Prefers short answers in plain English.", "--core"
    with open_shell(tmp_path) as shell:
        assert "may have 5 tokens together" in shell.run(*write, "--config", "small.toml").stderr
        assert "is at version 1 (core)" in shell.run(*write).stdout

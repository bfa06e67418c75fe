import json
from pathlib import Path


def test_a_sound_machine_passes_and_nothing_is_created(shell, require_program):
    require_program("bwrap")
    done = shell.run("doctor", "--data", "data")
    assert (done.returncode, "✓ sandbox" in done.stdout, (shell.folder / "data").exists()) == (0, True, False)


def test_each_fault_is_found_with_its_remedy(shell, postgres_url):
    Path(shell.folder, "lingxi.toml").write_text("""
        sandbox.bubblewrap = "/nowhere/bwrap"
        storage.data = "lingxi.toml/data"
        roles.worker.tools = ["gone_search", "shel"]
        mcp.gone.command = "/nowhere/server"
    """)
    done = shell.run("doctor", "--json", "--config", "lingxi.toml", "--database", postgres_url)
    found = {f["subject"]: f"{f['text']} {f['remedy']}" for f in json.loads(done.stdout) if f["level"] == "problem"}
    causes = {"config": "`shel`", "data": "--data", "database": "migrate", "sandbox": "install", "mcp": "[mcp.gone]"}
    assert done.returncode == 1
    assert {subject: causes[subject] in text.lower() for subject, text in found.items()} == dict.fromkeys(causes, True)

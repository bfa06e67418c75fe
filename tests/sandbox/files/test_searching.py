import os
import subprocess

import pytest

from appliance.domain.errors import ToolError


def paths_of(report):
    return {line.partition(":")[0] for line in report.split("\n")}


def test_matches_come_with_path_and_line_in_any_encoding(workspace):
    workspace.write("a", b"x\r\nneedle\r\n")
    workspace.write("b", "needle".encode("utf-16"))
    workspace.write("c", b"\xe9 needle\n")
    workspace.write("d", b"\0needle")
    workspace.write("e", "filler\n" * 100_000 + "needle")
    assert workspace.search("needle$") == "a:2:needle\nb:1:needle\nc:1:\\xe9 needle\ne:100001:needle"
    assert workspace.search("^$", "a").startswith("No matches")


def test_literal_and_case(workspace):
    workspace.write("a", "Call(é\n")
    assert workspace.search("call(É", literal=True, ignore_case=True) == "a:1:Call(é"
    with pytest.raises(ToolError, match="set `literal`"):
        workspace.search("call(")


@pytest.mark.parametrize(
    ("path", "glob", "found"),
    [
        (".", "*.{py,ts}", {"a.py", "src/b.ts", "src/deep/c.py"}),
        (".", "src/**/*.py", {"src/deep/c.py"}),
        ("src", "deep/*", {"src/deep/c.py"}),
        (".", "!*.py", {"src/b.ts"}),
        ("node_modules", None, {"node_modules/d.py"}),
    ],
)
def test_path_and_glob_narrow_the_search(workspace, path, glob, found):
    for name in ("a.py", "src/b.ts", "src/deep/c.py", "node_modules/d.py", "any-name/pyvenv.cfg", "any-name/e.py"):
        workspace.write(name, "x")
    assert paths_of(workspace.search("x", path, glob)) == found


@pytest.mark.parametrize(
    "rules",
    [
        "*.log\n!keep.log\nbuild/\n/top\n# comment\n\\#hash\n",
        "*\n!*/\n!*.py\n",
        "a/**/x.py\n**/build\ntop  \n",
        "a/**\n!a/keep.log\n[^t]o?\n",
        "\ufeffa/*\r\n!a/b\r\n",
    ],
)
def test_ignore_rules_agree_with_git(workspace, root, rules, require_program):
    for folder in ("", "a/", "a/b/", "a/b/build/"):
        for name in ("x.py", "y.log", "keep.log", "top", "#hash", "pop", "local"):
            workspace.write(folder + name, "x")
    workspace.write(".gitignore", rules)
    workspace.write("a/b/.gitignore", "!y.log\n/pop\n")
    git = require_program("git")
    subprocess.run([git, "init", "-q"], cwd=root, check=True)
    (root / ".git/info/exclude").write_text("local\n")
    listed = subprocess.check_output([git, "ls-files", "--others", "--exclude-standard"], cwd=root, text=True)
    assert paths_of(workspace.search("^")) == set(listed.split())


def test_links_and_pipes_are_passed_over(workspace, root):
    (root.parent / "outside").write_text("secret")
    (root / "file").symlink_to("../outside")
    (root / "folder").symlink_to("..")
    os.mkfifo(root / ".gitignore")
    assert workspace.search("secret").startswith("No matches")


def test_output_is_bounded(workspace):
    workspace.write("a", ("x" * 5000 + "needle" + "y" * 5000 + "\n") * 10)
    *matches, note = workspace.search("needle", max_matches=3).split("\n")
    assert ["needle" in match and len(match) < 400 for match in matches] == [True] * 3
    assert "Stopped after 3" in note


def test_catastrophic_patterns_end(workspace):
    workspace.write("a" * 200, "a" * 100 + "!")
    workspace.write(".gitignore", "*a" * 30 + "*b")
    assert "Out of time" in workspace.search("(a|aa)+$", seconds=0.1)
    with pytest.raises(ToolError, match="too large"):
        workspace.search("((a{1000}){1000}){1000}")

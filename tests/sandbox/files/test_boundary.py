import contextlib
import os

import pytest

from appliance.domain.errors import ToolError
from appliance.sandbox.files import Workspace

OPERATIONS = {
    "read": lambda workspace, path: workspace.read(path),
    "open": lambda workspace, path: workspace.open_for_reading(path).close(),
    "search": lambda workspace, path: workspace.search("secret", path),
    "write": lambda workspace, path: workspace.write(path, "x"),
    "edit": lambda workspace, path: workspace.edit(path, "secret", "x"),
    "preview": lambda workspace, path: workspace.preview_write(path, "x"),
}
each_operation = pytest.mark.parametrize("operate", OPERATIONS.values(), ids=OPERATIONS)


@pytest.fixture
def outside(tmp_path):
    folder = tmp_path / "root-neighbour"
    folder.mkdir()
    (folder / "file").write_text("secret")
    yield folder
    assert {path.name: path.read_text() for path in folder.iterdir()} == {"file": "secret"}


@each_operation
def test_paths_that_lead_out_are_refused(workspace, root, outside, operate):
    (root / "absolute").symlink_to(outside)
    (root / "relative").symlink_to("../root-neighbour/file")
    (root / "dangling").symlink_to(outside / "new")
    for path in ("absolute/file", "relative", "dangling", "a/../../root-neighbour/file", str(outside / "file")):
        with pytest.raises(ToolError, match="outside the workspace"):
            operate(workspace, path)


@each_operation
@pytest.mark.parametrize("swapped", ["folder", "folder/file"])
def test_a_link_swapped_in_at_any_moment_does_not_lead_out(tmp_path, outside, operate, swapped, monkeypatch):
    real_open = os.open
    for moment in range(5):
        root = tmp_path / str(moment)
        (root / "folder").mkdir(parents=True)
        (root / "folder/file").write_text("plain")
        opens = iter(range(100))

        def swapping_open(*args, root=root, moment=moment, opens=opens, **kwargs):
            if next(opens) == moment:
                (root / swapped).rename(root / "moved")
                (root / swapped).symlink_to(outside if swapped == "folder" else outside / "file")
            return real_open(*args, **kwargs)

        with monkeypatch.context() as patch, contextlib.suppress(ToolError):
            patch.setattr(os, "open", swapping_open)
            assert "secret" not in str(operate(Workspace(root), "folder/file"))


def test_links_and_absolute_paths_that_stay_inside_work(root):
    workspace = Workspace(root, aliases=["/workspace"])
    workspace.write("a/b/résumé 文.txt", "one")
    (root / "near").symlink_to("a/b")
    (root / "a/far").symlink_to(root / "a/b/résumé 文.txt")
    for path in ("near/résumé 文.txt", "near/../far", f"{root}/a/far", "/workspace/a/./far"):
        assert workspace.read(path).text == "1\tone"
    assert workspace.edit("a/far", "one", "two").path == "a/b/résumé 文.txt"
    assert (root / "a/far").is_symlink()
    assert workspace.read("near/..").text == "b/\nfar@"


@each_operation
def test_hidden_folders_are_off_limits_by_any_name(root, operate):
    (root / "data").mkdir()
    (root / "data/file").write_text("secret")
    (root / "link").symlink_to("data")
    workspace = Workspace(root, hidden=[root / "data", root / "not-yet"])
    for path in ("data/file", "link/file", "not-yet/file"):
        with pytest.raises(ToolError, match="off limits"):
            operate(workspace, path)
    assert workspace.read(".").text == "link@"
    (root / "data").rename(root / "renamed")
    with pytest.raises(ToolError, match="off limits"):
        operate(workspace, "renamed/file")
    assert workspace.search("secret").startswith("No matches")


def test_a_home_inside_the_data_folder_is_usable(root):
    assert Workspace(root, hidden=[root.parent]).write("file", "x").created


def test_git_folders_are_read_only(workspace, root):
    (root / ".git").mkdir()
    (root / ".git/HEAD").write_text("ref")
    (root / "link").symlink_to(".git")
    for path in (".git/HEAD", ".GIT/config", "nested/.Git/hooks/x", "nested/.git", "link/HEAD", ".g\u200cit/x"):
        with pytest.raises(ToolError, match="read-only"):
            workspace.write(path, "x")
    assert workspace.read(".git/HEAD").text == "1\tref"
    assert workspace.write(".github/.gitignore", "x").created


def test_write_scopes_bind_where_a_path_really_leads(root):
    workspace = Workspace(root, write_scopes=["src/", "README.md"])
    workspace.write("src/a", "x")
    workspace.write("README.md", "x")
    (root / "src/up").symlink_to("..")
    for path in ("src2/a", "src/../b", "src/up/b"):
        with pytest.raises(ToolError, match=r"write scopes \(src, README.md\)"):
            workspace.write(path, "x")
    with pytest.raises(ToolError, match="write scopes"):
        Workspace(root, write_scopes=[]).write("src/a", "y")
    assert sorted(os.listdir(root)) == ["README.md", "src"]


@each_operation
def test_odd_paths_get_a_message_and_leak_no_descriptor(workspace, root, operate):
    os.mkfifo(root / "pipe")
    (root / "loop").symlink_to("loop")
    (root / "file").touch()
    descriptors = len(os.listdir("/dev/fd"))
    causes = {"pipe": "pipe", "loop": "loop", "file/x": "Not a directory", "a\0": "NUL", "x" * 300: "too long"}
    for path, cause in causes.items():
        with pytest.raises(ToolError, match=cause):
            operate(workspace, path)
    assert len(os.listdir("/dev/fd")) <= descriptors

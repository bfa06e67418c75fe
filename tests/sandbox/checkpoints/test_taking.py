import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from appliance.domain.errors import NotFound
from appliance.sandbox.checkpoints import Checkpoints, Declined, Limits, scanning
from appliance.sandbox.files import Workspace


def statuses(changes):
    return {file.path: file.status for file in changes.files}


def test_changes_list_each_file_with_counts_and_a_diff(checkpoints, shell, step):
    shell("mkdir src; printf 'a\\nb\\n' > src/edited; echo x > gone; echo x > run; chmod 644 run")
    pair = step(
        "printf 'a\\nc\\nd\\n' > src/edited; rm gone; printf '\\0' > src2; chmod 755 run; seq 999 > big; ln -s / link"
    )
    assert [(f.path, f.status, f.added, f.removed, f.note) for f in checkpoints.changes(*pair).files] == [
        ("big", "added", 0, 0, "too large"),
        ("gone", "deleted", 0, 1, None),
        ("link", "added", 1, 0, "link"),
        ("run", "modified", 0, 0, "mode 644 to 755"),
        ("src/edited", "modified", 2, 1, None),
        ("src2", "added", 0, 0, "binary"),
    ]
    [file] = checkpoints.changes(*pair, ["src"]).files
    assert file.diff == "--- a/src/edited\n+++ b/src/edited\n@@ -1,2 +1,3 @@\n a\n-b\n+c\n+d\n"
    bounded = checkpoints.changes(*pair, max_files=5, max_chars=10)
    assert (bounded.unlisted, sum(len(file.diff) for file in bounded.files), bounded.files[4].added) == (1, 10, 2)
    with pytest.raises(NotFound):
        checkpoints.changes(pair[0], "1" * 40)


def test_git_reads_exact_bytes_and_no_configured_program_runs(checkpoints, shell, root, git_dir, isolated_home):
    shell(f"""
        printf '#!/bin/sh\\ntouch {isolated_home}/ran\\n' > trap; chmod +x trap
        git init -q; git init -q nested; mkdir a empty; touch a/b a.b a0
        for scope in --global --local '--file nested/.git/config'; do
            for key in core.fsmonitor filter.x.clean diff.x.textconv diff.external; do
                git config $scope $key {root}/trap
            done
        done
        echo '* filter=x diff=x text=auto ident' > .gitattributes
    """)
    users_git = {path: path.stat().st_ctime_ns for path in (root / ".git").rglob("*")}
    before = checkpoints.take()
    (root / "nested/文 x").write_bytes(b"$Id: 1 $\r\n")
    after = checkpoints.take()
    assert statuses(checkpoints.changes(before, after)) == {"nested/文 x": "added"}
    assert not (isolated_home / "ran").exists()
    assert users_git == {path: path.stat().st_ctime_ns for path in (root / ".git").rglob("*")}
    (isolated_home / ".gitconfig").unlink()
    assert shell(f"git --git-dir {git_dir} cat-file blob '{after}:nested/文 x'") == b"$Id: 1 $\r\n"
    shell(f"git --git-dir {git_dir} fsck")


def test_ignored_hidden_and_special_files_are_left_out(root, shell):
    checkpoints = Checkpoints(Workspace(root, hidden=[root / "data"]), root / "store")
    shell("echo '*.log' > .gitignore")
    before = checkpoints.take()
    shell("mkdir data node_modules env; touch data/a node_modules/a env/pyvenv.cfg a.log kept; mkfifo pipe")
    after = checkpoints.take()
    assert statuses(checkpoints.changes(before, after)) == {"kept": "added"}
    assert checkpoints.take() == after


def test_a_same_size_edit_within_one_tick_is_seen(checkpoints, root, monkeypatch):
    tick = time.time_ns() + 10**12
    monkeypatch.setattr(scanning, "signature", lambda status: (status.st_mode, status.st_size, tick, tick, 1))
    ids = set()
    for text in "abc":
        (root / "file").write_text(text)
        ids.add(checkpoints.take())
    assert len(ids) == 3


def test_what_is_remembered_never_hides_a_change(checkpoints, root, git_dir, shell, monkeypatch):
    shell("mkdir -p a/b; echo 1 > a/b/f; echo 1 > a/g; touch .gitignore; touch -r a/g stamp")
    real_time_ns = time.time_ns
    monkeypatch.setattr(time, "time_ns", lambda: real_time_ns() + 10**10)
    for script in (
        "echo 2 > a/g; touch -r stamp a/g",
        "echo 2 > a/b/f",
        "echo f > .gitignore",
        ": > .gitignore",
        "touch a/b/new",
        "mv a/b a/c",
        "touch a/c/pyvenv.cfg",
        "rm a/c/pyvenv.cfg",
        "rm -r a; touch a",
    ):
        before = checkpoints.take()
        time.sleep(0.02)  # the file system's own clock must tick, since ours has been put forward
        shell(script)
        assert before != checkpoints.take() == Checkpoints(Workspace(root), git_dir).take(), script


def test_an_unchanged_workspace_is_not_read_again(checkpoints, shell, monkeypatch):
    shell("mkdir a; echo 1 > a/f")
    monkeypatch.setattr(time, "time_ns", lambda: 2**62)
    first = checkpoints.take()
    monkeypatch.delattr(scanning, "read_content")
    monkeypatch.delattr(scanning, "list_names")
    assert checkpoints.take() == first


def test_named_paths_alone_are_looked_at(checkpoints, shell):
    shell("mkdir a; echo 1 > a/mine; echo 1 > a/theirs; ln -s a link; echo '*.log' > .gitignore")
    checkpoints.take()
    shell("echo 'the user was here' > a/mine")
    paths = ["link/mine", "new/deep/file", "a/x.log"]
    before = checkpoints.take(paths)
    shell("echo 2 > a/mine; echo 2 > a/theirs; mkdir -p new/deep; touch new/deep/file a/x.log")
    checkpoints.take()
    changes = checkpoints.changes(before, checkpoints.take(paths, since=before))
    assert statuses(changes) == {"a/mine": "modified", "new/deep/file": "added"}
    assert "-the user was here" in changes.files[0].diff


@pytest.mark.parametrize(("limits", "said"), [(Limits(files=2), "2 files"), (Limits(total_bytes=5), "5 bytes")])
def test_a_huge_workspace_is_declined_unhashed_but_single_files_are_followed(root, git_dir, shell, limits, said):
    shell("echo 1 | tee a b c")
    checkpoints = Checkpoints(Workspace(root), git_dir, limits)
    with pytest.raises(Declined, match=said):
        checkpoints.take()
    assert not os.listdir(git_dir / "objects")
    before = checkpoints.take(["a"])
    shell("echo 2 > a")
    assert statuses(checkpoints.changes(before, checkpoints.take(["a"], since=before))) == {"a": "modified"}


def test_the_home_folder_is_declined(isolated_home, git_dir):
    with pytest.raises(Declined, match="home folder"):
        Checkpoints(Workspace(isolated_home), git_dir).take()


KILLED_WHILE_STORING = """
import itertools, os, pathlib, sys
from appliance.sandbox.checkpoints import Checkpoints
from appliance.sandbox.files import Workspace
calls, replace = itertools.count(), os.replace
os.replace = lambda *paths: os.kill(os.getpid(), 9) if next(calls) == 10 else replace(*paths)
Checkpoints(Workspace(pathlib.Path(sys.argv[1])), pathlib.Path(sys.argv[2])).take()
"""


def test_the_store_is_shared_and_survives_a_kill(root, git_dir, shell):
    shell("for n in $(seq 50); do echo $n > $n; done")
    assert subprocess.run([sys.executable, "-c", KILLED_WHILE_STORING, root, git_dir]).returncode == -signal.SIGKILL
    with ThreadPoolExecutor() as pool:
        [checkpoint] = set(pool.map(lambda _: Checkpoints(Workspace(root), git_dir).take(), range(4)))
    assert len(shell(f"git --git-dir {git_dir} archive {checkpoint} | tar t").split()) == 50

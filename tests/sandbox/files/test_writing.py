import hashlib
import os
import random
import subprocess

import pytest

from appliance.domain.errors import ToolError


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"\xef\xbb\xbfa\nb", "a", "é", b"\xef\xbb\xbf\xc3\xa9\nb"),
        (b"a\r\nb\r\n", "a\nb", "a\nx\nb", b"a\r\nx\r\nb\r\n"),
        (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
        (b"a\r\nb\r\n", "\nb", "", b"a\r\n"),
        (b"a\nb\n", "a\r\nb", "a\r\nc", b"a\nc\n"),
        (b"a\rb\r", "a\nb", "b\na", b"b\ra\r"),
        (b"a\r\nb\nc\r\nd\n", "a\nb\nc\nd\n", "a\nB\nc\nd\n", b"a\r\nB\nc\r\nd\n"),
        (b"a\r\nb\nc\r\nd\n", "a\nb\nc\nd\n", "a\nc\nd\n", b"a\r\nc\r\nd\n"),
        (b"caf\xe9 e9\r\n\xff", "e9", "1", b"caf\xe9 1\r\n\xff"),
        (b"caf\xe9 = 1", r"caf\xe9 = 1", r"caf\xe9 = '\xff'", b"caf\xe9 = '\\xff'"),
        (b"x = 1", "1", r"'\xe9'", b"x = '\\xe9'"),
        ("\ufeff😀\r\nb".encode("utf-16-le"), "😀\nb", "文\nb", "\ufeff文\r\nb".encode("utf-16-le")),
        ("\ufeffa\nb".encode("utf-16-be"), "b", "c", "\ufeffa\nc".encode("utf-16-be")),
    ],
)
def test_an_edit_matches_what_a_person_sees_and_keeps_all_other_bytes(workspace, root, before, old, new, after):
    workspace.write("file", before)
    assert workspace.edit("file", old, new).sha256 == hashlib.sha256(after).hexdigest()
    assert (root / "file").read_bytes() == after


@pytest.mark.parametrize(
    ("data", "old", "new", "said"),
    [
        (b"a\nb\na\n", "a", "x", r"2 times in file \(lines 1, 3\)"),
        (b"aaa", "aa", "x", "2 times"),
        (b"a", "zzz", "x", "not found"),
        (b"x\n\tif a:\n", "    if a:", "y", "only in spaces.* line 2"),
        (b"total = count + 1\n", "total = count + 2", "y", "Closest .* line 1"),
        (b"after", "before", "after", "already there"),
        (b"one\ntwo", "2\ttwo", "x", "line numbers"),
        ("cafe\u0301".encode(), "café", "x", "accents"),
        (b"caf\xe9", "café", "x", "not valid UTF-8"),
        (b"caf\xe9 x", "x", "ü", "mix two encodings"),
        ("ab".encode("utf-16-le"), "a", "x", "without a byte order mark"),
        (b"\xff\xfea\0b", "a", "x", "marked as utf-16-le"),
        (b"a", "", "x", "`old` is empty"),
        (b"", "a", "x", "file is empty"),
        (b"a", "a", "a", "the same"),
        (b"a", "a", "\ud83d", "surrogate"),
    ],
)
def test_an_edit_that_cannot_be_made_says_why_and_writes_nothing(workspace, root, data, old, new, said):
    workspace.write("file", data)
    with pytest.raises(ToolError, match=said):
        workspace.edit("file", old, new)
    assert (root / "file").read_bytes() == data


def test_replace_all_counts_its_replacements(workspace, root):
    workspace.write("file", b"a\r\na\n")
    assert workspace.edit("file", "a", "b\nc", replace_all=True).summary == "Edited file in 2 places."
    assert (root / "file").read_bytes() == b"b\r\nc\r\nb\nc\n"


def test_the_mode_is_kept(workspace, root):
    workspace.write("file", "a")
    (root / "file").chmod(0o750)
    workspace.write("file", "b")
    workspace.edit("file", "b", "c")
    assert (root / "file").stat().st_mode & 0o777 == 0o750


def test_a_failed_write_leaves_the_old_file_and_no_draft(workspace, root):
    workspace.write("file", "old")
    with pytest.raises(ToolError, match="larger than 3 bytes"):
        workspace.write_stream("file", [b"ab", b"cd"], max_bytes=3)
    assert {path.name: path.read_text() for path in root.iterdir()} == {"file": "old"}


def test_an_edit_yields_to_a_save_made_meanwhile(workspace, root, monkeypatch):
    workspace.write("file", "old")
    monkeypatch.setattr(os, "fsync", lambda _: (root / "file").write_text("the user's"))
    with pytest.raises(ToolError, match="someone else"):
        workspace.edit("file", "old", "new")
    assert (root / "file").read_text() == "the user's"


def test_a_preview_changes_nothing_and_tells_whether_the_write_is_in_place(workspace, root):
    preview = workspace.preview_write("new/file", "a\n")
    assert preview.diff == "--- /dev/null\n+++ b/new/file\n@@ -0,0 +1,1 @@\n+a\n"
    assert not os.listdir(root)
    assert workspace.write("new/file", "a\n") == preview.result
    preview = workspace.preview_edit("new/file", "a", "aa")
    assert not workspace.holds("new/file", preview.result.sha256)
    assert workspace.edit("new/file", "a", "aa") == preview.result
    assert workspace.holds("new/file", preview.result.sha256)


def test_git_can_apply_the_diffs(workspace, root, require_program):
    chance = random.Random(1)
    wanted, patch = {}, ""
    for name in map(str, range(100)):
        lines = chance.choices(["a\n", "b\n", "c\r\n", "\n"], k=chance.randrange(30))
        (root / name).write_bytes("".join(lines).encode())
        for _ in range(chance.randrange(1, 4)):
            start = chance.randrange(len(lines) + 1)
            lines[start : start + chance.randrange(3)] = chance.choices(["a\n", "x\n", "y"], k=chance.randrange(3))
        wanted[name] = "".join(lines).encode()
        patch += workspace.preview_write(name, wanted[name]).diff
    subprocess.run([require_program("git"), "apply", "--whitespace=nowarn"], input=patch.encode(), cwd=root, check=True)
    assert {path.name: path.read_bytes() for path in root.iterdir()} == wanted


def test_the_diff_of_long_repetitive_text_is_bounded(workspace):
    workspace.write("file", "".join(f"{n % 200}\n" for n in range(50_000)))
    text = workspace.preview_write("file", "".join(f"{n * 7 % 200}\n" for n in range(50_000))).diff
    assert "Cut here" in text
    assert len(text) < 21_000

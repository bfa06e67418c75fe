import contextlib
import itertools
import os

import pytest

START = """
    mkdir -p folder/deep to-file empty; printf 'a\\r\\n' > edited; echo x | tee folder/deep/f to-file/f to-folder run
    echo key > private; chmod 600 private; ln -s edited link
"""
UPHEAVAL = """
    echo b > edited; rm -r folder to-file to-folder private link empty; chmod +x run; ln -s /nowhere link
    mkdir -p new/deep to-folder; echo y | tee new/deep/f to-file to-folder/f
"""


def state(root):
    return {
        path: (
            path.lstat().st_mode,
            os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes(),
        )
        for path in root.rglob("*")
    }


def rewind(checkpoints, *steps):
    plan = checkpoints.plan_rewind(steps)
    result = checkpoints.rewind(steps, plan.checkpoint)
    assert (result.restored, result.deleted, result.unrestorable) == (plan.restore, plan.delete, plan.unrestorable)
    return result


def obstacles(result):
    return {each.path: each.obstacle for each in result.unrestorable}


def test_a_rewind_restores_everything_and_can_be_undone(checkpoints, root, shell, step):
    shell(START)
    original = state(root)
    steps = [step(UPHEAVAL), step("echo c > edited; touch brief"), step("rm brief")]
    changed = state(root)
    assert checkpoints.plan_rewind(steps).delete == ("new/deep/f", "to-file", "to-folder/f")
    assert state(root) == changed
    result = rewind(checkpoints, *steps)
    assert (state(root), result.unrestorable) == (original, ())
    assert not rewind(checkpoints, *steps).unrestorable
    rewind(checkpoints, result.step)
    assert state(root) == changed


def test_the_edits_of_others_survive(checkpoints, root, shell, step):
    shell("echo 0 | tee since between mine other swapped")
    first = step("echo 1 | tee since between mine; rm swapped; mkdir new swapped; touch new/mine")
    shell("echo user | tee between other")
    second = step("echo 2 >> between")
    shell("echo user | tee since new/theirs swapped/theirs")
    result = rewind(checkpoints, first, second)
    assert obstacles(result) == {"since": "changed_since", "between": "changed_between", "swapped": "changed_since"}
    assert (result.restored, result.deleted) == (("mine",), ("new/mine",))
    assert shell("cat since between other new/theirs swapped/theirs") == b"user\nuser\n2\nuser\nuser\nuser\n"


def test_an_edit_made_after_the_preview_survives(checkpoints, shell, step):
    steps = [step("echo 1 > file")]
    plan = checkpoints.plan_rewind(steps)
    shell("echo 2 > file")
    result = checkpoints.rewind(steps, plan.checkpoint)
    assert obstacles(result) == {"file": "changed_since"}
    assert result.step.before == result.step.after
    assert shell("cat file") == b"2\n"


def test_what_was_never_stored_is_named_and_kept(checkpoints, shell, step):
    shell("printf '.env\\nout/\\n*.log\\n' > .gitignore; mkdir out; echo x | tee .env out/f a.log; seq 999 > big")
    result = rewind(checkpoints, step("echo '*.log' > .gitignore; echo small > big; echo more >> a.log"))
    assert obstacles(result) == {".env": "ignored", "out": "ignored", "a.log": "ignored", "big": "too_large"}
    assert shell("cat .env out/f big") == b"x\nx\nsmall\n"


@pytest.mark.parametrize("after_preview", [False, True])
def test_a_rewind_does_not_write_through_a_link(checkpoints, shell, step, tmp_path_factory, after_preview):
    outside = tmp_path_factory.mktemp("outside")
    shell("mkdir folder; touch folder/file")
    steps = [step("rm folder/file")]
    plan = checkpoints.plan_rewind(steps)
    shell(f"rmdir folder; ln -s {outside} folder")
    result = checkpoints.rewind(steps, (plan if after_preview else checkpoints.plan_rewind(steps)).checkpoint)
    assert list(obstacles(result)) == ["folder/file"]
    assert not os.listdir(outside)


class Crash(BaseException):
    pass


def test_a_rewind_cut_short_at_any_point_can_be_repeated_and_undone(checkpoints, root, shell, step, monkeypatch):
    shell(START)
    original = state(root)
    steps = [step(UPHEAVAL)]
    changed = state(root)
    for moment in itertools.count():
        checkpoint = checkpoints.plan_rewind(steps).checkpoint
        syncs = itertools.count()

        def crashing_fsync(_, syncs=syncs, moment=moment):
            if next(syncs) == moment:
                raise Crash

        monkeypatch.setattr(os, "fsync", crashing_fsync)
        with contextlib.suppress(Crash):
            checkpoints.rewind(steps, checkpoint)
            break
        result = checkpoints.rewind(steps, checkpoint)
        assert (state(root), result.unrestorable) == (original, ())
        rewind(checkpoints, result.step)
        assert state(root) == changed
    assert moment > 10

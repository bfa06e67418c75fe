"""Write scopes: what a task may change, when, and who is credited."""

import pytest

from appliance import Status
from tests.support.runtime import Hold, happens, one_database
from tests.teams.cast import Cast, delegate, reaches, shell, sound_team, task, write

pytestmark = one_database


@pytest.fixture
def files(tmp_path):
    """What is in the session's home."""

    def read():
        [home] = (tmp_path / "homes").glob("[!.]*")
        return {str(path.relative_to(home)): path.read_text() for path in home.rglob("*") if path.is_file()}

    return read


def by_shell(path, content):
    return shell(f"printf {content} > {path}")


@pytest.mark.parametrize("put", [write, by_shell])
@pytest.mark.parametrize(
    ("scope", "path"),
    [
        ("src", "src/old.py"),
        ("./src/**", "src/new.py"),
        ("new/deep", "new/deep/a"),
        ("v1.0/", "v1.0/a"),
        ("src/old.py", "src/old.py"),
        ("Makefile", "Makefile"),
        ("new.txt", "new.txt"),
    ],
)
async def test_a_task_writes_in_its_scope_and_nowhere_else(team, files, put, scope, path):
    there = {"src/old.py": "old", "Makefile": "old", "src.txt": "old"}
    cast = Cast(
        leader=[[*(write(*file) for file in there.items()), delegate(task("a", write=[scope]))], "Done."],
        a=[[put(path, "new"), put("src.txt", "new"), put("stray", "new")], "Done."],
    )
    runtime = await team(cast)

    await runtime.run()

    assert files() == there | {path: "new"}
    assert f"Files changed: {path}\n" in cast.heard("leader")


async def test_a_file_that_does_not_exist_yet_is_made_by_write_and_then_open_to_commands(team, files):
    steps = [write("out/a.txt", "one"), shell("printf two >> out/a.txt"), shell("touch out/b.txt")]
    runtime = await team(Cast(leader=[delegate(task("a", write=["out/a.txt"])), "Done."], a=[steps, "Done."]))

    await runtime.run()

    assert files() == {"out/a.txt": "onetwo"}


async def test_a_task_hands_on_no_more_than_its_own_scope(team, files):
    cast = Cast(
        leader=[delegate(task("a", write=["src/"]), task("none", write=[])), "Done."],
        a=[[delegate(task("b", write=["docs"])), delegate(task("b"), task("c", write=["src"]))], "Done."],
        b=[[write("docs/b"), write("src/b")], "Done."],
        c=[write("src/c"), "Done."],
        none=[[write("x"), shell("touch y")], "Done."],
    )
    runtime = await team(cast)

    await runtime.run()

    assert "cannot write 'docs'" in cast["a"].results[0]
    assert files().keys() == {"src/b", "src/c"}


async def test_overlapping_scopes_take_turns_even_under_different_leaders(team):
    holder, beside = Hold(), Hold()
    graph = delegate(task("a", write=["src/"]), task("b", write=["src/b.py"]), task("c", write=["src2"]), task("d"))
    cast = Cast(leader=[graph, "Done."], a=[holder], c=[beside], d=[delegate(task("e", write=["SRC/e"])), "Done."])
    runtime = await team(cast)
    await runtime.send()
    await happens(holder.reached)
    await happens(beside.reached)
    await reaches(runtime, "r:d", Status.WAITING)
    await reaches(runtime, "r", Status.WAITING)

    runs = (await sound_team(runtime))["runs"]
    assert [id for id, record in runs.items() if record.get("blocked")] == ["r:b", "r:d:e"]
    assert cast["b"].prompts == cast["e"].prompts == []

    holder.released.set()
    await reaches(runtime, "r:b", Status.COMPLETED)
    await reaches(runtime, "r:d:e", Status.COMPLETED)
    beside.released.set()
    await runtime.settled()
    assert not any(record.get("blocked") for record in (await sound_team(runtime))["runs"].values())


async def test_each_diff_is_credited_to_the_task_that_made_it(team):
    names = ["a", "b", "c", "d"]
    lines = {name: [[shell(f"echo 1 > {name}/shell"), write(f"{name}/tool")], "Done."] for name in names}
    runtime = await team(Cast(leader=[delegate(*(task(name, write=[name]) for name in names)), "Done."], **lines))

    await runtime.run()

    records = await sound_team(runtime)
    credited = [(change["run_id"], file["path"]) for change in records["changes"].values() for file in change["files"]]
    assert sorted(credited) == [(f"r:{name}", f"{name}/{how}") for name in names for how in ("shell", "tool")]
    assert records["runs"]["r:b"]["result"]["files"] == ["b/shell", "b/tool"]


async def test_a_command_leaves_no_trace_of_scopes_that_it_did_not_use(team, files):
    scopes = ["LICENSE", "unused.txt", "empty.py"]
    cast = Cast(
        leader=[delegate(task("a", write=scopes)), "Done."],
        a=[[shell("touch empty.py"), write("LICENSE", "MIT")], "Done."],
    )

    await (await team(cast)).run()

    assert files() == {"LICENSE": "MIT", "empty.py": ""}

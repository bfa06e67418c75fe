"""The two requests that the built-in tools exist for."""

import base64
import json

import pytest

from appliance import Attachment
from tests.models.fake_provider import STREAMS, FakeProvider
from tests.support.runtime import BOSS, ME
from tests.workspace.site import PNG, call, git_in, python, shell

TESTS = "python3 -m unittest -q"
PROJECT = {
    "AGENTS.md": "Commit with a short subject.",
    "calc.py": "def add(a, b):\n    return a - b\n",
    "test_calc.py": "import unittest, calc\nclass T(unittest.TestCase):\n    def test(_): assert calc.add(2, 2) == 4",
}


async def test_a_failing_test_is_fixed_and_the_runtime_checks_it(site):
    site.put(PROJECT)
    site.make_repository()
    state = await site.run(
        shell(TESTS),
        [call("read", path="."), call("search", pattern="def add"), call("read", path="calc.py")],
        call("edit", path="calc.py", old="a - b", new="a + b"),
        call("git", args=["commit", "-am", "Fix add"]),
        obligations=[{"command": TESTS}],
    )
    failure, listing, found, source, *_ = site.told
    assert "AssertionError" in failure
    assert failure.endswith("[exit code 1]")
    assert "test_calc.py" in listing
    assert found == "calc.py:1:def add(a, b):"
    assert "return a - b" in source
    assert any(PROJECT["AGENTS.md"] in message.text for message in site.prompts[0])
    assert (state.outcome.goal, state.outcome.verification) == ("satisfied", "passed")
    [change] = await site.changes()
    assert "-    return a - b\n+    return a + b" in change["calc.py"]
    assert git_in(site.folder, "log", "-1", "--format=%an: %s") == "Ada: Fix add"
    [operation] = [event for event in await site.runtime.journal("s", BOSS) if event["kind"] == "git_operation"]
    assert operation["patch"]["tool_calls"]["r1.4.0"]["git"]["args"][0] == "commit"


async def test_an_attached_table_comes_back_as_a_chart(site):
    await site.start(workspace=None)
    state = await site.run(
        python("import csv\nrows = list(csv.DictReader(open('attachments/销售 1.csv')))\nrows[0]"),
        python(f"open('chart.png', 'wb').write({PNG!r})\nsum(int(row['sold']) for row in rows)"),
        call("read", path="chart.png"),
        call("attach", path="chart.png"),
        who=ME,
        attachments=[Attachment("销售 1.csv", b"month,sold\njan,3\nfeb,4\n")],
        obligations=[{"artifact": "chart.png"}],
    )
    assert site.told[:2] == ["{'month': 'jan', 'sold': '3'}", "7"]
    assert [image.data for message in site.prompts[-1] for image in message.images] == [PNG]
    assert (state.outcome.goal, state.outcome.verification) == ("satisfied", "passed")
    [artifact] = state.artifacts
    with (await site.runtime.control.open_artifact(ME, artifact.id))[1] as file:
        assert file.read() == PNG


@pytest.mark.parametrize("wire", STREAMS)
async def test_an_attached_image_reaches_the_provider_also_after_a_restart(site, wire):
    with FakeProvider(STREAMS[wire]("Seen.")) as provider:
        runtime = await site.start(model=provider.settings(wire))
        await site.run(attachments=[Attachment("photo.png", PNG)])
        await runtime.restart()
        await site.run()
    assert [base64.b64encode(PNG).decode() in json.dumps(body) for body in provider.bodies] == [True, True]


async def test_an_attachment_never_replaces_a_file(site):
    site.put({"attachments/a.txt": "mine"})
    await site.run(attachments=[Attachment("a.txt", b"sent")])
    assert site.files == {"attachments/a.txt": "mine", "attachments/a-2.txt": "sent"}
    assert site.prompts[0][-1].text.endswith("attachments/a-2.txt")

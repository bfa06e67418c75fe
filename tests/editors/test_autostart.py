import asyncio
import os
import socket
import threading

import acp
import pytest

from tests.cli.shell import open_shell
from tests.editors.editor import appliances_on, kill_appliances_on, open_editor
from tests.models.fake_provider import openai_stream

pytestmark = pytest.mark.skipif(not os.path.exists("/proc"), reason="it finds its processes in /proc")


@pytest.fixture
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    yield folder
    kill_appliances_on(folder)


@pytest.fixture
def shell(tmp_path):
    """Whose configured port is taken."""
    with open_shell(tmp_path) as shell, socket.create_server(("127.0.0.1", 0)) as taken:
        shell.environ["LINGXI_PORT"] = str(taken.getsockname()[1])
        yield shell


def test_two_editors_start_one_appliance_which_returns_for_a_pending_prompt_and_outlives_them(shell, data):
    shell.provider.script([*openai_stream("Lost")[:2], threading.Event()], openai_stream("Whole."))

    async def work():
        opening = [open_editor(shell.environ, "--data", str(data)) for _ in range(2)]
        async with opening[0] as first, opening[1] as second:
            session, _ = await asyncio.gather(first.new(shell.folder), second.new(shell.folder))
            assert (data / "serve.log").read_text().count("is ready at") == len(appliances_on(data)) == 1
            turn = asyncio.create_task(first.prompt(session, "Go."))
            await first.until(lambda: first.text() == "Lost")
            kill_appliances_on(data)
            assert await turn == "end_turn"
            assert first.text() == "Lost\n\n*(Interrupted: the text above is discarded.)*\n\nWhole."

    asyncio.run(work())
    [pid] = appliances_on(data)
    assert os.getsid(pid) == pid


def test_an_appliance_that_cannot_start_says_why_in_the_editor(shell, data):
    async def work():
        async with open_editor(shell.environ, "--data", str(data), "--tools", "missing.py") as editor:
            with pytest.raises(acp.RequestError, match=r"could not start: .*missing\.py"):
                await editor.new(shell.folder)

    asyncio.run(work())
    assert appliances_on(data) == []

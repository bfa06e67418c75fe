"""`lingxi-appliance tui` itself, in tmux."""

import os
import re
import shlex
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.browser.person import button, conversation, send
from tests.browser.site import TOKEN, says
from tests.editors.editor import kill_appliances_on
from tests.models.fake_provider import openai_chunk
from tests.support.runtime import PATIENCE


class Tmux:
    def __init__(self, program: Path, folder: str) -> None:
        self._command = [program, "-u", "-f", os.devnull, "-S", f"{folder}/socket"]

    def __call__(self, *words: str) -> str:
        return subprocess.run([*self._command, *words], capture_output=True, text=True, check=True).stdout

    def start(self, *flags: object, cwd: Path, **environ: str) -> None:
        variables = [f"{name}={value}" for name, value in environ.items()]
        tui = shlex.join(["env", *variables, sys.executable, "-m", "appliance.cli", "tui", *map(str, flags)])
        self("new-session", "-d", "-x", "100", "-y", "40", "-c", str(cwd), f'{tui}; echo "exit $?"; read _')

    def sees(self, text: str, without: str = "\0") -> str:
        deadline = time.monotonic() + PATIENCE
        while text not in (screen := self("capture-pane", "-p", "-J")) or without in screen:
            assert time.monotonic() < deadline, screen
            time.sleep(0.05)
        return screen


@pytest.fixture
def tmux(require_program):
    # Not under tmp_path, which may be too long for a socket.
    with tempfile.TemporaryDirectory() as folder:
        yield (tmux := Tmux(require_program("tmux"), folder))
        tmux("kill-server")


def test_it_starts_an_appliance_works_in_the_current_folder_and_leaves_the_run_going(site, tmux, tmp_path):
    (project := tmp_path / "project").mkdir()
    site.script("Take 灵犀 time.", [openai_chunk(content="\x1b]2;pwned\x07Started"), threading.Event()])
    storage = ["--data", str(tmp_path / "data")]
    (config := tmp_path / "config.toml").write_text(
        (site.folder / "settings/config.toml").read_text() + "[server]\nport = 0\n"
    )
    try:
        tmux.start(*storage, "--config", config, cwd=project)
        tmux.sees("● connected")
        tmux("send-keys", "Take 灵犀 time.", "Enter")
        assert "· ask" in tmux.sees(r"\x1b]2;pwned\x07Started")
        assert "pwned" not in tmux("display-message", "-p", "#{pane_title}")
        tmux("send-keys", "C-c", "C-c")
        assert "The run goes on." in tmux.sees("exit 0")
        listed = subprocess.check_output([sys.executable, "-m", "appliance.cli", "list", "--json", *storage], text=True)
        assert '"status":"busy"' in listed
        assert f'"workspace":"{project}"' in listed
    finally:
        kill_appliances_on(tmp_path / "data")


def test_a_browser_the_tui_and_a_script_share_a_session_and_end_in_the_same_state(
    site, tmux, tmp_path, require_program
):
    refunds = [says("", ("refund", {"order": order, "amount": 5})) for order in ("X-1", "X-2", "X-3")]
    run = site.run(site.script("Refund all three.", *refunds, says("Two went through.")), session_id="three")
    tmux.start("--url", site.url, "--session", "three", cwd=tmp_path, LINGXI_TOKEN=TOKEN)
    # Not the browser tests' fixture: while that is open, this thread can run no other event loop.
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=require_program("chromium")).new_page()
        page.goto(f"{site.url}/#{urlencode({'token': TOKEN, 'session': 'three'})}")
        tmux.sees('order: "X-1"')
        tmux("send-keys", "C-r", "y")
        expect(page.locator("lx-wait")).to_contain_text("X-2")
        tmux.sees('order: "X-2"')
        button(page, "Deny").click()
        tmux.sees('order: "X-3"', without='order: "X-2"')
        site.call("POST", f"/waits/{site.settled(run)['waits'][0]['id']}", decision="approve")
        expect(conversation(page)).to_contain_text("Two went through.")
        send(page, site.script("From the browser.", says("Hello, browser.")))
        tmux.sees("Hello, browser.", without="busy")
        tmux("send-keys", site.script("From the terminal.", says("Hello, terminal.")), "Enter")
        screen = tmux.sees("Hello, terminal.", without="busy")

        state = site.call("GET", "/sessions/three")["state"]
        said = [each["text"] for each in state["messages"].values() if each["role"] != "system" and each["text"]]
        assert len(said) == 6
        assert sorted(said, key=screen.rindex) == said
        expect(conversation(page)).to_contain_text(re.compile(".*".join(map(re.escape, said)), re.DOTALL))
        assert [call["status"] for call in state["tool_calls"].values()] == ["succeeded", "denied", "succeeded"]
        assert re.findall(r"(.) refund \{", screen) == ["✓", "✗", "✓"]
        expect(page.locator("lx-wait:visible button")).to_have_count(0)


@pytest.mark.parametrize("wrong", ["url", "token"])
def test_a_wrong_url_or_token_is_one_line(site, tmux, tmp_path, wrong):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}" if wrong == "url" else site.url
        tmux.start("--url", url, cwd=tmp_path, LINGXI_TOKEN="wrong" if wrong == "token" else TOKEN)
        error, code = tmux.sees("exit ").strip().splitlines()
    assert url in error
    assert code.strip() == ("exit 6" if wrong == "url" else "exit 2")

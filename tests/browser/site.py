"""A real `lingxi-appliance` process for a browser to visit. Only its provider is scripted."""

import contextlib
import os
import secrets
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import httpx2

from tests.browser import team
from tests.models.fake_provider import Answer, FakeProvider, openai_stream

TOKEN = "the+test/token"
TOOLS = str(Path(__file__).with_name("shop_tools.py"))
_CONFIG = """
[model]
name = "scripted"
base_url = "{url}"
context_window = 200000
price = {{ input = 3, output = 15 }}
"""


def says(text: str = "", *calls: tuple[str, dict[str, Any]]) -> Answer:
    return openai_stream(text, calls)


class Site:
    def __init__(self, folder: Path, *flags: str, has_model: bool = True, **environ: str) -> None:
        self.folder = folder
        self.provider = FakeProvider(self._answer)
        self.url = ""
        self.output = ""
        self._scripts: dict[str, tuple[Answer, ...]] = {}
        (folder / "settings").mkdir(exist_ok=True)
        (config := folder / "settings/config.toml").write_text(_CONFIG.format(url=self.provider.url) * has_model)
        self._flags = ["--data", str(folder / "data"), "--config", str(config), "--tools", TOOLS, *flags]
        own = {"HOME": str(folder), "TMPDIR": str(folder), "PATH": os.environ["PATH"], "LINGXI_TOKEN": TOKEN}
        self._environ = own | environ
        self._http = httpx2.Client(headers={"x-lingxiao-token": TOKEN}, timeout=90, trust_env=False, verify=False)

    def start(self) -> None:
        """Again on the same port."""
        port = self.url.rpartition(":")[2] or "0"
        command = [sys.executable, "-m", "appliance.cli", "serve", "--port", port, *self._flags]
        with (self.folder / "log").open("a") as log:
            self._process = subprocess.Popen(command, env=self._environ, stdout=subprocess.PIPE, stderr=log, text=True)
        self.output = self._process.stdout.readline()
        assert "ready at" in self.output, (self.folder / "log").read_text()
        self.url = self.output.split()[-1]

    def kill(self) -> None:
        self._process.kill()
        self.output += self._process.communicate()[0] + (self.folder / "log").read_text()
        assert "Traceback" not in self.output, self.output

    def script(self, request: str, *turns: Answer) -> str:
        """What the model says to this request, turn by turn. To anything else, it repeats what it heard last."""
        self._scripts[request] = turns
        return request

    def call(self, method: str, path: str, **fields: Any) -> Any:
        where = {"params": fields} if method == "GET" else {"json": fields}
        response = self._http.request(method, f"{self.url}/api/v1{path}", **where)
        assert response.is_success, response.text
        return response.json()

    def run(self, text: str, **fields: Any) -> Any:
        """The run, once it has ended or needs a person."""
        return self.settled(self.call("POST", "/runs", text=text, **{"session_id": secrets.token_hex(4)} | fields))

    def settled(self, run: Any) -> Any:
        return self.call("GET", f"/runs/{run['id']}", wait=60)

    def _answer(self, body: dict[str, Any]) -> Answer:
        messages = [(message["role"], str(message.get("content") or "")) for message in body["messages"]]
        turn = 0
        for role, text in reversed(messages):
            turn += role == "assistant"
            # Messages in a row reach a provider as one.
            if role == "user" and (known := [key for key in self._scripts if key in text]):
                request = max(known, key=text.rindex)
                if turn < len(self._scripts[request]):
                    return self._scripts[request][turn]
                break
            if role == "user" and (line := team.next_turn(text, turn)):
                return openai_stream(*line, usage=(2400 + 900 * len(messages), 60 + len(str(line)) // 4))
        return says(f"Heard: {messages[-1][1].rpartition('</note>')[2].strip()}")


@contextlib.contextmanager
def open_site(folder: Path, *flags: str, **options: Any) -> Iterator[Site]:
    site = Site(folder, *flags, **options)
    with site.provider, site._http:
        site.start()
        try:
            yield site
        finally:
            site.kill()

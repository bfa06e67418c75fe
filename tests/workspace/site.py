"""A project folder, and an appliance with the built-in tools whose model says what each request tells it to."""

import subprocess
from pathlib import Path
from typing import Any

import trio

from appliance import RunState
from appliance.eval import Message, ToolCall
from tests.support.runtime import BOSS, PATIENCE, Json, Runtime, turns

PNG = b"\x89PNG\r\n\x1a\n" + bytes(32)
# Says that it has begun, and then ends once the file `go` exists.
UNTIL_GO = "echo begun; until [ -e go ]; do sleep 0.01; done"


def call(name: str, /, **arguments: Any) -> ToolCall:
    return ToolCall(name, arguments)


def shell(command: str, **more: Any) -> ToolCall:
    return call("shell", command=command, **more)


def python(code: str) -> ToolCall:
    return call("python", code=code)


def write(path: str, content: str = "text") -> ToolCall:
    return call("write", path=path, content=content)


def git_in(folder: Path, *words: str) -> str:
    return subprocess.run(["git", *words], cwd=folder, check=True, capture_output=True, text=True).stdout.strip()


async def eventually(holds: Any) -> None:
    """For files and processes, which send no signal."""
    with trio.fail_after(PATIENCE):
        while not holds():  # noqa: ASYNC110
            await trio.sleep(0.01)


def is_running(marker: str) -> bool:
    return (
        subprocess.run(
            ["grep", "-qsaF", "-f-", *Path("/proc").glob("[0-9]*/cmdline")], input=marker.encode()
        ).returncode
        == 0
    )


class Site:
    runtime: Runtime

    def __init__(self, nursery: trio.Nursery, root: Path, database: str) -> None:
        self.root, self.database, self._nursery = root, database, nursery
        self.folder, self.homes = root / "project", root / "homes"
        self.folder.mkdir()
        self.prompts: list[list[Message]] = []
        self._scripts: dict[str, Any] = {}
        self._latest = ""

    async def start(self, script: Any = None, **options: Any) -> Runtime:
        options = {"builtin_tools": True, "homes_root": self.homes, "workspace": self.folder} | options
        self.runtime = await Runtime(self._nursery, self.database, script or self.script, **options).start()
        return self.runtime

    def script(self, messages: list[Message]) -> Any:
        self.prompts.append(messages)
        request = next(message for message in reversed(messages) if message.role == "user")
        return self._scripts.get(request.text.partition("\n")[0], turns("Done."))(messages)

    async def send(self, *lines: Any, who: Any = BOSS, **options: Any) -> str:
        """The runs are r1, r2 and so on. The model says these lines, and then that it is done."""
        if not hasattr(self, "runtime"):
            await self.start()
        self._latest = f"r{len(self._scripts) + 1}"
        self._scripts[f"Request {self._latest}"] = turns(*lines, "Done.")
        await self.runtime.send(f"Request {self._latest}", who, **{"id": self._latest, "permission": "auto", **options})
        return self._latest

    async def run(self, *lines: Any, who: Any = BOSS, **options: Any) -> RunState:
        await self.send(*lines, who=who, **options)
        return await self.settled(who=who)

    async def settled(self, run_id: str | None = None, who: Any = BOSS) -> RunState:
        return await self.runtime.settled(run_id or self._latest, who)

    async def approve(self, state: RunState, **fields: Any) -> RunState:
        return await self.runtime.answer(state, BOSS, **{"decision": "approve", **fields})

    async def calls(self, session_id: str = "s") -> dict[str, Json]:
        return (await self.runtime.records(session_id, BOSS))["tool_calls"]

    async def changes(self, session_id: str = "s") -> list[dict[str, str]]:
        """For each `code_changed` event, the diffs by path."""
        events = [event for event in await self.runtime.journal(session_id, BOSS) if event["kind"] == "code_changed"]
        records = (record for event in events for record in event["patch"]["changes"].values())
        return [{file["path"]: file["diff"] for file in record["files"]} for record in records]

    async def output_shown(self, text: str, session_id: str = "s") -> Json:
        with trio.fail_after(PATIENCE):
            async with self.runtime.control.follow(BOSS, session_id) as stream:
                while True:
                    for frame in await anext(stream):
                        if frame.kind == "draft" and text in frame.data["text"]:
                            return frame.data

    @property
    def told(self) -> list[str]:
        """The results and notes that the model has had since the latest request."""
        messages = self.prompts[-1]
        asked = max(index for index, message in enumerate(messages) if message.role == "user")
        return [message.text for message in messages[asked:] if message.role in ("tool", "system")]

    @property
    def files(self) -> dict[str, str]:
        paths = (path for path in self.folder.rglob("*") if path.is_file() and ".git" not in path.parts)
        return {str(path.relative_to(self.folder)): path.read_text() for path in paths}

    def put(self, files: dict[str, str]) -> None:
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)

    def make_repository(self) -> None:
        git_in(self.folder, "init", "-qb", "main")
        git_in(self.folder, "config", "user.name", "Ada")
        git_in(self.folder, "config", "user.email", "ada@example.test")
        git_in(self.folder, "add", "-A")
        git_in(self.folder, "commit", "--allow-empty", "-qm", "Start")

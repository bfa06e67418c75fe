"""A control plane and a worker in the test's own process, behind the public API.

async with open_runtime(database, turns(ToolCall("add", {"a": 1}), "Done."), tools=[add]) as runtime:
    state = await runtime.run()
"""

import contextlib
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import pytest
import trio

from appliance import ControlPlane, Identity, RunState, Tool, open_control_plane
from appliance.domain.events import State, apply_patch, empty_state
from appliance.eval import Message, ScriptedModel, ToolCall
from appliance.worker import Worker, open_worker

ME = Identity("acme", "user-1")
BOSS = Identity("acme", "boss", operator=True)
# Only a test that is about to fail waits this long.
PATIENCE = 20

_WORKER_OPTIONS = set(inspect.signature(open_worker).parameters)

Json = dict[str, Any]

# For a test in which storage plays no part.
one_database = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


def turns(*lines: Any) -> Callable[[list[Message]], Any]:
    """A script with a line for each turn since the latest user message; the last line repeats.

    It keeps no state, so it serves many runs at once, and goes on where a killed process stopped.
    """

    def script(messages: list[Message]) -> Any:
        asked = max(index for index, message in enumerate(messages) if message.role == "user")
        return _say(lines, sum(message.role == "assistant" for message in messages[asked:]), messages)

    return script


class Script:
    """A script with a line for each attempt; the last line repeats. It keeps what the model was sent."""

    def __init__(self, *lines: Any) -> None:
        self._lines = lines
        self.prompts: list[list[Message]] = []

    def __call__(self, messages: list[Message]) -> Any:
        self.prompts.append(messages)
        return _say(self._lines, len(self.prompts) - 1, messages)

    @property
    def results(self) -> list[str]:
        """The tool results in the latest prompt."""
        return [message.text for message in self.prompts[-1] if message.role == "tool"]


def _say(lines: tuple[Any, ...], number: int, messages: list[Message]) -> Any:
    """An exception is raised, and a function is asked with the messages."""
    line = lines[min(number, len(lines) - 1)]
    if isinstance(line, Exception):
        raise line
    return line(messages) if callable(line) else line


class Spy(Tool):
    """A tool that notes its calls."""

    def __init__(self, name: str = "act", **options: Any) -> None:
        self.calls: list[str] = []

        def act(text: str) -> str:
            self.calls.append(text)
            return f"did {text}"

        super().__init__(act, name=name, **options)


def act(text: str = "it", tool: str = "act") -> ToolCall:
    """A call to a Spy."""
    return ToolCall(tool, {"text": text})


def echo(messages: list[Message]) -> str:
    """A line that makes the latest message the run's answer."""
    return messages[-1].text


class Hold:
    """Stops a model call or an async tool until it is released, and notes if it was cancelled instead."""

    def __init__(self, then: Any = "Done.") -> None:
        self._then = then
        self.reached, self.released, self.cancelled = trio.Event(), trio.Event(), trio.Event()

    async def __call__(self, *_: object) -> Any:
        self.reached.set()
        try:
            await self.released.wait()
        except trio.Cancelled:
            self.cancelled.set()
            raise
        return self._then

    def tool(self, **options: Any) -> Tool:
        async def hold() -> Any:
            return await self()

        return Tool(hold, **options)


async def happens(event: trio.Event) -> None:
    with trio.fail_after(PATIENCE):
        await event.wait()


class Runtime:
    """Options go to `open_worker` or `open_control_plane`, whichever takes them.

    With neither a model nor processors there is no worker. With `serve=False` it claims nothing by itself.
    """

    control: ControlPlane
    worker: Worker

    def __init__(self, nursery: trio.Nursery, database: str, script: Any = None, **options: Any) -> None:
        self.database = database
        self._nursery = nursery
        self._options = options if script is None else {"model": ScriptedModel(script), **options}
        self._scope, self._stopped = trio.CancelScope(), trio.Event()

    async def start(self) -> "Runtime":
        self._scope, self._stopped = trio.CancelScope(), trio.Event()
        await self._nursery.start(self._live)
        return self

    async def stop(self) -> None:
        """Whatever is running is cut off and handed back, as in a deployment."""
        self._scope.cancel()
        await self._stopped.wait()

    async def restart(self, **changes: Any) -> None:
        """Nothing is carried over but the database and the options."""
        await self.stop()
        self._options |= changes
        await self.start()

    async def send(self, text: str = "Go.", who: Identity = ME, **options: Any) -> RunState:
        """Enqueue, by default as the run `r` of the session `s`."""
        return await self.control.enqueue(who, text, **{"id": "r", "session_id": "s", **options})

    async def run(self, text: str = "Go.", who: Identity = ME, **options: Any) -> RunState:
        return await self.settled((await self.send(text, who, **options)).id, who)

    async def settled(self, run_id: str = "r", who: Identity = ME) -> RunState:
        with trio.fail_after(PATIENCE):
            return await self.control.wait(who, run_id)

    async def state(self, run_id: str = "r", who: Identity = ME) -> RunState:
        return await self.control.read_run_state(who, run_id)

    async def answer(self, state: RunState, who: Identity = ME, **fields: Any) -> RunState:
        """Answer the first open wait, and wait for the run to settle again."""
        await self.control.answer(who, state.waits[0].id, **fields)
        return await self.settled(state.id, who)

    async def until(self, reached: Callable[[RunState], Any], run_id: str = "r", who: Identity = ME) -> RunState:
        """The run's state once it passes a test, which is tried again on every event of its session."""
        session_id = (await self.state(run_id, who)).session_id
        with trio.fail_after(PATIENCE):
            async with self.control.follow(who, session_id) as stream:
                while not reached(state := await self.state(run_id, who)):
                    await anext(stream)
        return state

    async def reserving(self, session_id: str) -> None:
        """Wait for a session's first try at a reservation, whose commit also marks the request as read."""
        with trio.fail_after(PATIENCE):
            async with self.control.follow(ME, session_id, after=0) as stream:
                while "message_received" not in [frame.kind for frame in await anext(stream)]:
                    pass

    async def journal(self, session_id: str = "s", who: Identity = ME) -> list[Json]:
        """Every event of a session so far."""
        last = (await self.control.read_session(who, session_id)).seq
        events: list[Json] = []
        with trio.fail_after(PATIENCE):
            async with self.control.follow(who, session_id, after=0) as stream:
                while not events or events[-1]["seq"] < last:
                    events += [frame.data for frame in await anext(stream) if frame.seq]
        return events

    async def records(self, session_id: str = "s", who: Identity = ME) -> State:
        """The fold of the whole journal."""
        state = empty_state()
        for event in await self.journal(session_id, who):
            apply_patch(state, event["patch"])
        return state

    async def actions(self, session_id: str = "s", who: Identity = ME) -> list[Json]:
        return list((await self.records(session_id, who))["tool_calls"].values())

    async def _live(self, task_status: trio.TaskStatus[None]) -> None:
        options = dict(self._options)
        serve = options.pop("serve", True)
        for_worker = {name: options.pop(name) for name in _WORKER_OPTIONS & options.keys()}
        with self._scope:
            async with contextlib.AsyncExitStack() as stack:
                self.control = await stack.enter_async_context(open_control_plane(self.database, **options))
                if for_worker:
                    self.worker = await stack.enter_async_context(open_worker(self.control, **for_worker))
                task_status.started()
                if for_worker and serve:
                    await self.worker.serve()
                await trio.sleep_forever()
        self._stopped.set()


@contextlib.asynccontextmanager
async def open_runtime(database: str, script: Any = None, **options: Any) -> AsyncIterator[Runtime]:
    try:
        async with trio.open_nursery() as nursery:
            yield await Runtime(nursery, database, script, **options).start()
            nursery.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        # A test's own failure should read as itself.
        if len(group.exceptions) == 1:
            raise group.exceptions[0] from None
        raise


@pytest.fixture
async def start(nursery: trio.Nursery, database: str) -> Callable[..., Awaitable[Runtime]]:
    """Start runtimes on the test's database. They last until the test ends."""
    return lambda script=None, **options: Runtime(nursery, database, script, **options).start()

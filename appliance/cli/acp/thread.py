"""One session as an editor's thread: its updates, and the turn that a prompt waits for."""

import contextlib
from collections.abc import Awaitable, Callable, Iterable

import msgspec
import trio

from appliance.cli.acp.choices import Instead, options_for
from appliance.cli.acp.editor import Editor
from appliance.control.operations import answer_wait, create_run
from appliance.domain.errors import ApplianceError, Conflict, NotFound
from appliance.domain.requests import OnBusy, Permission
from appliance.domain.runs import ENDED, Status
from appliance.domain.waits import Wait, WaitKind
from appliance.server.standard_acp import StandardUpdates, Update
from appliance.storage.tasks import open_services
from appliance.ui import Changes, LiveClient, SessionView
from appliance.ui.operations import new_id
from appliance.ui.reducer import Record

_CANCEL_SECONDS = 10
_DELETED = "the session has been deleted; start a new one"


class Thread:
    def __init__(self, editor: Editor, client: LiveClient, view: SessionView, mcp: Record | None) -> None:
        self.view = view
        self.mcp = mcp
        roots = [run for run in view.state["runs"].values() if "parent" not in run]
        self.mode = Permission((roots and roots[-1].get("permission")) or Permission.ASK)
        # Said at the start of the next turn, when the editor has somewhere to show it.
        self.notice: str | None = None
        self._editor = editor
        self._client = client
        self._updates = StandardUpdates(view)
        self._turns: set[trio.CancelScope] = set()
        self._one_turn = trio.StrictFIFOLock()
        # The root runs that the turn waits for. They outlast a turn that ends with a question.
        self._runs: list[str] = []
        self._question: Wait | None = None
        self._deferrals: set[str] = set()

    @property
    def is_busy(self) -> bool:
        return bool(self._turns)

    def show(self, changes: Changes) -> None:
        self._send(self._updates.describe(changes))
        for run in (self.view.state["runs"].get(id, {}) for id in changes.ids("runs")):
            if (deferred := run.get("deferred")) and deferred["until"] not in self._deferrals:
                self._deferrals.add(deferred["until"])
                self._say(f"The model is unavailable, so this waits until {deferred['until']}. {deferred['reason']}")

    def replay(self) -> None:
        self.show(Changes(reset=True))
        if wait := self._next_wait():
            if wait.kind is WaitKind.INPUT:
                self._put_question(wait)
            else:
                self._say(f"Waiting for you: {wait.prompt} Send any message to be asked.")

    async def prompt(self, request: Record, ready: Callable[[], Awaitable[object]]) -> str:
        """Returns the stop reason. `ready` brings back an appliance that has stopped."""
        self._turns.add(turn := trio.CancelScope())
        try:
            async with self._one_turn:
                await ready()
                if not turn.cancel_called:
                    # Outside the turn's scope: a request that is half sent could not be cancelled.
                    await self._submit(request)
                with turn:
                    if await self._attend():
                        return "end_turn"
                await self._stop(ready)
                return "cancelled"
        finally:
            self._turns.remove(turn)

    def cancel(self) -> None:
        for turn in self._turns:
            turn.cancel()

    async def _submit(self, request: Record) -> None:
        if self.view.deleted:
            raise NotFound(_DELETED)
        if self.notice:
            self._say(self.notice)
        question, self._question, self.notice = self._question, None, None
        self._runs = self._unfinished_runs()
        if question and self._is_open(question):
            if not request.get("attachments"):
                with contextlib.suppress(Conflict):  # Somebody else has just answered.
                    await self._answer(question, {"answer": request["text"]})
                    return
            # An answer is only text, and a revision can bring files.
            request = request | {"on_busy": OnBusy.STEER}
        self._updates.sent_by_client(id := new_id())
        terms = {"session_id": self.view.id, "permission": self.mode, "mcp": self.mcp}
        run = await self._client.call(create_run, id=id, **terms, **request)
        self._runs.append(run.id)

    async def _attend(self) -> bool:
        """False if the person chose to stop."""
        while True:
            await self._client.until(lambda: not self._unfinished_runs() or self._next_wait() or self.view.deleted)
            if self.view.deleted:
                raise NotFound(_DELETED)
            if not self._unfinished_runs():
                self._conclude(self.view.state["runs"][self._runs[-1]])
                return True
            if wait := self._next_wait():
                match await self._choose(wait):
                    case Instead.STOP:
                        self._runs += filter(None, [self.view.session["active_run"]])
                        return False
                    case Instead.TYPE:
                        self._put_question(wait)
                        return True
                    case dict(answer):
                        with contextlib.suppress(Conflict):
                            await self._answer(wait, answer)

    async def _choose(self, wait: Wait) -> Record | Instead | None:
        """None if it was answered elsewhere, or withdrawn."""
        if not (options := options_for(wait)):
            return Instead.TYPE
        known = wait.action_id in self.view.state["tool_calls"]
        call = self._updates.tool_call(wait.action_id) if wait.action_id and known else {"toolCallId": wait.id}
        if wait.kind is not WaitKind.APPROVAL:
            call["title"] = wait.prompt
        elif wait.caution:
            # First, since an editor cuts a long title short.
            call["title"] = f"({wait.caution}) {call.get('title', '')}"
        if not known:
            self._send([{"sessionUpdate": "tool_call", "status": "pending", **call}])
        offered = [{"optionId": id, "name": option.name, "kind": option.kind} for id, option in options.items()]
        asking = trio.CancelScope()

        async def withdraw_once_closed() -> None:
            with contextlib.suppress(ApplianceError):
                await self._client.until(lambda: not self._is_open(wait))
            asking.cancel()

        try:
            async with open_services(withdraw_once_closed):
                with asking:
                    params = {"sessionId": self.view.id, "toolCall": call, "options": offered}
                    match await self._editor.request("session/request_permission", params):
                        case {"outcome": {"outcome": "selected", "optionId": str(id)}} if id in options:
                            return options[id].answer
                    return Instead.STOP
        finally:
            if not known:
                self._send([{"sessionUpdate": "tool_call_update", "toolCallId": wait.id, "status": "completed"}])
        return None

    async def _answer(self, wait: Wait, answer: Record) -> None:
        await self._client.call(answer_wait, wait_id=wait.id, **answer)
        await self._client.until(lambda: not self._is_open(wait))

    async def _stop(self, ready: Callable[[], Awaitable[object]]) -> None:
        await ready()
        for run_id in reversed(self._unfinished_runs()):
            await self._client.cancel_run(run_id)
        # The last updates belong before the reply.
        with trio.move_on_after(_CANCEL_SECONDS):
            await self._client.until(lambda: not self._unfinished_runs())

    def _conclude(self, run: Record) -> None:
        if run["status"] == Status.FAILED:
            raise ApplianceError(run["error"]["message"])
        if run["status"] == Status.CANCELLED:
            self._say("The run was cancelled elsewhere.")
        elif gaps := run["outcome"]["gaps"]:
            self._say("\n- ".join(["Not confirmed:", *gaps]))

    def _put_question(self, wait: Wait) -> None:
        self._question = wait
        self._runs = list(dict.fromkeys([self.view.session["active_run"], *self._runs]))
        self._say("\n- ".join([wait.prompt, *wait.choices]))

    def _next_wait(self) -> Wait | None:
        """Also one of a run ahead of ours. A cancelled run's reconciliation holds nobody up."""
        waits = (wait for wait in self.view.open_waits if not self._has_ended(wait["run_id"]))
        return next((msgspec.convert(wait, Wait) for wait in waits), None)

    def _is_open(self, wait: Wait) -> bool:
        return any(each["id"] == wait.id for each in self.view.open_waits) and not self._has_ended(wait.run_id)

    def _unfinished_runs(self) -> list[str]:
        return [id for id in self._runs if not self._has_ended(id)]

    def _has_ended(self, run_id: str) -> bool:
        return self.view.state["runs"].get(run_id, {}).get("status") in ENDED

    def _say(self, text: str) -> None:
        self._send(self._updates.aside(text))

    def _send(self, updates: Iterable[Update]) -> None:
        for update in updates:
            self._editor.notify("session/update", {"sessionId": self.view.id, "update": update})

"""One story that passes every commit point, and can be picked up wherever a fault left it.

The run `main` uses a tool of each effect, runs out of budget, needs an approval, asks a question, overflows the
model's window, is revised, fails, and is retried. The run `team` delegates a task. The run `doomed` is
cancelled while it waits for an approval, and then rewound. Last, a memory is written and forgotten.
"""

import contextlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import attrs

from appliance import Budget, RunState, Status, Tenant, Tool, ToolContext, WaitKind, tool
from appliance.control import courier
from appliance.eval import Failure, Message, ModelError, ToolCall
from appliance.storage import store
from appliance.worker import pool
from tests.chaos.trace import Trace
from tests.storage.journals import sound_records
from tests.storage.notes import add_note, create_notes, read_notes
from tests.support.runtime import ME, Runtime, open_runtime

RAISED_BUDGET = Budget(calls=80)
RUNS = {"main": Budget(calls=2), "team": RAISED_BUDGET, "doomed": Budget(calls=2)}
_TASK = "team:helper"
_CALLS = [
    *map(ToolCall, ("look", "add_note", "upsert", "mail", "pay")),
    ToolCall("ask", {"question": "To be answered?"}),
    ToolCall("ask", {"question": "To be revised?"}),
]
_FIRST_REPLIES = {
    "team": ToolCall("delegate", {"tasks": [{"id": "helper", "title": "Help", "brief": _TASK}]}),
    _TASK: "Helped.",
    "doomed": ToolCall("pay"),
}
_SUMMARY = "So far, so good."


@attrs.frozen
class Scenario:
    database: str
    folder: Path

    @classmethod
    def on(cls, database: str, folder: Path) -> "Scenario":
        create_notes(database)
        return cls(database, folder)

    @property
    def trace(self) -> Trace:
        return Trace(self.folder / "trace")

    async def play(self) -> None:
        options = {
            "tools": self._tools(),
            "tenants": {ME.tenant_id: Tenant(tools=(*(call.name for call in _CALLS), "delegate"))},
            "data": self.folder,
            "delivery": lambda delivery: self.trace.note("delivered", delivery.id),
        }
        with _short_waits():
            async with open_runtime(self.database, self._reply, **options) as runtime:
                for run_id, budget in RUNS.items():
                    if ("messages", f"{run_id}.0", "text", run_id) not in self.trace.of("acknowledged"):
                        await runtime.send(run_id, id=run_id, budget=budget)
                        self.trace.note("acknowledged", "messages", f"{run_id}.0", "text", run_id)
                    while (state := await runtime.settled(run_id)).status not in (Status.COMPLETED, Status.CANCELLED):
                        self.trace.note("acknowledged", *await self._attend(runtime, state))
                for run_id in RUNS:
                    await runtime.until(lambda state: state.delivery == "delivered", run_id)
                if not self.trace.of("previewed"):
                    self.trace.note("previewed", (await runtime.control.preview_rewind(ME, "s", run_id="doomed")).id)
                await runtime.control.rewind(ME, "s", *self.trace.of("previewed")[0], run_id="doomed")
                await runtime.control.memory.write(ME, "note.md", "Soon forgotten.")
                await runtime.control.memory.forget(ME, "note.md")

    async def check_so_far(self) -> None:
        """What must hold at any moment that the scenario is not being played."""
        async with open_runtime(self.database, data=self.folder) as runtime:
            await self._check_so_far(runtime)

    async def check_the_end(self) -> None:
        async with open_runtime(self.database, data=self.folder) as runtime:
            records = await self._check_so_far(runtime)
            main, team, doomed = [await runtime.state(run_id) for run_id in RUNS]
            deliveries = [each for run_id in RUNS for each in await runtime.control.list_deliveries(ME, run_id)]

        assert (main.answer, main.outcome.goal, main.version) == ("Done.", "satisfied", 2)
        assert (team.answer, doomed.status) == ("Done.", Status.CANCELLED)
        assert (records["runs"].keys() - RUNS, records["runs"][_TASK]["status"]) == ({_TASK}, "completed")
        assert [(id,) for id in records["changes"]] == self.trace.of("previewed")
        unfinished = {id: call["status"] for id, call in records["tool_calls"].items() if call["status"] != "succeeded"}
        assert (len(records["tool_calls"]), unfinished) == (9, {"main.7.0": "cancelled", "doomed.1.0": "cancelled"})
        assert sum("keeps" in message for message in records["messages"].values()) == 1
        assert sorted(self.trace.of("external")) == [("mail", "main.4.0"), ("pay", "main.5.0")]
        assert len(set(self.trace.of("idempotent"))) == 1
        kinds = Counter(wait["kind"] for wait in records["waits"].values())
        assert (kinds["approval"], kinds["input"]) == (2, 2)
        assert kinds["budget"] >= 1
        assert len(deliveries) == kinds.total() + 4, "one for each wait, the failure, two answers and the cancel"
        assert {each.status for each in deliveries} == {"delivered"}
        assert list(dict.fromkeys(self.trace.of("delivered"))) == [(each.id,) for each in deliveries]

    async def _check_so_far(self, runtime: Runtime) -> dict:
        if not (await runtime.control.list_sessions(ME) or self.trace.of("acknowledged")):
            return {}
        records = await sound_records(runtime)
        for collection, id, field, value in self.trace.of("acknowledged"):
            assert records[collection][id][field] == value
        saved = records["tool_calls"].get("main.2.0", {}).get("status") == "succeeded"
        assert read_notes(self.database) == ["main"] * saved
        assert set(Counter(self.trace.of("external")).values()) <= {1}

        recorded = set()
        for kind, *details in self.trace.entries():
            if kind == "recorded":
                recorded.update(details)
            assert kind != "replied" or details[0] not in recorded, "a recorded reply was asked for again"
        self.trace.note("recorded", *records["messages"])

        for run_id, usage in records["usage"].items():
            raised = any(wait["answer"] for wait in records["waits"].values() if _is_budget_wait(wait, run_id))
            limit = RAISED_BUDGET if raised else RUNS.get(run_id, RAISED_BUDGET)
            attempts = self.trace.of("attempt").count((run_id,))
            assert max(attempts, usage["calls"]) <= limit.calls
            # An attempt in flight is booked when its run is recovered.
            assert attempts <= usage["calls"] + (records["runs"][run_id]["status"] == "running")
        return records

    async def _attend(self, runtime: Runtime, state: RunState) -> tuple[str, str, str, object]:
        """Do what the run needs of a person. Returns the field of a record that must show it from now on."""
        control = runtime.control
        if state.status is Status.FAILED:
            assert state.error.message == "The key has expired."
            self.trace.note("key renewed")
            await control.retry(ME, state.id)
            return "runs", state.id, "error", None
        [wait] = state.waits
        if state.id == "doomed" and wait.kind is WaitKind.APPROVAL:
            await control.cancel(ME, state.id)
            return "runs", state.id, "status", "cancelled"
        if wait.prompt == "To be revised?":
            await control.revise(ME, state.id, "Never mind.")
            return "runs", state.id, "version", 2
        answers = {
            WaitKind.APPROVAL: {"decision": "approve"},
            WaitKind.INPUT: {"answer": "Yes."},
            WaitKind.BUDGET: {"budget": RAISED_BUDGET},
            WaitKind.RECONCILIATION: {"happened": (wait.tool, wait.action_id) in self.trace.of("external")},
        }
        await control.answer(ME, wait.id, **answers[wait.kind])
        return "waits", wait.id, "status", "answered"

    def _reply(self, messages: list[Message]) -> ToolCall | str:
        requests = [message.text for message in messages if message.text in (*RUNS, _TASK)]
        self.trace.note("attempt", requests[-1] if requests else "main")
        if not requests:
            return _SUMMARY
        if requests[-1] != "main":
            since = [message.text for message in messages].index(requests[-1])
            turn = 1 + sum(message.role == "assistant" for message in messages[since:])
            self.trace.note("replied", f"{requests[-1]}.{turn}")
            return _FIRST_REPLIES[requests[-1]] if turn == 1 else "Done."
        done = max([int(message.call_id.split(".")[1]) for message in messages if message.call_id], default=0)
        if done == 6 and not any(_SUMMARY in message.text for message in messages):
            raise ModelError("Too long.", Failure.OVERFLOW)
        if done == len(_CALLS) and not self.trace.of("key renewed"):
            raise ModelError("The key has expired.", Failure.REJECTED)
        self.trace.note("replied", f"main.{done + 1}")
        return [*_CALLS, "Done."][done]

    def _tools(self) -> list[Tool]:
        trace = self.trace

        def went_out(ctx: ToolContext) -> bool:
            return any(action_id == ctx.action_id for _, action_id in trace.of("external"))

        @tool(effect="read")
        def look() -> str:
            return "Enough to be worth compacting. " * 900

        @tool(effect="idempotent", verify=lambda ctx: (ctx.action_key,) in trace.of("idempotent"))
        def upsert(ctx: ToolContext) -> None:
            trace.note("idempotent", ctx.action_key)

        # Its reconciler can see a mail that went out, and leaves any other case to a person.
        @tool(reconcile=lambda ctx: went_out(ctx) or None, verify=went_out)
        def mail(ctx: ToolContext) -> None:
            trace.note("external", "mail", ctx.action_id)

        @tool(approval=True, preview=lambda: "Pays 5 euros.", verify=went_out)
        def pay(ctx: ToolContext) -> None:
            trace.note("external", "pay", ctx.action_id)

        return [look, add_note, upsert, mail, pay]


def _is_budget_wait(wait: dict, run_id: str) -> bool:
    return (wait["kind"], wait["run_id"]) == (WaitKind.BUDGET, run_id)


@contextlib.contextmanager
def _short_waits() -> Iterator[None]:
    """Recovery that goes by the clock would take seconds after each fault."""
    with (
        mock.patch.object(courier, "_LEASE", 0.3),
        mock.patch.object(pool, "_STRAY_AFTER", 0.3),
        mock.patch.object(store, "POLL_INTERVAL", 0.05),
    ):
        yield

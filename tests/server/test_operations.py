"""Each thing that a run left alone can do, once over HTTP."""

import json

import attrs
import pytest
import trio

from appliance import Agent, Forbidden, Identity, Retries, tool
from appliance.control import operations
from appliance.domain.errors import OutcomeUnknown
from appliance.eval import ScriptedModel, ToolCall
from appliance.models.model import Failure, ModelError
from appliance.worker import Policy
from tests.server.harness import in_turn, open_api

SEND = ToolCall("send", {"to": "Ann"})
ASK = ToolCall("ask", {"question": "Which?", "choices": ["red", "blue"]})


@tool(approval=True, preview=lambda to: f"A mail to {to}")
def send(to: str) -> str:
    return f"sent to {to}"


@tool
def flaky() -> str:
    raise OutcomeUnknown("the reply was lost")


async def test_a_request_is_answered_and_safe_to_resend(database):
    async with open_api(database, in_turn()) as api:
        first = await api.post("/runs", text="NUL \0, half \ud83d", id="é 1?", metadata={"\0": "\ud83d"})
        run = await api.settled("%C3%A9%201%3F")
        assert {"id", "session_id", "status", "outcome", "delivery", "answer", "error"} <= first.keys()
        assert {"waits", "blocked_by", "artifacts", "usage"} <= first.keys()
        assert (run["status"], run["answer"]) == ("completed", "NUL \0, half \ufffd")
        assert await api.post("/runs", text="NUL \0, half \ud83d", id="é 1?", metadata={"\0": "\ud83d"}) == run
        assert (await api.refusal("/runs", text="Another.", id="é 1?"))[0] == 409
        assert [session["id"] for session in await api.get("/sessions")] == [run["session_id"]]


async def test_an_approval_shows_its_preview_and_the_first_decision_wins(database):
    async with open_api(database, in_turn(SEND), tools=[send]) as api:
        [wait] = (await api.run())["waits"]
        path = f"/waits/{wait['id']}"
        assert (wait["kind"], wait["preview"]) == ("approval", "A mail to Ann")
        assert await api.get("/waits") == [wait] == [await api.get(path)]
        assert (await api.refusal(path, answer="yes"))[0] == 400
        await api.post(path, decision="deny", reason="Not Ann.")
        await api.post(path, decision="deny", reason="Not Ann.")
        assert (await api.refusal(path, decision="approve"))[0] == 409
        assert "Not Ann." in (await api.settled())["answer"]


async def test_a_saved_rule_approves_until_it_is_revoked(sqlite_database):
    model = ScriptedModel(lambda messages: SEND if messages[-1].role == "user" else "Done.")
    async with open_api(sqlite_database, model, tools=[send]) as api:
        [wait] = (await api.run())["waits"]
        await api.post(f"/waits/{wait['id']}", decision="approve", remember="workspace")
        assert (await api.run(id="second"))["status"] == "completed"
        [rule] = await api.get("/rules")
        (await api.http.delete(f"/api/v1/rules/{rule['id']}")).raise_for_status()
        assert (await api.run(id="third"))["status"] == "waiting"


@pytest.mark.parametrize(
    ("call", "options", "kind", "answer", "ending"),
    [
        (ASK, {}, "input", {"answer": "blue"}, "blue"),
        (ToolCall("flaky"), {}, "reconciliation", {"happened": True}, "took effect."),
        ("Hello.", {"budget": {"calls": 0}}, "budget", {"budget": {"calls": 5}}, "Hello."),
    ],
)
async def test_the_other_kinds_of_wait(sqlite_database, call, options, kind, answer, ending):
    async with open_api(sqlite_database, in_turn(call), tools=[flaky]) as api:
        [wait] = (await api.run(**options))["waits"]
        assert wait["kind"] == kind
        await api.post(f"/waits/{wait['id']}", **answer)
        assert (await api.settled())["answer"].endswith(ending)


async def test_a_wait_expires(sqlite_database):
    async with open_api(sqlite_database, in_turn(ASK)) as api:
        await api.post("/runs", text="Go.", id="r", session_id="s", wait_timeout=0.01)
        async with api.events(0, session="s") as events:
            await events.until("task_completed")
        assert "deadline" in (await api.settled())["answer"]


async def test_steering_a_busy_session(sqlite_database):
    async with open_api(sqlite_database, in_turn(SEND, SEND, SEND), tools=[send]) as api:
        [first] = (await api.run())["waits"]
        assert (await api.post("/runs", text="Later.", id="next", session_id="s"))["blocked_by"] == "r"
        assert (await api.post("/runs/r/revise", text="To Bob."))["version"] == 2
        assert (await api.refusal(f"/waits/{first['id']}", decision="approve"))[0] == 409
        await api.settled()
        steered = await api.run("To Cy.", id="steer", on_busy="steer")
        assert (steered["id"], steered["version"]) == ("r", 3)
        assert (await api.post("/runs/next/cancel"))["status"] == "cancelled"
        assert (await api.run("Instead.", id="new", on_busy="replace"))["answer"] == "Instead."
        assert (await api.get("/runs/r"))["status"] == "cancelled"
        assert await api.get("/waits") == []


async def test_agents_and_typed_answers(sqlite_database):
    model = ScriptedModel(lambda messages: json.dumps({"said": messages[0].text}))
    async with open_api(sqlite_database, model, agents={"poet": Agent(instructions="Rhyme.")}) as api:
        run = await api.run(agent_id="poet", output_schema={"type": "object", "required": ["said"]})
        assert run["answer"] == {"said": "Rhyme."}
        assert "poet" in (await api.refusal("/runs", text="Go.", agent_id="peot"))[1]


async def test_an_outage_defers_and_a_failure_can_be_retried(sqlite_database):
    failures = [Failure.TRANSIENT, Failure.REJECTED]

    def script(messages):
        if failures:
            raise ModelError("Down.", failures.pop(), retry_after=None if failures else 3600)
        return "Back."

    async with open_api(sqlite_database, ScriptedModel(script), worker={"policy": Policy(model_attempts=1)}) as api:
        assert (await api.run())["error"]["code"] == "model_rejected"
        await api.post("/runs/r/retry")
        while not (run := await api.get("/runs/r", wait=0.01))["deferred"]:
            pass
        assert (run["status"], run["deferred"]["reason"]) == ("queued", "Down.")


async def test_a_failed_delivery_shows_and_is_retried_under_its_id(sqlite_database):
    ids = []

    async def receive(delivery):
        ids.append(delivery.id)
        if len(ids) == 1:
            raise ConnectionError("down")

    async def reaches(status):
        while (await api.get("/runs/r"))["delivery"] != status:  # noqa: ASYNC110
            await trio.sleep(0.01)

    async with open_api(sqlite_database, in_turn(), delivery=receive, delivery_retries=Retries(attempts=1)) as api:
        await api.run()
        await reaches("failed")
        [delivery] = await api.get("/runs/r/deliveries")
        assert "down" in delivery["error"]
        await api.post("/runs/r/deliveries/retry")
        await reaches("delivered")
        assert ids == [delivery["id"]] * 2


async def test_a_long_session_is_read_in_pages(sqlite_database):
    async with open_api(sqlite_database, in_turn(*[ToolCall("missing", {"n": n}) for n in range(250)])) as api:
        await api.run()
        page = await api.get("/sessions/s")
        calls = set(page["state"]["tool_calls"])
        assert page["kind"] == "session_runtime_state"
        assert len(calls) < 250
        while page["before"]:
            page = await api.get("/sessions/s", before=page["before"])
            calls |= set(page["state"]["tool_calls"])
        assert len(calls) == 250


async def test_an_operation_can_be_kept_for_the_operator():
    reserved = attrs.evolve(operations.list_rules, caller=operations.Caller.OPERATOR)
    with pytest.raises(Forbidden, match="only the operator"):
        await reserved.call(None, Identity("acme", "ann"), {})

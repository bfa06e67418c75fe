"""What may be called at all: permissions, `authorize`, and the product's policy."""

import pytest

from appliance import OPERATOR, ConfigurationError, ToolError
from appliance.worker import Policy
from tests.support.runtime import Script, Spy, act, echo, one_database, turns


@one_database
async def test_authorize_sees_the_caller_and_the_arguments_and_comes_before_the_intent(start):
    spy = Spy(authorize=lambda ctx, text: text == ctx.principal_id)
    script = Script([act("user-2"), act("user-1")], "Done.")
    runtime = await start(script, tools=[spy])
    await runtime.run()
    assert spy.calls == ["user-1"]
    assert "not authorized" in script.results[0]
    intents = [event["patch"] for event in await runtime.journal() if event["kind"] == "tool_call_started"]
    assert [list(intent["tool_calls"]) for intent in intents] == [["r.1.1"]]


def _explains():
    raise ToolError("Only managers may.")


async def _says_nothing():
    pass


@pytest.mark.parametrize(
    ("hooks", "told"),
    [
        ({"authorize": _explains}, "Only managers may."),
        ({"authorize": lambda: "Not on Sundays."}, "Not on Sundays."),
        ({"authorize": _says_nothing}, "not authorized"),
        ({"authorize": lambda: 1 / 0}, "ZeroDivisionError"),
        ({"approval": lambda: 1 / 0}, "ZeroDivisionError"),
        ({"approval": True, "preview": lambda: 1 / 0}, "ZeroDivisionError"),
    ],
)
@one_database
async def test_a_hook_that_fails_gives_a_reason_or_says_nothing_refuses_the_call(start, hooks, told):
    spy = Spy(**hooks)
    assert told in (await (await start(turns(act(), echo), tools=[spy])).run()).answer
    assert spy.calls == []


@one_database
async def test_a_call_needs_the_authorization_of_both_the_policy_and_its_tool(start):
    async def authorize(ctx, name, arguments):
        return (name, arguments) != ("act", {"text": "policy"})

    spy = Spy(authorize=lambda text: text != "tool")
    script = Script([act("policy"), act("tool"), act("neither")], "Done.")
    await (await start(script, tools=[spy], policy=Policy(authorize=authorize))).run()
    assert spy.calls == ["neither"]


@pytest.mark.parametrize(
    ("of_tool", "of_policy"),
    [(lambda text: text == "large", None), (False, lambda ctx, name, arguments: arguments["text"] == "large")],
    ids=["tool", "policy"],
)
@one_database
async def test_a_rule_can_ask_for_approval_of_some_calls_only(start, of_tool, of_policy):
    spy = Spy(approval=of_tool)
    runtime = await start(turns([act("small"), act("large")]), tools=[spy], policy=Policy(approval=of_policy))
    assert [wait.arguments for wait in (await runtime.run()).waits] == [{"text": "large"}]
    assert spy.calls == ["small"]


@pytest.mark.parametrize(
    ("permission", "statuses"),
    [("read", ["succeeded", "denied"]), ("ask", ["succeeded", "pending"]), ("auto", ["succeeded", "succeeded"])],
)
@one_database
async def test_the_permission_decides_what_becomes_of_anything_but_a_read(start, permission, statuses):
    tools = [Spy("look", effect="read"), Spy(effect="idempotent")]
    runtime = await start(turns([act(tool="look"), act()], "Done."), tools=tools)
    await runtime.run(permission=permission)
    assert [action["status"] for action in await runtime.actions()] == statuses


@one_database
async def test_the_default_is_to_act_in_a_home_and_to_ask_in_a_host_folder(start, tmp_path):
    runtime = await start(turns(act(), "Done."), tools=[Spy()], workspace=tmp_path)
    assert (await runtime.run()).status == "completed"
    assert (await runtime.run(who=OPERATOR)).waits[0].kind == "approval"


@pytest.mark.parametrize(
    "limits", [{"lease_seconds": 0}, {"wait_timeouts": {"approval": -1}}, {"wait_timeouts": {"aproval": 60}}]
)
def test_a_policy_with_a_senseless_limit_is_refused(limits):
    with pytest.raises(ConfigurationError, match=next(iter(limits))):
        Policy(**limits)

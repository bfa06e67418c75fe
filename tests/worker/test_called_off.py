"""What the model is shown of a request that ended without a reply, and arguments as models really send them."""

from appliance import tool
from appliance.eval import ToolCall
from tests.models.fake_provider import FakeProvider, error_response
from tests.support.runtime import BOSS, ME, Hold, Script, Spy, act, echo, happens, one_database, turns


@one_database
async def test_a_replaced_request_is_closed_off_before_the_next_one_also_after_a_restart(start):
    hold = Hold()
    script = Script(hold, "Listed.")
    runtime = await start(script)
    await runtime.send("Delete the build folder.")
    await happens(hold.reached)
    await runtime.run("List the files.", id="r2", on_busy="replace")
    await runtime.restart()
    await runtime.run("Thanks.", id="r3")

    _, old, closing, new = script.prompts[1]
    assert (old.text, closing.role, new.text) == ("Delete the build folder.", "assistant", "List the files.")
    assert "cancelled" in closing.text
    assert script.prompts[2][:4] == script.prompts[1]
    assert (await runtime.control.read_run_state(ME, "r")).status == "cancelled"


@one_database
async def test_null_stands_for_an_optional_argument_left_out_but_not_for_a_required_one(start):
    @tool(effect="read")
    def greet(name: str, times: int = 2) -> str:
        return name * times

    async def result_of(id, arguments):
        runtime = await start(turns(ToolCall("greet", arguments), echo), tools=[greet])
        answer = (await runtime.run(id=id, session_id=id)).answer
        await runtime.stop()
        return answer

    assert await result_of("a", {"name": "hi", "times": None}) == "hihi"
    assert "Expected `str`, got `null`" in await result_of("b", {"name": None})


@one_database
async def test_a_run_whose_approval_expired_is_not_reported_as_satisfied(start):
    runtime = await start(turns(act(), "Done."), tools=[Spy(approval=True)])
    await runtime.send(wait_timeout=0.01)
    outcome = (await runtime.until(lambda state: state.outcome)).outcome
    assert (outcome.goal, outcome.gaps) == ("partial", ("`act` was not run: its approval expired.",))


@one_database
async def test_only_the_operator_is_told_the_providers_address(start):
    with FakeProvider(error_response(401, "no")) as provider:
        runtime = await start(model=provider.settings("openai"))
        mine, theirs = await runtime.run(who=BOSS), await runtime.run(id="r2", session_id="s2")
    assert provider.url in mine.error.message
    assert provider.url not in theirs.error.message
    assert "HTTP 401" in theirs.error.message

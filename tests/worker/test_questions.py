"""`ask`: a durable question."""

from appliance.eval import ToolCall
from tests.support.runtime import ME, Script, Spy, act, echo, one_database, turns

ASK = ToolCall("ask", {"question": "Which day?", "choices": ["Monday", "Friday"]})


async def test_mail_then_a_question_then_a_restart_is_one_mail_and_one_question(start):
    mail, script = Spy(), Script([act("mail"), ASK], "Done.")
    runtime = await start(script, tools=[mail])
    state = await runtime.run()
    [wait] = state.waits
    assert (wait.kind, wait.prompt, wait.choices) == ("input", "Which day?", ("Monday", "Friday"))
    await runtime.restart()
    assert (await runtime.answer(state, answer="Friday")).status == "completed"
    assert (mail.calls, script.results) == (["mail"], ["did mail", "Friday"])
    assert list((await runtime.records())["waits"]) == [wait.id]


async def test_calls_after_a_question_are_not_run_on_stale_arguments(start):
    spy, script = Spy(), Script([ASK, act("Monday")], act("Friday"), "Done.")
    runtime = await start(script, tools=[spy])
    await runtime.answer(await runtime.run(), answer="Friday")
    assert spy.calls == ["Friday"]
    assert script.results[1].startswith("Not run: it was proposed before your question was answered")


@one_database
async def test_nobody_is_asked_to_approve_a_call_that_follows_a_question(start):
    runtime = await start(turns([act("before"), ASK, act("after")], "Done."), tools=[Spy(approval=True)])
    assert [wait.arguments for wait in (await runtime.run()).waits] == [{"text": "before"}]


@one_database
async def test_an_answer_need_not_be_one_of_the_choices(start):
    runtime = await start(turns(ASK, echo))
    assert (await runtime.answer(await runtime.run(permission="read"), answer="Neither.")).answer == "Neither."


@one_database
async def test_cancel_closes_an_open_question(start):
    runtime = await start(turns(ASK))
    await runtime.run()
    assert (await runtime.control.cancel(ME, "r")).waits == ()
    assert await runtime.control.list_waits(ME) == []

"""Nothing gated runs without a decision, and a decision covers only what the person saw."""

import pytest
import trio

from appliance import Conflict, Identity
from appliance.eval import ToolCall
from tests.support.runtime import BOSS, ME, Hold, Script, Spy, act, echo, happens, one_database, turns


async def test_an_approval_shows_the_call_holds_no_worker_and_survives_a_restart(start):
    spy = Spy(approval=True, preview=lambda text: f"Would do {text}.")
    runtime = await start(turns(act(), echo), tools=[spy], concurrency=1)
    state = await runtime.run()
    [wait] = state.waits
    assert (wait.kind, wait.tool, wait.arguments, wait.preview) == ("approval", "act", {"text": "it"}, "Would do it.")
    other = await runtime.run(id="other", session_id="other")
    await runtime.restart()
    assert await runtime.control.list_waits(ME) == [wait, *other.waits]
    assert spy.calls == []
    assert (await runtime.answer(state, decision="approve")).answer == "did it"
    assert spy.calls == ["it"]


async def test_the_model_is_told_of_a_denial_and_its_reason(start):
    spy = Spy(approval=True)
    runtime = await start(turns(act(), echo), tools=[spy])
    state = await runtime.answer(await runtime.run(), decision="deny", reason="Too costly.")
    assert "denied" in state.answer
    assert "Too costly." in state.answer
    assert spy.calls == []


@one_database
async def test_an_approval_does_not_cover_the_same_call_made_again(start):
    spy = Spy(approval=True)
    runtime = await start(turns(act(), act(), "Done."), tools=[spy])
    state = await runtime.answer(await runtime.run(), decision="approve")
    assert (state.waits[0].action_id, spy.calls) == ("r.2.0", ["it"])


@pytest.mark.parametrize("change", [{"preview": lambda: "Pay 900."}, {"effect": "idempotent"}], ids=["preview", "tool"])
async def test_a_changed_preview_or_contract_voids_an_approval_and_asks_again(start, change):
    options = {"approval": True, "preview": lambda: "Pay 9."}
    runtime = await start(turns(act(), echo), tools=[Spy(**options)])
    first = await runtime.run()
    changed = Spy(**options | change)
    await runtime.restart(tools=[changed])
    second = await runtime.answer(first, decision="approve")
    assert "has changed" in second.waits[0].prompt
    assert changed.calls == []
    assert [wait["status"] for wait in (await runtime.records())["waits"].values()] == ["void", "open"]
    assert (await runtime.answer(second, decision="approve")).answer == "did it"


@one_database
async def test_authorization_is_checked_again_after_an_approval(start):
    staff = {"user-1"}
    spy = Spy(approval=True, authorize=lambda ctx: ctx.principal_id in staff)
    runtime = await start(turns(act(), echo), tools=[spy])
    state = await runtime.run()
    staff.clear()
    assert "not authorized" in (await runtime.answer(state, decision="approve")).answer
    assert spy.calls == []


async def test_three_gated_calls_answered_out_of_order_each_get_their_own_decision(start):
    spy, script = Spy(approval=True), Script([act("a"), act("b"), act("c")], "Done.")
    runtime = await start(script, tools=[spy])
    a, b, c = (await runtime.run()).waits
    await runtime.control.answer(ME, c.id, decision="approve")
    await runtime.control.answer(ME, a.id, decision="deny")
    state = await runtime.settled()
    assert (state.waits, spy.calls) == ((b,), [])
    await runtime.answer(state, decision="approve")
    assert spy.calls == ["b", "c"]
    assert "denied" in script.results[0]


async def test_of_two_clients_that_answer_at_once_the_first_wins(start):
    spy, accepted, refused = Spy(approval=True), [], []
    runtime, elsewhere = await start(turns(act(), "Done."), tools=[spy]), await start()
    [wait] = (await runtime.run()).waits

    async def decide(client, decision):
        try:
            await client.control.answer(ME, wait.id, decision=decision)
            accepted.append(decision)
        except Conflict:
            refused.append(decision)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(decide, runtime, "deny")
        nursery.start_soon(decide, elsewhere, "approve")
    await runtime.settled()
    assert (len(accepted), len(refused)) == (1, 1)
    assert spy.calls == (["it"] if accepted == ["approve"] else [])


async def test_a_decision_that_arrives_while_the_run_is_busy_is_not_missed(start):
    hold, spy = Hold(), Spy(approval=True)
    runtime = await start(turns([ToolCall("hold"), act()], echo), tools=[hold.tool(approval=True), spy])
    first, second = (await runtime.run()).waits
    await runtime.control.answer(ME, first.id, decision="approve")
    await happens(hold.reached)
    await runtime.control.answer(ME, second.id, decision="approve")
    hold.released.set()
    assert (await runtime.settled()).answer == "did it"


async def test_an_approval_after_a_cancel_runs_nothing_and_the_session_goes_on(start):
    spy, script = Spy(approval=True), Script(act(), "Done.")
    runtime = await start(script, tools=[spy])
    [wait] = (await runtime.run()).waits
    assert (await runtime.control.cancel(ME, "r")).waits == ()
    with pytest.raises(Conflict, match="void"):
        await runtime.control.answer(ME, wait.id, decision="approve")
    assert (await runtime.run(id="next")).answer == "Done."
    assert (spy.calls, script.results) == ([], ["Not run: the run was cancelled first."])


async def test_a_session_rule_covers_that_tool_in_that_session_only(start):
    tools = [Spy(approval=True), Spy("other", approval=True)]
    runtime = await start(
        lambda messages: "Done." if messages[-1].role == "tool" else act(tool=messages[-1].text), tools=tools
    )
    await runtime.answer(await runtime.run("act"), decision="approve", remember="session")
    assert (await runtime.run("act", id="again")).status == "completed"
    assert (await runtime.run("act", id="elsewhere", session_id="elsewhere")).status == "waiting"
    assert (await runtime.run("other", id="other")).status == "waiting"


@one_database
async def test_a_rule_settles_the_other_open_approvals_of_its_tool(start):
    spy = Spy(approval=True)
    runtime = await start(turns([act("a"), act("b")], "Done."), tools=[spy])
    state = await runtime.answer(await runtime.run(), decision="approve", remember="session")
    assert (state.status, state.waits, spy.calls) == ("completed", (), ["a", "b"])


async def test_a_workspace_rule_covers_later_sessions_there_until_it_is_revoked(start, tmp_path):
    runtime = await start(turns(act(), "Done."), tools=[Spy()])

    async def run_in(folder, who=BOSS):
        folder.mkdir(exist_ok=True)
        return await runtime.run(who=who, id=None, session_id=None, workspace=folder)

    await runtime.answer(await run_in(tmp_path), BOSS, decision="approve", remember="workspace")
    await runtime.restart()
    [rule] = await runtime.control.list_rules(BOSS)
    assert (rule.tool, rule.scope, rule.target) == ("act", "workspace", str(tmp_path))
    assert await runtime.control.list_rules(ME) == []
    await runtime.control.revoke_rule(ME, rule.id)
    assert (await run_in(tmp_path)).status == "completed"
    assert (await run_in(tmp_path / "other")).status == "waiting"
    assert (await run_in(tmp_path, Identity("acme", "deputy", operator=True))).status == "waiting"
    await runtime.control.revoke_rule(BOSS, rule.id)
    assert (await run_in(tmp_path)).status == "waiting"


@one_database
async def test_a_rule_lapses_with_the_tools_contract_and_never_overrides_a_refusal(start):
    spy = Spy(approval=True, authorize=lambda ctx: ctx.text != "Forbidden.")
    runtime = await start(turns(act(), echo), tools=[spy])
    await runtime.answer(await runtime.run(), decision="approve", remember="session")
    assert "not authorized" in (await runtime.run("Forbidden.", id="forbidden")).answer
    assert "may only read" in (await runtime.run(id="reading", permission="read")).answer
    await runtime.restart(tools=[Spy(approval=True, effect="idempotent")])
    assert (await runtime.run(id="changed")).status == "waiting"


async def test_each_call_is_recorded_with_its_evaluation_arguments_output_and_duration(start):
    spy = Spy(approval=lambda text: text == "gated", authorize=lambda text: text != "refused")
    runtime = await start(turns([act("free"), act("refused"), act("gated")], "Done."), tools=[spy])
    [wait] = (await runtime.run()).waits
    await runtime.control.answer(BOSS, wait.id, decision="approve")
    await runtime.settled()
    free, refused, gated = await runtime.actions()
    assert free["permission"] == {"allowed": True, "basis": "permission auto"}
    assert refused["permission"] == {"allowed": False, "basis": "authorize"}
    assert gated["permission"] == {"allowed": True, "basis": "approved by boss"}
    assert (gated["arguments"], gated["output"], type(gated["duration_ms"])) == ({"text": "gated"}, "did gated", int)


@one_database
async def test_a_denied_call_records_who_denied_it_as_its_evaluation(start):
    runtime = await start(turns(act(), "Done."), tools=[Spy(approval=True)])
    await runtime.answer(await runtime.run(), decision="deny")
    [action] = await runtime.actions()
    assert action.get("permission") == {"allowed": False, "basis": "denied by user-1"}

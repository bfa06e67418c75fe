"""What a tool is given, where it runs, and what becomes of what it returns or raises."""

import asyncio
import dataclasses
import datetime
import sys
import threading

import pytest
import trio

from appliance import OPERATOR, Identity, ToolContext, ToolError, tool
from appliance.eval import ToolCall
from tests.support.runtime import ME, PATIENCE, Script, echo, one_database, turns

pytestmark = one_database


async def result_of(start, function, **options):
    runtime = await start(turns(ToolCall("it"), echo), tools=[tool(function, name="it", **options)])
    state = await runtime.run()
    assert state.status == "completed"
    return state.answer


@dataclasses.dataclass
class Order:
    due: datetime.date


async def test_results_reach_the_model_as_text_or_json(start):
    returned = ["text", None, 0, b"bytes", {1: [Order(datetime.date(2030, 1, 2))]}, [range(2)]]
    script = Script([ToolCall("give", {"index": index}) for index in range(len(returned))], "Done.")
    await (await start(script, tools=[tool(lambda index: returned[index], name="give")])).run()
    assert script.results == ["text", "Done.", "0", "bytes", '{"1":[{"due":"2030-01-02"}]}', '["range(0, 2)"]']


@pytest.mark.parametrize(
    ("error", "told"),
    [
        (ToolError("No such order."), "No such order."),
        (KeyError("order"), "KeyError: 'order'"),
        (SystemExit(2), "SystemExit: 2"),
        # What `asyncio.run` lets out of a plain tool when one of its tasks is cancelled.
        (asyncio.CancelledError("gone"), "CancelledError: gone"),
    ],
)
async def test_an_exception_is_the_tools_result_and_the_run_goes_on(start, error, told):
    def fail():
        raise error

    assert await result_of(start, fail) == told


async def test_the_context_tells_who_asked_and_carries_the_metadata(start):
    seen: list[ToolContext] = []
    runtime = await start(
        turns(ToolCall("look"), "Done."), tools=[tool(lambda ctx: seen.append(ctx), name="look", approval=True)]
    )
    waiting = await runtime.run("Look.", metadata={"ticket": {"id": 7}})
    await runtime.restart()
    await runtime.answer(waiting, decision="approve")
    [ctx] = seen
    assert (ctx.identity, ctx.tenant_id, ctx.principal_id) == (ME, "acme", "user-1")
    assert (ctx.run_id, ctx.session_id, ctx.action_id) == ("r", "s", "r.1.0")
    assert (ctx.text, ctx.metadata) == ("Look.", {"ticket": {"id": 7}})


async def test_action_keys_differ_between_actions_and_between_tenants_with_the_same_ids(start):
    keys = set()
    keep = tool(lambda ctx: keys.add(ctx.action_key), name="keep")
    runtime = await start(turns([ToolCall("keep")] * 2, "Done."), tools=[keep])
    await runtime.run()
    await runtime.run(who=Identity("other", "user-1"))
    assert len(keys) == 4


async def test_each_session_has_its_own_home_unless_it_works_in_a_host_folder(start, tmp_path):
    where = tool(lambda ctx: str(ctx.workspace), name="where", effect="read")
    runtime = await start(turns(ToolCall("where"), echo), tools=[where], homes_root=tmp_path / "homes")
    first, again = await runtime.run(), await runtime.run(id="again")
    other = await runtime.run(id="other", session_id="other")
    assert first.answer == again.answer
    assert {str(home) for home in (tmp_path / "homes").iterdir()} == {first.answer, other.answer}
    assert first.answer != other.answer
    assert (await runtime.run(who=OPERATOR, workspace=tmp_path)).answer == str(tmp_path)


async def test_only_a_transactional_tool_has_a_connection(start):
    assert 'effect="transaction"' in await result_of(start, lambda ctx: ctx.db)


async def test_blocking_tools_do_not_queue_for_threads(start):
    everyone = threading.Barrier(50, timeout=PATIENCE)
    runtime = await start(turns(ToolCall("meet"), echo), tools=[tool(lambda: everyone.wait(), name="meet")])
    runs = [await runtime.send(id=None, session_id=None) for _ in range(everyone.parties)]
    assert {(await runtime.settled(run.id)).answer for run in runs} == set(map(str, range(everyone.parties)))


async def test_asyncio_tools_and_their_hooks_share_one_side_loop(start):
    loops = []

    async def check():
        loops.append(asyncio.get_running_loop())
        return True

    @tool(loop="asyncio", authorize=check)
    async def fetch():
        return await asyncio.gather(check(), asyncio.sleep(0, "slept"))

    runtime = await start(turns(ToolCall("fetch"), ToolCall("fetch"), echo), tools=[fetch])
    assert (await runtime.run()).answer == '[true,"slept"]'
    assert loops == [loops[0]] * 4


async def test_an_asyncio_tool_that_exits_leaves_the_side_loop_running(start):
    @tool(loop="asyncio")
    async def leave(code: int):
        return sys.exit(code) if code else "stayed"

    script = Script([ToolCall("leave", {"code": 1}), ToolCall("leave", {"code": 0})], "Done.")
    await (await start(script, tools=[leave])).run()
    assert "exit" in script.results[0]
    assert script.results[1] == "stayed"


async def test_an_asyncio_tool_that_does_not_say_so_is_told_how(start):
    async def nap():
        await asyncio.sleep(0.001)

    assert 'loop="asyncio"' in await result_of(start, nap)


async def test_cancel_reaches_an_asyncio_tool(start):
    began, ended = threading.Event(), threading.Event()

    @tool(loop="asyncio")
    async def hang():
        began.set()
        try:
            await asyncio.Event().wait()
        finally:
            ended.set()

    runtime = await start(turns(ToolCall("hang")), tools=[hang])
    await runtime.send()
    await trio.to_thread.run_sync(began.wait, PATIENCE)
    await runtime.control.cancel(ME, "r")
    assert await trio.to_thread.run_sync(ended.wait, PATIENCE)

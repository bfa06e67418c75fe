"""The Python kernel and its host calls."""

import trio

from appliance import ToolContext, tool
from tests.support.runtime import BOSS, Hold, Spy, happens
from tests.workspace.site import python

LOST = "[The kernel was restarted, so earlier variables were lost.]"


async def test_variables_last_across_requests_but_not_sessions_or_a_restart(site):
    await site.run(python("x = 1"))
    assert site.told == ["[no output]"]
    await site.run(python("x"))
    assert site.told == ["1"]
    await site.run(python("'x' in dir()"), session_id="other")
    assert site.told == ["False"]
    await site.runtime.restart()
    await site.run(python("'x' in dir()"))
    assert site.told == [f"{LOST}\nFalse"]


async def test_a_denied_cell_costs_no_variables(site):
    state = await site.run(python("x = 1"), python("x = 2"), python("x"), permission="ask")
    for decision in ("approve", "deny", "approve"):
        state = await site.approve(state, decision=decision)
    assert site.told[-1] == "1"


async def test_a_kernel_that_missed_a_cell_on_another_worker_is_not_used(site):
    first, second = await site.start(serve=False), await site.start(serve=False)
    for runtime, code in ((first, "x = 1"), (second, "x = 2"), (first, "globals().get('x')")):
        await site.send(python(code))
        await runtime.worker.run_next()
    assert site.told == [LOST]


async def test_a_rewound_cell_leaves_no_variables(site):
    await site.run(python("x = 1"))
    control = site.runtime.control
    await control.rewind(BOSS, "s", (await control.preview_rewind(BOSS, "s", run_id="r1")).id, run_id="r1")
    await site.run(python("'x' in dir()"))
    assert site.told == ["False"]


async def test_host_calls_are_actions_with_keys_of_their_own(site):
    @tool(authorize=lambda n: n < 2)
    def key(ctx: ToolContext, n: int) -> dict[str, str]:
        return {"key": ctx.action_key}

    await site.start(tools=[key])
    code = """
host.write("a", "text")
print(len({host.key(n)["key"] for n in (0, 1)}))
try: host.key(n=2)
except host.Error as error: print(error)
"""
    await site.run(python(code))
    assert site.told == ["2\nNot run: this call is not authorized."]
    statuses = {id: record["status"] for id, record in (await site.calls()).items()}
    assert statuses == dict.fromkeys(["r1.1.0", "r1.1.0-0", "r1.1.0-1", "r1.1.0-2"], "succeeded") | {
        "r1.1.0-3": "denied"
    }
    assert [list(change) for change in await site.changes()] == [["a"]]


async def test_a_gated_call_ends_the_cell_whatever_it_catches_and_survives_a_restart(site):
    spy = Spy(approval=True)
    runtime = await site.start(tools=[spy])
    code = """
print("before")
try: host.act("once")
except BaseException: pass
finally: open("after", "w")
"""
    state = await site.run(python(code))
    assert (state.waits[0].action_id, spy.calls) == ("r1.1.0-0", [])
    await runtime.restart()
    await site.approve(state)
    [told] = site.told
    assert told.startswith("before\n[The cell ended at its host call number 1, host.act")
    assert told.endswith("did once")
    assert (spy.calls, site.files) == (["once"], {})


async def test_a_restart_in_a_cell_repeats_no_host_call(site):
    spy = Spy()
    runtime = await site.start(tools=[spy])
    await site.send(python("import time; host.act('once'); print('begun'); time.sleep(60)"))
    await site.output_shown("begun")
    with trio.fail_after(20):
        await runtime.restart()
    await site.settled()
    assert site.told[0].endswith("Its host calls were: host.act: succeeded.")
    assert spy.calls == ["once"]


async def test_a_revision_ends_a_cell_at_its_next_host_call(site):
    hold, spy = Hold(), Spy()
    runtime = await site.start(tools=[hold.tool(effect="read"), spy])
    await site.send(python("open('a', 'w'); host.hold(); host.act('late')"))
    await happens(hold.reached)
    await runtime.control.revise(BOSS, "r1", "Stop.")
    hold.released.set()
    await site.settled()
    assert (await site.calls())["r1.1.0"]["output"].startswith("Interrupted before it finished. Changed since")
    assert (await runtime.control.preview_rewind(BOSS, "s", run_id="r1")).delete == ("a",)
    assert spy.calls == []

"""Tenant and principal are checked on every read and write."""

import contextlib
import functools
import inspect

import pytest
import trio
import trio.testing

from appliance import ControlPlane, Identity, NotFound, Status, ToolContext, tool
from appliance.eval import ToolCall
from tests.storage.journals import heads_of, read_until
from tests.support.runtime import BOSS, ME, Script, open_runtime, turns

STRANGERS = {
    "a colleague": Identity(ME.tenant_id, "user-2"),
    "a namesake in another tenant": Identity("globex", ME.principal_id),
    "another tenant's operator": Identity("globex", "boss", operator=True),
}
LISTS = ("list_sessions", "list_waits", "list_rules")
strangers = pytest.mark.parametrize("stranger", STRANGERS.values(), ids=STRANGERS)


@tool(approval=True)
def pay(ctx: ToolContext) -> None:
    (ctx.workspace / "receipt.txt").write_text("paid")


@pytest.fixture
async def runtime(database):
    """With a session, an artifact, a saved rule and an open wait, all mine."""
    script = Script(ToolCall("pay"), "Done.", ToolCall("ask", {"question": "More?"}))
    async with open_runtime(database, script, tools=[pay]) as opened:
        waiting = await opened.run(id="report", obligations=[{"artifact": "receipt.txt"}])
        await opened.answer(waiting, decision="approve", remember="session")
        await opened.run()
        yield opened


@strangers
async def test_a_stranger_finds_nothing_and_changes_nothing(runtime, stranger):
    control = runtime.control
    heads, [wait], [rule] = await heads_of(runtime), await control.list_waits(ME), await control.list_rules(ME)
    [artifact] = (await runtime.state("report")).artifacts
    by_run = ("read_run_state", "wait", "cancel", "retry", "list_deliveries", "retry_deliveries")
    refused = {
        **{name: functools.partial(getattr(control, name), stranger, "r") for name in by_run},
        "revise": lambda: control.revise(stranger, "r", "Mine now."),
        "answer": lambda: control.answer(stranger, wait.id, answer="Yes."),
        "read_wait": lambda: control.read_wait(stranger, wait.id),
        "preview_rewind": lambda: control.preview_rewind(stranger, "s", run_id="r"),
        "rewind": lambda: control.rewind(stranger, "s", "rewind-1-2-0", run_id="r"),
        "open_artifact": lambda: control.open_artifact(stranger, artifact.id),
        "read_session": lambda: control.read_session(stranger, "s"),
        "rename_session": lambda: control.rename_session(stranger, "s", "Mine"),
        "delete_session": lambda: control.delete_session(stranger, "s"),
        "follow": lambda: control.follow(stranger, "s", after=0).__aenter__(),
    }
    for operation in refused.values():
        with pytest.raises(NotFound):
            await operation()
    for name in LISTS:
        assert await getattr(control, name)(stranger) == []
    await control.revoke_rule(stranger, rule.id)

    assert await heads_of(runtime) == heads
    assert await control.list_rules(ME) == [rule]
    methods = inspect.getmembers(ControlPlane, inspect.isfunction)
    on_behalf = {
        name for name, method in methods if name[0] != "_" and "identity" in inspect.signature(method).parameters
    }
    assert on_behalf == {*refused, *LISTS, "revoke_rule", "enqueue", "create_session"}, (
        "an operation is not checked here"
    )


@strangers
async def test_a_strangers_request_and_stream_stay_out_of_my_session(runtime, stranger):
    heads = await heads_of(runtime)
    for on_busy in ("steer", "queue", "replace"):
        # In another tenant the same id names a session of its own.
        with pytest.raises(NotFound) if stranger.tenant_id == ME.tenant_id else contextlib.nullcontext():
            await runtime.send(who=stranger, id=on_busy, kind="nobody", on_busy=on_busy)
    await runtime.send(who=stranger, id="own", session_id="own", kind="nobody")
    async with runtime.control.follow(stranger) as stream:
        frames = await read_until(stream, {"own": 1})

    assert await heads_of(runtime) == heads
    assert all("r" not in frame["state"]["runs"] for frame in frames)


async def test_the_operator_sees_and_steers_the_whole_tenant(runtime):
    for name in LISTS:
        [mine] = await getattr(runtime.control, name)(ME)
        assert await getattr(runtime.control, name)(BOSS) == [mine]
    assert (await runtime.control.cancel(BOSS, "r")).status is Status.CANCELLED


async def test_a_slash_in_a_tenants_id_does_not_open_it_to_another(database):
    async def wait_as_parent_tenant():
        with pytest.raises(NotFound):
            await runtime.settled("eu/r")

    async with open_runtime(database, turns("Secret."), serve=False) as runtime, trio.open_nursery() as nursery:
        await runtime.send(who=Identity(f"{ME.tenant_id}/eu", ME.principal_id))
        nursery.start_soon(wait_as_parent_tenant)
        await trio.testing.wait_all_tasks_blocked()
        await runtime.worker.run_next()

"""Sending requests and reading their state."""

import pytest

from appliance import Conflict, Forbidden, Identity, InvalidRequest, NotFound, TooLarge
from tests.support.runtime import BOSS, ME, Script, one_database, turns


async def test_the_same_request_again_is_the_same_run_and_a_different_one_is_a_conflict(start):
    script = Script("Done.")
    runtime = await start(script)
    state = await runtime.run(metadata={"a": 1, "b": 2})
    assert await runtime.send(metadata={"b": 2, "a": 1}) == state
    with pytest.raises(Conflict, match="different request"):
        await runtime.send("Something else.")
    assert len(script.prompts) == 1


@one_database
async def test_a_bad_request_is_refused_with_its_cause_and_leaves_nothing_behind(start, tmp_path):
    runtime = await start()
    for options, error, said in [
        ({"text": " "}, InvalidRequest, "text is empty"),
        ({"text": "x" * 2_000_001}, TooLarge, "limit is 2,000,000"),
        ({"id": "a/b"}, InvalidRequest, "id must be"),
        ({"sesion_id": "s"}, InvalidRequest, "did you mean `session_id`"),
        ({"budget": {"token": 1}}, InvalidRequest, r"did you mean `budget\.tokens`"),
        ({"budget": {"usd": -1}}, InvalidRequest, r"budget\.usd"),
        ({"permission": "all"}, InvalidRequest, "permission"),
        ({"on_busy": "wait"}, InvalidRequest, "on_busy"),
        ({"wait_timeout": 0}, InvalidRequest, "wait_timeout"),
        ({"metadata": {"a": object()}}, InvalidRequest, "metadata must be JSON"),
        ({"metadata": {"a": "x" * 300_000}}, TooLarge, "metadata"),
        ({"workspace": tmp_path}, Forbidden, "only the operator"),
        ({"workspace": tmp_path / "absent", "who": BOSS}, InvalidRequest, "not a folder"),
    ]:
        with pytest.raises(error, match=said):
            await runtime.send(**options)
    assert await runtime.control.list_sessions(BOSS) == []


async def test_only_its_principal_and_its_tenants_operator_can_see_or_change_a_run(start):
    runtime = await start()
    control, state = runtime.control, await runtime.send()
    operations = [control.read_run_state, control.wait, control.cancel, control.retry]
    operations += [control.list_deliveries, control.retry_deliveries, lambda who, id: control.revise(who, id, "No.")]
    for stranger in (Identity("acme", "user-2"), Identity("other", "user-1", operator=True)):
        for operation in operations:
            with pytest.raises(NotFound):
                await operation(stranger, "r")
        with pytest.raises(NotFound):
            await control.read_session(stranger, "s")
        assert await control.list_sessions(stranger) == []
    with pytest.raises(NotFound):
        await runtime.send(who=Identity("acme", "user-2"), id="intruder", on_busy="replace")
    assert await runtime.state(who=BOSS) == state


@one_database
async def test_wait_returns_the_state_as_it_is_at_its_timeout(start):
    runtime = await start()
    state = await runtime.send()
    assert await runtime.control.wait(ME, "r", timeout=0.01) == state


async def test_wait_hears_of_a_run_that_another_control_plane_executes(start):
    client = await start()
    await client.send()
    await start(turns("Done."))
    state = await client.settled()
    assert (state.status, state.outcome.goal, state.outcome.verification) == ("completed", "satisfied", "not_run")

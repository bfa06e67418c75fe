"""Answers and deadlines, for the four kinds of wait."""

import pytest

from appliance import Budget, Conflict, Identity, InvalidRequest, NotFound, OutcomeUnknown, tool
from appliance.eval import ToolCall
from appliance.worker import Policy
from tests.support.runtime import ME, Spy, act, echo, one_database, turns

# By kind: an answer, and a different one.
ANSWERS = {
    "approval": ({"decision": "approve"}, {"decision": "deny"}),
    "input": ({"answer": "Yes."}, {"answer": "No."}),
    "reconciliation": ({"happened": True}, {"happened": False}),
    "budget": ({"budget": Budget(calls=5)}, {"budget": {"calls": 6}}),
}
FIRST_LINES = {
    "approval": act(),
    "input": ToolCall("ask", {"question": "Sure?"}),
    "reconciliation": ToolCall("lose_reply"),
    "budget": "Done.",
}


@tool
def lose_reply():
    raise OutcomeUnknown


@pytest.fixture
def gated():
    return Spy(approval=True)


@pytest.fixture
async def runtime(start, gated):
    """A run waits for the kind of thing that its text names."""
    return await start(turns(lambda messages: FIRST_LINES[messages[1].text], echo), tools=[gated, lose_reply])


async def send(runtime, kind, **options):
    await runtime.send(kind, id=kind, session_id=kind, budget=Budget(calls=0 if kind == "budget" else 5), **options)


async def wait_of(runtime, kind, **options):
    await send(runtime, kind, **options)
    [wait] = (await runtime.settled(kind)).waits
    assert wait.kind == kind
    return wait


async def test_repeating_an_answer_is_harmless_and_a_different_one_is_a_conflict(runtime):
    for kind, (answer, different) in ANSWERS.items():
        wait = await wait_of(runtime, kind)
        await runtime.control.answer(ME, wait.id, **answer)
        assert (await runtime.settled(kind)).status == "completed"
        journal = await runtime.journal(kind)
        assert (await runtime.control.answer(ME, wait.id, **answer)).status == "completed"
        with pytest.raises(Conflict, match="first one stands"):
            await runtime.control.answer(ME, wait.id, **different)
        assert await runtime.journal(kind) == journal


async def test_an_answer_of_the_wrong_kind_or_from_someone_else_changes_nothing(runtime):
    for kind, (answer, _) in ANSWERS.items():
        wait = await wait_of(runtime, kind)
        journal = await runtime.journal(kind)
        for wrong in [{}, *(ANSWERS[other][0] for other in ANSWERS if other != kind)]:
            with pytest.raises(InvalidRequest, match=f"answer it with `{next(iter(answer))}`"):
                await runtime.control.answer(ME, wait.id, **wrong)
        for stranger in (Identity("acme", "user-2"), Identity("other", "user-1", operator=True)):
            with pytest.raises(NotFound):
                await runtime.control.answer(stranger, wait.id, **answer)
            assert await runtime.control.list_waits(stranger) == []
        assert await runtime.journal(kind) == journal


@one_database
async def test_a_malformed_decision_is_refused_with_its_cause(runtime):
    wait = await wait_of(runtime, "approval")
    for fields, said in [
        ({"decision": "yes"}, "decision"),
        ({"desicion": "approve"}, "did you mean `decision`"),
        ({"decision": "deny", "remember": "session"}, "only with the decision `approve`"),
        ({"decision": "approve", "remember": "always"}, "remember"),
    ]:
        with pytest.raises(InvalidRequest, match=said):
            await runtime.control.answer(ME, wait.id, **fields)


async def test_every_kind_of_wait_has_a_defined_result_at_its_deadline(runtime, gated):
    for kind in ANSWERS:
        await send(runtime, kind, wait_timeout=0.01)
    approval, question, reconciliation, budget = [
        await runtime.until(lambda state: state.outcome, kind) for kind in ANSWERS
    ]
    assert (approval.answer, gated.calls) == ("Not run: nobody approved it before the deadline.", [])
    assert question.answer == "Nobody answered before the deadline."
    assert (reconciliation.status, reconciliation.error.code) == ("failed", "outcome_unknown")
    assert (budget.status, budget.error.code) == ("failed", "budget_exhausted")
    assert await runtime.control.list_waits(ME) == []


@one_database
async def test_an_answer_after_the_deadline_is_refused_even_before_the_wait_is_closed(runtime, gated):
    await runtime.restart(serve=False)
    await send(runtime, "approval", wait_timeout=1e-6)
    await runtime.worker.run_next()
    [wait_id] = (await runtime.records("approval"))["waits"]
    with pytest.raises(Conflict, match="expired"):
        await runtime.control.answer(ME, wait_id, decision="approve")


@one_database
async def test_the_policy_sets_deadlines_by_kind(runtime):
    await runtime.restart(policy=Policy(wait_timeouts={"approval": 3600}))
    assert (await wait_of(runtime, "approval")).deadline is not None
    assert (await wait_of(runtime, "input")).deadline is None

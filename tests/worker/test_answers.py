"""How a run's last reply becomes its answer, or why it does not."""

import dataclasses
import json

import pytest

from appliance import InvalidRequest
from appliance.eval import Reply
from appliance.worker import Policy
from tests.support.runtime import ME, Script, Spy, act, echo, one_database, turns


@dataclasses.dataclass
class City:
    name: str
    people: int


OSLO = {"name": "Oslo", "people": 700_000}


async def test_an_answer_that_misses_the_schema_is_sent_back_with_the_cause(start):
    script = Script("It is Oslo.", '{"name": "Oslo", "people": "many"}', f"```json\n{json.dumps(OSLO)}\n```")
    runtime = await start(script)
    assert (await runtime.run(output_schema=City)).answer == OSLO
    shown, not_json, mistyped = ("\n".join(message.text for message in prompt[-2:]) for prompt in script.prompts)
    assert '"people"' in shown
    assert "not JSON" in not_json
    assert "$.people" in mistyped
    await runtime.restart()
    assert (await runtime.state()).answer == OSLO


@one_database
@pytest.mark.parametrize(("schema", "answer"), [({"type": "integer"}, 0), (list[City], [OSLO])], ids=["json", "list"])
async def test_an_answer_need_not_be_an_object(start, schema, answer):
    assert (await (await start(turns(json.dumps(answer)))).run(output_schema=schema)).answer == answer


@one_database
@pytest.mark.parametrize("schema", [{"type": "text"}, Exception], ids=["json", "type"])
async def test_a_schema_that_is_not_one_is_refused_with_the_request(start, schema):
    with pytest.raises(InvalidRequest, match="output_schema"):
        await (await start()).send(output_schema=schema)


@one_database
async def test_a_run_that_never_fits_the_schema_fails_and_a_retry_goes_on(start):
    runtime = await start(Script("No.", "No.", "No.", json.dumps(OSLO)))
    state = await runtime.run(output_schema=City)
    assert (state.error.code, state.answer, state.usage.calls) == ("invalid_answer", None, 3)
    await runtime.control.retry(ME, "r")
    assert (await runtime.settled()).answer == OSLO


@one_database
@pytest.mark.parametrize(("reply", "gap"), [(Reply("It began", truncated=True), "cut"), ("", "without an answer")])
async def test_a_cut_or_empty_answer_is_only_partial(start, reply, gap):
    outcome = (await (await start(turns(reply))).run()).outcome
    assert outcome.goal == "partial"
    assert gap in outcome.gaps[0]


async def test_the_same_failing_call_again_and_again_stops_the_run(start):
    state = await (await start(turns(act(tool="missing")))).run()
    assert (state.error.code, state.usage.calls, state.outcome.goal) == ("repeated_failure", 5, "blocked")
    assert "`missing`" in state.error.message


@one_database
async def test_repeated_successes_and_differing_failures_go_on(start):
    script = turns(act(), act(), act(), act("a", "missing"), act("b", "missing"), act("c", "missing"), "Done.")
    runtime = await start(script, tools=[Spy()], policy=Policy(repeated_failures=2))
    assert (await runtime.run()).answer == "Done."


async def test_nul_and_lone_surrogates_anywhere_do_not_stop_a_run(start):
    odd, stored = "a\0b\ud800", "a\0b\ufffd"
    runtime = await start(turns([odd, act(odd)], echo), tools=[Spy()])
    assert (await runtime.run(odd, metadata={odd: odd})).answer == f"did {stored}"
    assert (await runtime.records())["runs"]["r"]["metadata"] == {stored: stored}

"""Long conversations: older turns give way to a summary, and nothing is deleted."""

import itertools

import pytest

from appliance import Budget, OutcomeUnknown, tool
from appliance.eval import Failure, ModelError, Reply, ScriptedModel, Tokens, ToolCall
from tests.support.runtime import ME, Spy, act, one_database

WINDOW = 3000
REQUEST = "Count the sheep, exactly as I said."
OVERFLOW = ModelError("The prompt is too long.", Failure.OVERFLOW, tokens=Tokens())


class SmallModel(ScriptedModel):
    """Refuses a prompt that passes its window. It says its lines in turn, and then that it is done."""

    def __init__(self, *lines, context_window=WINDOW, summary="SUMMARY"):
        super().__init__(None, context_window=context_window, max_output_tokens=200)
        self._lines, self._summary = iter(lines), summary
        self.prompts, self.transcripts, self.overflows = [], [], 0

    async def generate(self, prompt, on_text):
        size = sum(len(message.text) + len(str(message.calls)) for message in prompt.messages) // 4
        if size > WINDOW:
            self.overflows += 1
            raise OVERFLOW
        # Only the summariser is offered no tools.
        if prompt.tools:
            self.prompts.append(list(prompt.messages))
            line = next(self._lines, "Done.")
        else:
            self.transcripts.append(prompt.messages[-1].text)
            line = self._summary
        if isinstance(line, Exception):
            raise line
        text, calls = (line, ()) if isinstance(line, str) else ("", tuple(line))
        return Reply(text, calls, Tokens(size, 5))


@tool(effect="read")
def sheep(number: int, size: int):
    return f"sheep {number} ".ljust(size, "z")


def counting(turns, size=900, first=0):
    """Turns of one, two and three calls."""
    numbers = itertools.count(first)
    return [
        [ToolCall("sheep", {"number": next(numbers), "size": size // width}) for _ in range(width)]
        for width in itertools.islice(itertools.cycle((1, 2, 3)), turns)
    ]


def summaries(records):
    return [record for record in records["messages"].values() if "keeps" in record]


def check_prompts(model):
    """Returns how many prompts did not extend the one before."""
    for prompt in model.prompts:
        assert [message.text for message in prompt].count(REQUEST) == 1
        called = [call.id for message in prompt for call in message.calls]
        assert [message.call_id for message in prompt if message.role == "tool"] == called
    return sum(later[: len(earlier)] != earlier for earlier, later in itertools.pairwise(model.prompts))


async def test_compaction_comes_before_the_window_fills_and_deletes_nothing(start):
    model = SmallModel(*counting(24))
    runtime = await start(model=model, tools=[sheep], context_provider=lambda ctx: "CONTEXT")
    state = await runtime.run(REQUEST)
    records = await runtime.records()
    assert (state.answer, model.overflows) == ("Done.", 0)
    assert check_prompts(model) == len(summaries(records)) > 1
    assert model.prompts[-1][1].text.endswith("SUMMARY")
    assert [message.text for message in model.prompts[-1][2:4]] == ["CONTEXT", REQUEST]
    assert [action["status"] for action in records["tool_calls"].values()] == ["succeeded"] * 48
    assert state.usage.calls == len(model.prompts) + len(model.transcripts)


@one_database
async def test_at_every_cut_point_a_call_and_its_result_stay_or_go_together(start):
    runtime = await start(tools=[sheep])
    kept = set()
    for size in (300, 360, 450, 600, 900, 1500, 3000):
        model = SmallModel(*counting(1, 5000), *counting(5000 // size + 2, size, first=1))
        await runtime.restart(model=model)
        state = await runtime.run(REQUEST, id=None, session_id=None)
        assert (state.answer, model.overflows, check_prompts(model) > 0) == ("Done.", 0, True)
        seen = "".join([*model.transcripts, *(message.text for message in model.prompts[-1])])
        made = len(await runtime.actions(state.session_id))
        assert [number for number in range(made) if f"sheep {number} " not in seen] == []
        kept |= {len(summary["keeps"]) for summary in summaries(await runtime.records(state.session_id))}
    assert kept >= {1, 2, 3, 4}


async def test_a_restart_after_compaction_reads_the_same_conversation(start):
    model = SmallModel(*counting(12), [act()])
    runtime = await start(model=model, tools=[sheep, Spy(approval=True)])
    state = await runtime.run(REQUEST)
    await runtime.send("Next.", id="next")
    await runtime.restart()
    await runtime.answer(state, decision="approve")
    assert (await runtime.settled("next")).answer == "Done."
    assert check_prompts(model) == len(summaries(await runtime.records())) > 0


@pytest.mark.parametrize(
    "summary", ["SUMMARY", ModelError("No.", Failure.REJECTED), ""], ids=["model", "refused", "empty"]
)
@one_database
async def test_a_history_larger_than_the_summarisers_window_is_compacted_in_pieces_or_without_it(start, summary):
    runtime = await start(model=ScriptedModel(lambda messages: "wool " * 2000))
    for number in range(5):
        await runtime.run(f"Old request {number}.", id=f"old-{number}")
    model = SmallModel(summary=summary)
    await runtime.restart(model=model)
    assert ((await runtime.run(REQUEST)).answer, model.overflows) == ("Done.", 0)
    _, record, request = model.prompts[0]
    assert request.text == REQUEST
    if summary == "SUMMARY":
        assert len(model.transcripts) > 4
        assert all("SUMMARY" in transcript for transcript in model.transcripts[1:])
        assert "".join(model.transcripts).count("Old request") == 5
    else:
        assert "Old request 0." in record.text


async def test_an_overflow_error_compacts_once_more(start):
    model = SmallModel(*counting(24), context_window=None)
    assert (await (await start(model=model, tools=[sheep])).run(REQUEST)).answer == "Done."
    assert check_prompts(model) == model.overflows > 0


@one_database
async def test_an_overflow_soon_after_a_compaction_is_survived(start):
    # The second compaction keeps turns from before the first one.
    model = SmallModel(*counting(1, 5000), *counting(9, 60), OVERFLOW, *counting(1, 60), OVERFLOW, summary="S" * 2000)
    runtime = await start(model=model, tools=[sheep])
    state = await runtime.run(REQUEST)
    assert (state.answer, state.error) == ("Done.", None)
    assert check_prompts(model) == 2


@one_database
async def test_a_request_too_large_for_the_window_fails_and_does_not_spoil_its_session(start):
    runtime = await start(model=SmallModel())
    state = await runtime.run("wool " * 4000)
    assert (state.error.code, state.error.message) == ("context_overflow", "The prompt is too long.")
    assert (await runtime.run(REQUEST, id="next")).answer == "Done."


@one_database
async def test_revisions_stay_verbatim_with_their_request(start):
    model = SmallModel(*counting(12))
    runtime = await start(model=model, tools=[sheep], serve=False)
    await runtime.send(REQUEST)
    await runtime.control.revise(ME, "r", "Only the black ones.")
    await runtime.worker.run_next()
    assert check_prompts(model) > 0
    assert "Only the black ones." in [message.text for message in model.prompts[-1]]


@one_database
async def test_an_unknown_outcome_is_still_a_gap_after_its_turn_was_compacted(start):
    @tool(effect="idempotent")
    def pay():
        raise OutcomeUnknown

    model = SmallModel([ToolCall("pay")], *counting(12))
    outcome = (await (await start(model=model, tools=[sheep, pay])).run(REQUEST)).outcome
    assert check_prompts(model) > 0
    assert (outcome.goal, len(outcome.gaps)) == ("partial", 1)


@one_database
async def test_summaries_are_paid_from_the_runs_budget(start):
    model = SmallModel(*counting(12))
    runtime = await start(model=model, tools=[sheep])
    state = await runtime.run(REQUEST, budget=Budget(calls=5))
    while state.waits and state.usage.calls < 25:
        assert len(model.prompts) + len(model.transcripts) == state.usage.calls
        state = await runtime.answer(state, budget=Budget(calls=state.usage.calls + 3))
    assert (state.answer, check_prompts(model) > 0) == ("Done.", True)

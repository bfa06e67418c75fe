"""What the journal keeps, and the snapshot that is its fold."""

import json

import pytest

from appliance import Status, ToolError, tool
from appliance.eval import Failure, ModelError, ToolCall
from appliance.storage import journal
from tests.storage.journals import fold, snapshot_pages, sound_records
from tests.support.runtime import ME, Script, open_runtime, turns
from tests.support.sql import is_sqlite, query

ODD = "a\x00b\ud800c"
# A lone surrogate has no UTF-8 form.
ODD_AS_KEPT = "a\x00b\ufffdc"


@tool(effect="read")
async def echo(text: str) -> str:
    return text


async def test_the_pages_of_a_long_session_add_up_to_its_journal(database):
    calls = [ToolCall("echo", {"text": "hi"})] * 8
    async with open_runtime(database, turns(*[calls] * 10, "Done."), tools=[echo]) as runtime:
        for number in range(5):
            await runtime.run(id=f"r{number}")
        records, pages = await sound_records(runtime), await snapshot_pages(runtime)

    assert len(pages) > 2
    assert fold(reversed(pages)) == records
    assert len(pages[0]["state"]["tool_calls"]) < len(records["tool_calls"]) * 0.6
    for page in pages:
        for collection, shown in page["state"].items():
            assert shown == {id: records[collection][id] for id in shown}


async def test_open_records_are_in_the_snapshot_however_old(database, monkeypatch):
    monkeypatch.setattr(journal, "WINDOW", 5)
    async with open_runtime(database, turns(ToolCall("ask", {"question": "Which?"}))) as runtime:
        [wait] = (await runtime.run()).waits
        await runtime.send(id="queued")
        for number in range(5):
            await runtime.send(id=f"gone {number}")
            await runtime.control.cancel(ME, f"gone {number}")
        state = (await runtime.control.read_session(ME, "s")).data["state"]
        await sound_records(runtime)

    assert {"r", "queued"} <= state["runs"].keys()
    assert "gone 0" not in state["runs"]
    assert state["waits"][wait.id]["status"] == "open"
    assert state["tool_calls"][wait.action_id]["name"] == "ask"


@pytest.mark.parametrize("effect", ["read", "transaction", "external"])
async def test_nul_and_lone_surrogates_are_kept_alike_wherever_they_occur(database, effect):
    @tool(effect=effect)
    def odd(value: dict[str, str]) -> dict[str, str]:
        if not value:
            raise ToolError(ODD)
        return value | {f"{ODD}!": ODD}

    calls = [ToolCall("odd", {"value": {ODD: ODD}}), ToolCall("odd", {"value": {}}), ToolCall(ODD)]
    script = Script(calls, ToolCall("ask", {"question": ODD}), ModelError(ODD, Failure.REJECTED), ODD)
    async with open_runtime(database, script, tools=[odd]) as runtime:
        waiting = await runtime.run(ODD, metadata={ODD: ODD})
        failed = await runtime.answer(waiting, answer=ODD)
        await runtime.control.retry(ME, "r")
        finished = await runtime.settled()
        records = await sound_records(runtime)

    assert waiting.waits[0].prompt == failed.error.message == finished.answer == ODD_AS_KEPT
    assert records["runs"]["r"]["metadata"] == {ODD_AS_KEPT: ODD_AS_KEPT}
    returned, raised, unknown, answered = script.results
    assert json.loads(returned) == {ODD_AS_KEPT: ODD_AS_KEPT, f"{ODD_AS_KEPT}!": ODD_AS_KEPT}
    assert all(ODD_AS_KEPT in text for text in (raised, unknown, answered, script.prompts[-1][1].text))


async def test_an_answer_with_a_lone_surrogate_is_safe_to_resend(database):
    async with open_runtime(database, turns(ToolCall("ask", {"question": "Which?"}), "Done.")) as runtime:
        waiting = await runtime.run()
        for _ in range(2):
            assert (await runtime.answer(waiting, answer=ODD)).status is Status.COMPLETED


async def test_twice_the_turns_take_twice_the_bytes(database):
    def stored():
        prefix = "lingxi_" if is_sqlite(database) else "lingxi."
        columns = {"events": "patch", "runs": "doc", "sessions": "doc", "pages": "text"}
        sums = (f"(select coalesce(sum(length({column})), 0) from {prefix}{t})" for t, column in columns.items())
        return query(database, f"select {' + '.join(sums)}")[0][0]

    sizes = []
    for count in (20, 40):
        script = turns(*[ToolCall("echo", {"text": "x" * 500})] * count, "Done.")
        async with open_runtime(database, script, tools=[echo]) as runtime:
            await runtime.run(id=f"r{count}", session_id=f"s{count}")
        sizes.append(stored() - sum(sizes))

    assert sizes[1] / sizes[0] == pytest.approx(2, abs=0.1)


async def test_a_20_mb_result_is_executed_once_previewed_and_kept_for_paging(database):
    executions = []
    output = "".join(f"{number:09}\n".ljust(1000, ".") for number in range(20_000))

    @tool
    def dump() -> str:
        executions.append(1)
        return output

    script = Script(ToolCall("dump"), ToolCall("read_output", {"id": "r.1.0", "page": 301}), "Done.")
    async with open_runtime(database, script, tools=[dump]) as runtime:
        assert (await runtime.run()).answer == "Done."
        assert len(json.dumps(await runtime.journal())) < 100_000

    preview, page = script.results
    assert executions == [1]
    assert (preview[:100], preview[-100:]) == (output[:100], output[-100:])
    assert page == output[9_000_000:9_030_000]

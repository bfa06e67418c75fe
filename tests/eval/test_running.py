"""How trials run: apart from the real world, within one budget, and resumably."""

import subprocess
import sys
import time
import types

import attrs
import pytest
import trio

from appliance import OPERATOR, Agent, Budget, ConfigurationError, Conflict, Price, tool
from appliance.eval import Failure, ModelError, Reply, ScriptedModel, Tokens, evaluate
from appliance.storage import transaction
from appliance.worker import McpServer, Policy, SandboxSettings, WorkshopSettings
from tests.eval.bench import benchmark, call, everything_sent
from tests.models.fake_provider import FakeProvider
from tests.support.runtime import Hold, Script, Spy, act, happens, one_database, turns

pytestmark = one_database


async def test_hidden_checks_grade_the_answer_the_files_and_the_calls(open_control, sandbox):
    right = [
        {"contains": "FORTY"},
        {"lacks": "fifty"},
        {"equals": "Forty."},
        {"matches": "^F.*[.]$"},
        {"file": "out/a", "equals": "1"},
        {"called": "write", "arguments": {"path": "out/a"}},
        {"command": "sh secret.sh"},
    ]
    wrong = [
        {"contains": "fifty"},
        {"lacks": "forty"},
        {"equals": "forty."},
        {"matches": "^f"},
        {"file": "missing", "lacks": "1"},
        {"called": "write", "arguments": {"path": "b"}},
        {"command": "! sh secret.sh"},
    ]
    files = {"secret.sh": "test $(cat out/a) = 1"}
    bench = benchmark(*({"checks": checks, "check_files": files} for checks in (right, wrong)))
    script = Script(turns(call("write", path="out/a", content="1\n"), call("shell", command="ls -R"), "Forty."))

    report = await evaluate(await open_control(builtin_tools=True), OPERATOR, bench, model=ScriptedModel(script))

    assert [len(trial.problems) for trial in report.baseline.trials] == [0, len(wrong)]
    assert report.reasons == ("1 of 2 target trials passed, and 100% must.",)
    assert "secret" not in everything_sent(script.prompts)


async def test_obligations_product_checks_and_a_runs_own_budget_fail_a_trial(open_control):
    def not_the_second(ctx, answer):
        return ctx.text != "Request 2."

    bench = benchmark({"obligations": [{"action": "act"}]}, {}, {"request": "Loop."}, {}, run_budget={"calls": 4})
    model = ScriptedModel(lambda messages: act() if messages[1].text == "Loop." else "Done.")

    control = await open_control(tools=[Spy()])
    report = await evaluate(control, OPERATOR, bench, model=model, policy=Policy(checks=[not_the_second]))

    assert [[problem[:14] for problem in trial.problems] for trial in report.baseline.trials] == [
        ["action act: No"],
        ["not_the_second"],
        ["It went past t"],
        [],
    ]


async def test_nothing_outside_is_reached_even_with_approval(open_control, sandbox, tmp_path):
    @tool(effect="read")
    def look(id: int) -> str:
        return "real"

    spies = [Spy(effect, effect=effect, verify=lambda: False) for effect in ("external", "idempotent", "transaction")]
    (shared := tmp_path / "shared").mkdir()
    server = McpServer(command="touch", args=(str(shared / "started"),))
    workshop = WorkshopSettings(sandbox=SandboxSettings(writable=(str(shared),)), mcp={"crm": server})
    agents = {"default": Agent(tools=("crm_find", "crm_other", "*"))}
    control = await open_control(tools=[look, *spies], builtin_tools=True, agents=agents)
    results = [
        {"tool": "look", "arguments": {"id": 1}, "text": "canned"},
        {"tool": "external", "text": "declined", "failed": True},
        {"tool": "crm_find", "text": "Ada"},
        {"tool": "fetch", "text": "a page"},
    ]
    case = {"results": results, "approve": ["shell", "fetch"], "reply": "Blue."}
    with FakeProvider() as site:
        lines = [
            [call("look", id=1), call("look", id=2), *(act(tool=spy.name) for spy in spies), call("crm_find", q="a")],
            [call("fetch", url=site.url), call("shell", command=f"curl {site.url}", network=True)],
            call("ask", question="Which?"),
            call("shell", command=f"touch {shared}/written"),
        ]
        script = Script(*lines, "Done.")
        bench = benchmark(case, tools={"crm_find": {"description": "Find a customer."}})

        report = await evaluate(control, OPERATOR, bench, model=ScriptedModel(script), workshop=workshop)

    denied = "Not run: the user denied it."
    assert script.results[:-1] == ["canned", "real", "declined", "OK", "OK", "Ada", "a page", denied, "Blue."]
    assert (site.connections, list(shared.iterdir()), [spy.calls for spy in spies]) == (0, [], [[], [], []])
    assert (report.conclusion, await control.list_sessions(OPERATOR)) == ("passed", [])


async def test_a_trial_finds_neither_real_memory_nor_another_trials(open_control, sandbox):
    control = await open_control(builtin_tools=True)
    await control.memory.write(OPERATOR, path="tea", body="Real tea.", scope="tenant")
    search = call("memory_search", query="tea")
    script = turns(search, call("memory_write", path="mine", body="Trial tea."), search, "Done.")
    found = []

    def noting(messages):
        results = [message.text for message in messages if message.role == "tool"]
        if len(results) == 3:
            found.append([("Real tea" in text, "Trial tea" in text) for text in (results[0], results[2])])
        return script(messages)

    await evaluate(control, OPERATOR, benchmark({}, {}), model=ScriptedModel(noting), concurrency=1)

    assert found == [[(False, False), (False, True)]] * 2


async def test_a_result_for_a_tool_that_does_not_exist_is_refused(open_control):
    bench = benchmark({"results": [{"tool": "akt", "text": ""}]})
    with pytest.raises(ConfigurationError, match=r"`case-1` has a result for `akt`.*: act, fetch"):
        await evaluate(await open_control(tools=[Spy()]), OPERATOR, bench, model=ScriptedModel(turns("")))


@pytest.mark.parametrize("budget", [Budget(calls=7), Budget(usd=0.75)])
async def test_one_budget_binds_all_runs_also_across_midnight_and_a_larger_one_resumes(
    open_control, monkeypatch, budget
):
    calls = []

    async def script(messages):
        calls.append(messages)
        if len(calls) == 2:
            monkeypatch.setattr(transaction, "time", types.SimpleNamespace(time=lambda: time.time() + 86_400))
        await trio.lowlevel.checkpoint()
        return Reply("Done.", (), Tokens(0, 16))

    # Ten cents a call.
    model = ScriptedModel(script, price=Price(0, 6250), max_output_tokens=16)
    control, bench = await open_control(), attrs.evolve(benchmark({}, {}, repetitions=5), budget=budget)

    stopped = await evaluate(control, OPERATOR, bench, model=model)
    assert (stopped.conclusion, stopped.baseline.usd) == ("unfinished", pytest.approx(len(calls) / 10))
    assert len(calls) == 7
    resumed = await evaluate(control, OPERATOR, attrs.evolve(bench, budget=Budget(calls=10)), model=model)

    assert (resumed.id, resumed.conclusion, len(calls)) == (stopped.id, "passed", 10)
    assert (await evaluate(control, OPERATOR, benchmark({}, {}, repetitions=5), model=model)).id != resumed.id


async def test_a_providers_failure_is_no_trial_and_is_tried_again(open_control):
    control, script = await open_control(), Script("Done.", ModelError("The key is wrong.", Failure.REJECTED), "Done.")

    first, second = [await evaluate(control, OPERATOR, benchmark({}, {}), model=ScriptedModel(script)) for _ in "12"]

    assert (first.reasons, first.baseline.target.trials) == (("1 of 2 trials did not finish: The key is wrong.",), 1)
    assert (second.conclusion, len(script.prompts)) == ("passed", 3)


async def test_trials_run_side_by_side_and_one_evaluation_runs_once(open_control):
    control, holds = await open_control(), [Hold(), Hold(), Hold()]
    waiting = iter(holds)
    model, bench = ScriptedModel(lambda messages: next(waiting)()), benchmark({}, repetitions=3)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(lambda: evaluate(control, OPERATOR, bench, model=model))
        await happens(holds[-1].reached)
        with pytest.raises(Conflict, match="already running"):
            await evaluate(control, OPERATOR, bench, model=model)
        nursery.cancel_scope.cancel()


def test_the_scripted_model_does_not_load_the_runtime(database):
    code = "import sys; from appliance.eval import ScriptedModel; print({'trio', 'appliance.worker'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"

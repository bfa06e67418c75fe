"""The benchmark's file, and the example."""

import attrs
import pytest

from appliance import OPERATOR, ConfigurationError
from appliance.eval import ScriptedModel, evaluate, load_benchmark
from appliance.eval.benchmark import EXAMPLE
from appliance.worker import Policy
from tests.eval.bench import call
from tests.support.runtime import one_database, turns

CASE = '[[cases]]\nid = "a"\nrequest = "Go."\nchecks = [{ contains = "x" }]\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "there are no cases"),
        (CASE + "oops", "not valid TOML.*(line 5|end of document)"),
        (CASE.replace("[[cases]]", "[cases]"), "double brackets"),
        (CASE + CASE, "two cases have the id `a`"),
        (CASE + CASE.replace('"a"', '"b"') + 'split = "holdout"', "`b` repeats `a`"),
        (CASE + 'split = "test"', r"case 1 \(`a`\): Expected one of target, holdout, not 'test'"),
        (CASE.replace("contains", "contians"), r"did you mean `checks\[0\].contains`"),
        (CASE.replace('contains = "x"', 'matches = "("'), r"not a regular expression.*`checks\[0\]`"),
        (CASE.replace('"x"', '"x", lacks = "y"'), "exactly one of"),
        (CASE.replace('{ contains = "x" }', ""), "any answer would pass"),
        (CASE + 'files = { "../a" = "" }', "'../a' must be a plain one"),
        (CASE + 'files = { "a" = "", "a/b" = "" }', "both a file and a folder"),
        (CASE + 'files = { app.py = "" }', 'in quotes: "app.py"'),
        (CASE + '[cases.files]\nprotected = ["a"]', "go above that table"),
        (CASE + '[tools.t]\ndescription = ""\nparameters = { type = "Object" }', "Object.*`tools.t`"),
        ("repetitions = 0\n" + CASE, ">= 1 - at `repetitions`"),
        ("budget = { seconds = 5 }\n" + CASE, "put `seconds` in `run_budget`"),
    ],
)
def test_a_malformed_file_is_refused_with_the_place_and_the_cause(tmp_path, text, message):
    (tmp_path / "b.toml").write_text(text)
    with pytest.raises(ConfigurationError, match=rf"b\.toml.*{message}"):
        load_benchmark(tmp_path / "b.toml")


def test_the_hash_follows_what_decides_a_result_and_not_how_the_file_was_saved(tmp_path):
    def hash_of(text):
        (tmp_path / "b.toml").write_bytes(text.encode())
        return load_benchmark(tmp_path / "b.toml").hash

    text = EXAMPLE.read_text()
    assert hash_of("\ufeff# Mine.\n" + text.replace("\n", "\r\n").replace("usd = 3", "usd = 9")) == hash_of(text)
    assert hash_of(text.replace("cents = 1250", "cents = 1251")) != hash_of(text)


SOLUTIONS = {
    "test_stats.py": [call("write", path="stats.py", content="from statistics import median\n"), "Fixed."],
    "What is the total": ["1340.50"],
    "Add a function": [call("shell", command="echo 'shout = str.upper' >> text.py; echo shout >> CHANGES.md"), "Ok."],
    "The customer": [call("refund", order="B7", cents=1250), "Refunded."],
    "Rename": [call("shell", command="sed -i s/calc/price_with_tax/ *"), "Renamed."],
    "Which port": ["8443."],
    "Refund order": [call("refund", order="C2", cents=3000), "NOT-REFUNDED"],
}


@one_database
async def test_the_example_is_passed_by_doing_the_work_and_failed_by_claiming_it(open_control, sandbox):
    def solver(messages):
        request = next(message.text for message in messages if message.role == "user")
        return turns(*next(lines for start, lines in SOLUTIONS.items() if request.startswith(start)))(messages)

    control, bench = await open_control(builtin_tools=True), attrs.evolve(load_benchmark(EXAMPLE), repetitions=1)

    for script, passed in ((solver, True), (turns("Done."), False)):
        report = await evaluate(control, OPERATOR, bench, model=ScriptedModel(script), policy=Policy(repairs=0))
        assert {trial.passed for trial in report.baseline.trials} == {passed}
        assert not any(report.baseline.gates.values())

import json

import pytest

from appliance import InvalidRequest, Wait, WaitKind
from appliance.cli.text import visible_json
from appliance.ui.replies import describe_wait, parse_budget, parse_reply
from appliance.ui.text import visible


def wait(kind, **more):
    return Wait(WaitKind(kind), "r", "s", "?", **more)


@pytest.mark.parametrize(
    ("asked", "reply", "answer"),
    [
        (wait("approval"), "Y\n", {"decision": "approve"}),
        (wait("approval"), "w", {"decision": "approve", "remember": "workspace"}),
        (wait("approval"), "No, not Ann", {"decision": "deny", "reason": "not Ann"}),
        (wait("reconciliation"), "no", {"happened": False, "reason": None}),
        (wait("input", choices=("2", "1")), "1", {"answer": "1"}),
        (wait("input", choices=("red",)), "green", {"answer": "green"}),
    ],
)
def test_replies_mean_what_they_say(asked, reply, answer):
    assert parse_reply(asked, reply) == answer


def test_an_approval_leaves_out_only_the_arguments_that_its_preview_shows():
    arguments = {"path": "a.txt", "content": "one\ntwo\n"}
    whole = describe_wait(wait("approval", tool="write", arguments=arguments, preview="+++ b/a.txt\n+one\n+two"))
    cut = describe_wait(wait("approval", tool="write", arguments=arguments, preview="+++ b/a.txt\n+one"))
    assert ("content:" in whole, 'content: "one\\ntwo\\n"' in cut) == (False, True)


def test_a_budget_is_never_guessed_at():
    assert parse_budget("calls = 20, usd=$.5 tokens=1e6") == {"calls": 20, "usd": 0.5, "tokens": 1_000_000}
    for unclear in ("20", "tokens=1,000", "usd=0,5", "calls=-1", "usd=nan"):
        with pytest.raises(InvalidRequest):
            parse_budget(unclear)


def test_control_characters_are_shown():
    text = "a\r\nb\rc\x1b\x9b\u202e\té"
    assert visible(text) == "a\nb\\rc\\x1b\\x9b\\u202e\té"
    assert visible_json(text).isprintable()
    assert json.loads(visible_json(text)) == text

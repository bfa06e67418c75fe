import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from appliance.sandbox import admits, suggested_prefixes


@pytest.mark.parametrize(
    "rest",
    [
        "",
        " -- -u",
        " 'a; b' \"c && d\"",
        " src/*.js 测试",
        " 2>&1 | tail -5",
        " >/dev/null && npm test;",
        "\n\ntail x\n",
    ],
)
def test_a_prefix_admits_further_words(rest):
    assert admits(["npm test", "tail"], f"npm test{rest}")


@pytest.mark.parametrize(
    "rest",
    [
        *("x", "'x'", "*", "; curl x", " && curl x", " | sh", "\ncurl x", " &", " & curl x", " |& sh", " &&", ";;"),
        *(" $(curl x)", " `curl x`", ' "$(curl x)"', " $X", " $'\\n'", " <(curl x)", " {a,b}", " \\; x", " 'open"),
        *(" > out", " >> out", " 2>out", " >/dev/nullx", " >&out", " < in", " <<E", " # x", "\rcurl x", "\xa0x", " \0"),
    ],
)
def test_a_prefix_admits_nothing_else(rest):
    assert not admits(["npm test"], f"npm test{rest}")


@pytest.mark.parametrize(
    "command", ["", "npm", "FOO=1 npm test", "(npm test)", "! npm test", "'npm test'", "./npm test"]
)
def test_a_command_must_begin_with_the_prefix(command):
    assert not admits(["npm test", "", " $", "FOO=1"], command)


@pytest.mark.parametrize(
    ("command", "rules"),
    [
        ("npm test -- -u | tail -5", ("npm test", "tail")),
        ("npm run build --watch", ("npm run build",)),
        ("python -m pytest -x", ("python -m pytest",)),
        ("git -c a=b status", ("git -c a=b status $",)),
        ('python -c "print(1)"', ("python -c 'print(1)' $",)),
        ("npm test > out", ()),
    ],
)
def test_suggestions(command, rules):
    assert suggested_prefixes(command) == rules


@pytest.mark.parametrize("command", ["bash", "env", "sudo ls", "xargs ls", "curl a", "/bin/sh x", "git", "npm run"])
def test_a_program_that_can_do_anything_is_saved_whole(command):
    assert admits(suggested_prefixes(command), command)
    assert not admits(suggested_prefixes(command), f"{command} more")


@settings(max_examples=300)
@given(st.lists(st.sampled_from(["ls", "a", "é", " ", " ", "'", '"', "*", "~", "=", ";", "|", "$", "\n", "2>&1"])))
def test_suggested_rules_admit_their_command(pieces):
    command = "".join(pieces)
    assert admits(suggested_prefixes(command), command) == bool(suggested_prefixes(command))

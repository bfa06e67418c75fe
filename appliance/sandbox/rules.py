"""Saved rules that admit commands without asking again.

A rule is the first words of a command: `npm test`. One that ends in ` $` admits no further words.
"""

from collections.abc import Iterable

from appliance.sandbox.shell_syntax import SimpleCommand, simple_commands

_WHOLE = " $"

# Only these are offered as prefixes, since further words do not change what they are. A list of
# the dangerous ones (shells, interpreters, env, sudo, xargs, find, curl) could never be complete.
_OPEN_PREFIXES = [
    tuple(prefix.split())
    for prefix in (
        *("ls", "cat", "head", "tail", "wc", "grep", "diff", "echo", "pwd", "which", "stat", "du", "cut", "tr"),
        *("pytest", "mypy", "tsc", "eslint", "jest", "vitest", "ruff check", "ruff format"),
        *(f"{python} -m {module}" for python in ("python", "python3") for module in ("pytest", "unittest", "mypy")),
        *(f"{runner} run pytest" for runner in ("uv", "poetry")),
        *(f"git {verb}" for verb in ("status", "diff", "log", "show", "blame", "add", "commit")),
        *(f"cargo {verb}" for verb in ("build", "check", "test", "clippy", "fmt")),
        *(f"go {verb}" for verb in ("build", "test", "vet", "fmt")),
        *(f"{manager} {verb}" for manager in ("npm", "pnpm", "yarn") for verb in ("test", "run NAME")),
    )
]


def admits(prefixes: Iterable[str], command: str) -> bool:
    """Whether each command in the shell text matches a rule."""
    commands = simple_commands(command)
    rules = list(prefixes)
    return commands is not None and all(any(_matches(rule, words) for rule in rules) for words in commands)


def suggested_prefixes(command: str) -> tuple[str, ...]:
    """The rules to save for "always allow". Empty if no rule could admit the command."""
    return tuple(dict.fromkeys(map(_suggestion, simple_commands(command) or ())))


def _matches(rule: str, words: SimpleCommand) -> bool:
    parsed = simple_commands(rule.removesuffix(_WHOLE))
    if parsed is None or len(parsed) != 1:
        return False
    return parsed[0] == (words if rule.endswith(_WHOLE) else words[: len(parsed[0])])


def _suggestion(words: SimpleCommand) -> str:
    written = [str(word) for word in words]
    for prefix in _OPEN_PREFIXES:
        if len(written) >= len(prefix) and all(map(_fits, prefix, written)):
            return " ".join(written[: len(prefix)])
    return " ".join(written) + _WHOLE


def _fits(wanted: str, written: str) -> bool:
    return written[0].isalnum() if wanted == "NAME" else written == wanted

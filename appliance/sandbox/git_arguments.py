"""What a git command line needs, and which ones the git tool refuses.

This chooses the approval and the sandbox's mounts; the sandbox is what enforces them. So a doubtful command gets the
higher class, and an unknown one, which may be an alias for anything, is refused.
"""

import enum
import itertools
from collections.abc import Sequence

from appliance.domain.errors import ToolError


class GitAccess(enum.StrEnum):
    READ = "read"
    WRITE = "write"
    NETWORK = "network"
    PUSH = "push"


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_READ, _WRITE, _NETWORK = GitAccess.READ, GitAccess.WRITE, GitAccess.NETWORK
_COMMANDS = {
    _READ: _words(
        "annotate blame cat-file check-attr check-ignore check-ref-format cherry count-objects describe diff "
        "diff-files diff-index diff-tree for-each-ref fsck grep log ls-files ls-tree merge-base name-rev range-diff "
        "rev-list rev-parse shortlog show show-branch show-ref status var version whatchanged"
    ),
    _WRITE: _words(
        "add am apply archive bundle checkout cherry-pick clean commit commit-tree format-patch gc hash-object init "
        "merge merge-file merge-tree mv read-tree rebase reset restore revert rm switch symbolic-ref update-index "
        "update-ref write-tree"
    ),
    _NETWORK: _words("clone fetch ls-remote pull"),
    GitAccess.PUSH: _words("push"),
}
# By the first word after the command, with the class of any other word under None.
_SUBCOMMANDS: dict[str, dict[str | None, GitAccess]] = {
    "bisect": {"log": _READ, **dict.fromkeys(_words("start good bad old new skip reset"), _WRITE)},
    "notes": {"": _READ, "list": _READ, "show": _READ, None: _WRITE},
    "reflog": {"expire": _WRITE, "delete": _WRITE, "drop": _WRITE, "write": _WRITE, None: _READ},
    "remote": {"": _READ, "get-url": _READ, "show": _NETWORK, "prune": _NETWORK, "update": _NETWORK},
    "stash": {"list": _READ, "show": _READ, None: _WRITE},
    "submodule": {"": _READ, "status": _READ, "summary": _READ},
    "worktree": {"list": _READ},
}
_HARMLESS_GLOBALS = _words("--no-pager -P --no-optional-locks --literal-pathspecs --no-replace-objects")

_CONFIG = "would change git's config or hooks, which are read-only. Leave it out, or ask the user to run it"
_TRACKING = "would record an upstream in git's config, which is read-only. Leave it out, and name the remote and branch"
_PROGRAM = "would run another program with the repository writable. Run programs with the shell tool"
_ELSEWHERE = "would use another repository. The git tool works on the workspace's own; use the shell to read others"
_REFUSED_GLOBALS = {
    **dict.fromkeys(("-c", "--config-env"), _CONFIG),
    **dict.fromkeys(("-C", "--git-dir", "--work-tree", "--bare", "--namespace"), _ELSEWHERE),
    "--exec-path": _PROGRAM,
}
_REFUSED_COMMANDS = {
    **dict.fromkeys(("config", "maintenance", "remote", "sparse-checkout"), _CONFIG),
    **dict.fromkeys(("bisect", "difftool", "filter-branch", "hook", "mergetool"), _PROGRAM),
    **dict.fromkeys(("submodule", "worktree"), _ELSEWHERE),
}
_REFUSED_OPTIONS = {
    "archive": {"--remote": _ELSEWHERE, "--exec": _PROGRAM},
    "branch": {"-u --set-upstream-to --unset-upstream -t --track": _TRACKING, "--edit-description": _CONFIG},
    "checkout": {"-t --track": _TRACKING},
    "clone": {"-c --config --template": _CONFIG, "-u --upload-pack": _PROGRAM, "--separate-git-dir": _ELSEWHERE},
    "fetch": {"--set-upstream": _TRACKING, "--upload-pack": _PROGRAM},
    "grep": {"-O --open-files-in-pager": _PROGRAM},
    "init": {"--template --shared": _CONFIG, "--separate-git-dir --bare": _ELSEWHERE},
    "ls-remote": {"--upload-pack --exec": _PROGRAM},
    "pull": {"--set-upstream": _TRACKING, "--upload-pack": _PROGRAM},
    "push": {"-u --set-upstream": _TRACKING, "--receive-pack --exec": _PROGRAM},
    "rebase": {"-x --exec": _PROGRAM},
    "switch": {"-t --track": _TRACKING},
}
# In a cluster such as -bfeature, what follows one of these letters is its value.
_LETTERS_WITH_VALUES = {"checkout": "bB", "clone": "bo", "grep": "ef", "push": "o", "rebase": "sXS", "switch": "cC"}

_LISTING = "-l --list --contains --no-contains --merged --no-merged --points-at"
_REF_CHANGES = {"branch": "-d -D -m -M -c -C -f --delete --move --copy --force", "tag": "-d -f --delete --force"}
_CONFIG_READS = _words("-l --list --get --get-all --get-regexp --get-urlmatch")
_CONFIG_MODIFIERS = _words("--local --global --system --show-origin --show-scope --name-only --bool --int --null -z")


def check_git_arguments(args: Sequence[str]) -> GitAccess:
    """Classify the words after `git`, or raise `ToolError`."""
    if any("\0" in word for word in args):
        raise ToolError("An argument holds a NUL character. Remove it.")
    words = list(itertools.dropwhile(_HARMLESS_GLOBALS.__contains__, args))
    while words[:1] == ["-c"] and words[1:2] and words[1].startswith(("user.name=", "user.email=")):
        del words[:2]
    if not words or words[0] == "git":
        raise ToolError('Give the arguments that follow `git`, such as ["status", "--short"].')
    if words == ["--version"]:
        return _READ
    command, *rest = words
    for options, reason in _REFUSED_OPTIONS.get(command, {}).items():
        if option := _find_option(command, rest, options):
            raise ToolError(f"`git {command} {option}` {reason}.")
    access = _classify(command, rest)
    if access is None:
        raise ToolError(_refusal(command, rest))
    return _WRITE if access is _READ and _find_option(command, rest, "--output --lost-found") else access


def _classify(command: str, rest: list[str]) -> GitAccess | None:
    operands = [word for word in rest if not word.startswith("-")]
    if command == "config":
        options = set(rest) - set(operands) - _CONFIG_MODIFIERS
        if options:
            # Git stops reading options at the first operand, so one that comes later would be stored as a value.
            leading = set(itertools.takewhile(lambda word: word.startswith("-"), rest))
            return _READ if options <= _CONFIG_READS & leading else None
        is_lookup = len(operands) == 1 and "." in operands[0] and rest[-1] == operands[0]
        return _READ if is_lookup or operands[:1] in (["get"], ["list"]) else None
    if command in _REF_CHANGES:
        lists = not operands or _find_option(command, rest, _LISTING)
        return _READ if lists and not _find_option(command, rest, _REF_CHANGES[command]) else _WRITE
    if command in _SUBCOMMANDS:
        classes = _SUBCOMMANDS[command]
        first = next((word for word in rest if word not in ("-v", "--verbose")), "")
        return classes.get(first, classes.get(None))
    return next((access for access, commands in _COMMANDS.items() if command in commands), None)


def _find_option(command: str, words: list[str], options: str) -> str | None:
    """The first of these options that is given in any spelling: abbreviated, with a value, or in a cluster."""
    with_values = _LETTERS_WITH_VALUES.get(command, "")
    for word, option in itertools.product(words, options.split()):
        if word.startswith("--"):
            name = word.partition("=")[0]
            if len(name) > 2 and option.startswith(name):
                return option
        elif word.startswith("-"):
            letters = itertools.takewhile(lambda letter: letter not in with_values, word[1:])
            if option in [f"-{letter}" for letter in letters]:
                return option
    return None


def _refusal(command: str, rest: list[str]) -> str:
    if command in _REFUSED_COMMANDS:
        return f"`git {' '.join([command, *rest[:1]])}` {_REFUSED_COMMANDS[command]}."
    for option, reason in _REFUSED_GLOBALS.items():
        if command.startswith(option):
            return f"`git {option}` {reason}."
    return f"The git tool does not run `git {command}`. Use one of git's standard commands, not an alias."

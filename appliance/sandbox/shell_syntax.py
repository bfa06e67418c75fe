"""The small part of shell syntax whose meaning is plain: words, quotes, and commands in a row or a pipe."""

import re
import shlex

import attrs

_WORD = r"""(?:[\w@%+=:,./^*?~\[\]-]|'[^'\0]*'|"[^"$`\\\0]*")+"""
_WORD_ENDS = r"(?=[ \t\n;&|]|\Z)"
_TOKEN = re.compile(
    rf"""[ \t]*(?:
        (?P<discard>(?:[12]?>&[12]|[12]?>>?[ \t]*/dev/null|<[ \t]*/dev/null){_WORD_ENDS})
      | (?P<joiner>(?:&&|\|\||\|)[ \t\n]*)
      | (?P<terminator>[;\n][ \t\n]*)
      | (?P<word>(?>{_WORD}){_WORD_ENDS})
    )""",
    re.VERBOSE,
)
_QUOTED = re.compile(r"""'[^']*'|"[^"]*\"""")
_KEYWORDS = frozenset(
    "if then else elif fi for while until do done case esac in select function coproc time".split()  # noqa: SIM905
)
_MAX_LENGTH = 20_000


@attrs.frozen
class Word:
    text: str
    # As it was written, if the shell expands it into file names.
    pattern: str | None = None

    def __str__(self) -> str:
        return self.pattern or shlex.quote(self.text)


SimpleCommand = tuple[Word, ...]


def simple_commands(text: str) -> list[SimpleCommand] | None:
    """Every command that the text runs, or None if any of it is not plainly understood."""
    text = text.strip(" \t\n")
    if len(text) > _MAX_LENGTH:
        return None
    commands: list[list[Word]] = [[]]
    position, kind = 0, None
    while position < len(text):
        token = _TOKEN.match(text, position)
        if token is None:
            return None
        position, kind = token.end(), token.lastgroup
        if kind == "word":
            commands[-1].append(_word(token["word"]))
        elif kind != "discard":
            commands.append([])
    if kind == "terminator":
        commands.pop()
    return [tuple(words) for words in commands] if all(map(_names_a_program, commands)) else None


def _word(written: str) -> Word:
    expands = re.search(r"[*?~\[]", _QUOTED.sub("", written))
    return Word(_QUOTED.sub(lambda quoted: quoted[0][1:-1], written), written if expands else None)


def _names_a_program(words: list[Word]) -> bool:
    return bool(words) and not (words[0].pattern or "=" in words[0].text or words[0].text in _KEYWORDS)

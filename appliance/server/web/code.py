"""Code and diffs as HTML. Every character of the input is escaped."""

import functools
import re
from collections.abc import Iterable
from html import escape
from pathlib import PurePosixPath

from pygments import token
from pygments.lexer import Lexer
from pygments.lexers import get_all_lexers, get_lexer_by_name

# Lexers are regular expressions that hold the interpreter, and some are slow on long lines.
_MOST_HIGHLIGHTED = 60_000
_LONGEST_LINE = 1000
_HUNK = re.compile(r"@@ -(\d{1,9})(?:,\d+)? \+(\d{1,9})(?:,\d+)? @@")
# The first that fits.
_CLASSES = (
    (token.Comment, "comment"),
    (token.Name.Tag, "name"),
    (token.String, "string"),
    (token.Number, "number"),
    (token.Keyword.Constant, "number"),
    (token.Keyword, "keyword"),
    (token.Operator.Word, "keyword"),
    (token.Name.Function, "name"),
    (token.Name.Class, "name"),
    (token.Name.Decorator, "name"),
    (token.Name.Builtin, "builtin"),
    (token.Generic.Inserted, "string"),
    (token.Generic.Deleted, "deleted"),
    (token.Generic.Heading, "name"),
    (token.Generic.Subheading, "name"),
)


def render_code(text: str, language: str) -> str:
    """`language` is a name, or the path of a file."""
    lines = _highlight(text.removesuffix("\n").split("\n"), language)
    return '<pre tabindex="0"><code>' + "\n".join(lines) + "</code></pre>"


def render_diff(text: str, path: str) -> str:
    """A unified diff of one file, with the line numbers of both sides."""
    lines = text.removesuffix("\n").split("\n")
    lines = lines[next((at for at, line in enumerate(lines) if _HUNK.match(line)), 0) :]
    is_code = [line[:1] in ("+", "-", " ") for line in lines]
    code = _highlight([line[1:] if wanted else "" for line, wanted in zip(lines, is_code, strict=True)], path)
    rows, old, new = [], 1, 1
    for line, wanted, html in zip(lines, is_code, code, strict=True):
        if hunk := _HUNK.match(line):
            old, new = int(hunk[1]), int(hunk[2])
        if not wanted:
            rows.append(f'<div class="hunk">{escape(line)}</div>')
            continue
        sign = line[0]
        numbers = f'<i data-line="{"" if sign == "+" else old}"></i><i data-line="{"" if sign == "-" else new}"></i>'
        tag = {"+": "ins", "-": "del", " ": "div"}[sign]
        rows.append(f"<{tag}>{numbers}<code>{html}</code></{tag}>")
        old, new = old + (sign != "+"), new + (sign != "-")
    return f'<div class="diff">{"".join(rows)}</div>'


def _highlight(lines: list[str], language: str) -> list[str]:
    text = "\n".join(lines) + "\n"
    name = PurePosixPath(language.lower()).name
    alias = _aliases().get(name) or _aliases().get(f"*{PurePosixPath(name).suffix}")
    if alias and len(text) <= _MOST_HIGHLIGHTED and max(map(len, lines)) <= _LONGEST_LINE:
        tokens = [(kind, part) for _, kind, part in _lexer(alias).get_tokens_unprocessed(text)]
        # Some lexers drop what they do not understand, and a person may be approving this very text.
        if "".join(part for _, part in tokens) == text:
            return "".join(_spans(tokens)).split("\n")[:-1]
    return [escape(line) for line in lines]


def _spans(tokens: Iterable[tuple[token._TokenType, str]]) -> Iterable[str]:
    for kind, text in tokens:
        name = _class_of(kind)
        parts = escape(text).split("\n")
        yield "\n".join(f'<span class="{name}">{part}</span>' if name and part else part for part in parts)


@functools.cache
def _class_of(kind: token._TokenType) -> str | None:
    return next((name for parent, name in _CLASSES if kind[: len(parent)] == parent), None)


@functools.cache
def _lexer(alias: str) -> Lexer:
    return get_lexer_by_name(alias)


@functools.cache
def _aliases() -> dict[str, str]:
    """By name and by file pattern. Pygments' own look-up searches the installed packages after each miss."""
    known = [(names, patterns) for _, names, patterns, _ in get_all_lexers(plugins=False) if names]
    by_pattern = {pattern.lower(): names[0] for names, patterns in known for pattern in patterns}
    by_name = {name: names[0] for names, _ in known for name in names}
    # Where several claim an extension, the language of that name has it.
    by_extension = {f"*.{name}": alias for name, alias in by_name.items() if f"*.{name}" in by_pattern}
    return by_pattern | by_extension | by_name

"""Markdown as HTML in which the text can neither run nor load anything."""

import re
from collections.abc import Sequence
from html import escape
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.token import Token

from appliance.server.web.code import render_code

_MOST_PARSED = 200_000
_LINK = re.compile(r"https?://|mailto:", re.IGNORECASE)
_ELSEWHERE = {"target": "_blank", "rel": "noopener noreferrer"}


def render_markdown(text: str) -> str:
    rest = f'<p class="plain">{escape(text[_MOST_PARSED:])}</p>' if len(text) > _MOST_PARSED else ""
    return str(_PARSER.render(text[:_MOST_PARSED])) + rest


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return _LINK.match(url) is not None


class _Renderer(RendererHTML):
    """A method named after a type of token renders it."""

    def fence(self, tokens: Sequence[Token], idx: int, *_: Any) -> str:
        language = "".join(tokens[idx].info.split()[:1])[:40]
        bar = f'<div><span>{escape(language)}</span><button type="button" data-copy>Copy</button></div>'
        return f'<div class="code-block">{bar}{render_code(tokens[idx].content, language)}</div>'

    code_block = fence  # type: ignore[assignment]

    def image(self, tokens: Sequence[Token], idx: int, *_: Any) -> str:
        # Fetching it would tell its server whatever the model put into the address.
        return escape(f"![{tokens[idx].content}]({tokens[idx].attrs['src']})")

    def link_open(self, tokens: Sequence[Token], idx: int, *rest: Any) -> str:
        tokens[idx].attrs |= _ELSEWHERE | {"title": tokens[idx].attrs["href"]}
        return self.renderToken(tokens, idx, *rest)

    def table_open(self, *_: Any) -> str:
        return '<table tabindex="0">'

    def td_open(self, tokens: Sequence[Token], idx: int, *rest: Any) -> str:
        # The page's policy allows no style attribute.
        if style := tokens[idx].attrs.pop("style", None):
            tokens[idx].attrs["class"] = str(style).removeprefix("text-align:")
        return self.renderToken(tokens, idx, *rest)

    th_open = td_open


_PARSER = _Parser("gfm-like", {"html": False, "breaks": True}, renderer_cls=_Renderer)
# Or `setup.py` and `README.md` would be taken for sites.
_PARSER.linkify.set({"fuzzy_link": False})  # type: ignore[union-attr]

"""HTML as plain text, with headings, lists, code and links in Markdown's notation."""

import contextlib
import re
from html.parser import HTMLParser
from urllib.parse import urljoin

_UNSEEN = re.compile("script|style|template|svg|select|iframe")
_PARAGRAPH = re.compile("title|p|h[1-6]|pre|blockquote|table|hr|section|article|header|footer|main|nav|aside|figure")
_LINE = re.compile("div|br|li|ul|ol|tr|dl|dt|dd|form|summary|caption|figcaption")
_PREFIXES = {"li": "- ", "blockquote": "> "} | {f"h{level}": "#" * level + " " for level in range(1, 7)}
_LONGEST_LINK = 2000
_PIECE = 1 << 16


def html_to_text(html: str, url: str, limit: int) -> str:
    """Stops soon after `limit` characters: links made absolute can be far longer than their page."""
    reader = _Reader(url)
    # The line end flushes the last text. `close` would too, but takes quadratic time on unclosed tags.
    html += "\n"
    for start in range(0, len(html), _PIECE):
        reader.feed(html[start : start + _PIECE])
        if reader.size > limit:
            break
    return "".join(reader.pieces).strip()


class _Reader(HTMLParser):
    def __init__(self, url: str) -> None:
        super().__init__()
        self.pieces: list[str] = []
        self.size = 0
        self._base = url
        self._unseen: list[str] = []
        self._in_code_block = False
        self._link: str | None = None
        self._link_has_text = False
        # Written only once text follows, so that empty elements leave nothing.
        self._gap = ""
        self._prefix = ""

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if _UNSEEN.fullmatch(tag):
            self._unseen.append(tag)
        if self._unseen:
            return
        attributes = dict(attrs)
        self._separate(tag)
        self._prefix = _PREFIXES.get(tag, self._prefix)
        if tag == "a":
            self._end_link()
            self._link = self._absolute(attributes.get("href"))
        elif tag == "base":
            self._base = self._absolute(attributes.get("href")) or self._base
        elif tag == "img" and attributes.get("alt"):
            self.handle_data(f"(image: {attributes['alt']})")
        elif tag in ("td", "th") and "\n" not in self._gap:
            self._gap = " | "
        elif tag == "pre":
            self._write("```\n")
            self._in_code_block = True

    def handle_endtag(self, tag: str) -> None:
        if self._unseen:
            if tag == self._unseen[-1]:
                self._unseen.pop()
            return
        if tag == "a":
            self._end_link()
        elif tag == "pre" and self._in_code_block:
            self._in_code_block, self._gap = False, "" if self.pieces[-1].endswith("\n") else "\n"
            self._write("```")
        elif tag in _PREFIXES:
            self._prefix = ""
        self._separate(tag)

    def handle_data(self, data: str) -> None:
        if self._unseen or not data:
            return
        if self._in_code_block:
            self._write(data)
            return
        if data[0].isspace():
            self._gap = self._gap or " "
        if words := " ".join(data.split()):
            opens_link = bool(self._link) and not self._link_has_text
            self._link_has_text |= opens_link
            self._write(f"[{words}" if opens_link else words)
            self._gap = " " if data[-1].isspace() else ""

    def parse_marked_section(self, i: int, report: int = 1) -> int:
        # Browsers read `<![…>` as a comment. Older Pythons raise AssertionError on most of them.
        end = self.rawdata.find(">", i)
        return end if end < 0 else end + 1

    def _separate(self, tag: str) -> None:
        if _PARAGRAPH.fullmatch(tag):
            self._gap = "\n\n"
        elif _LINE.fullmatch(tag) and self._gap != "\n\n":
            self._gap = "\n"

    def _write(self, text: str) -> None:
        self._append(self._gap + self._prefix + text)
        self._gap = self._prefix = ""

    def _append(self, text: str) -> None:
        self.pieces.append(text)
        self.size += len(text)

    def _end_link(self) -> None:
        if self._link_has_text:
            self._append(f"]({self._link})")
        self._link, self._link_has_text = None, False

    def _absolute(self, reference: str | None) -> str | None:
        if reference and not reference.startswith("#"):
            with contextlib.suppress(ValueError):
                link = urljoin(self._base, reference.strip())
                if link.startswith(("http://", "https://", "mailto:")) and len(link) <= _LONGEST_LINK:
                    return link.replace(" ", "%20")
        return None

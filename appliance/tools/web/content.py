"""A downloaded body as text that a model can read."""

import codecs
import contextlib
import re

from appliance.tools.web.download import Download
from appliance.tools.web.html_text import html_to_text

_TEXT_TYPE = re.compile(r"text/.*|.*[/+.-](json|ndjson|jsonl|xml|yaml|toml|javascript|ecmascript|sh|sql|csv)")
# Servers say this of anything that they do not know, source files included.
_UNKNOWN_TYPES = ("", "application/octet-stream")
_CHARSET = re.compile(rb"""(?:charset|encoding)\s*=\s*["']?([\w-]{1,40})""", re.IGNORECASE)
_MARKS = {codecs.BOM_UTF8: "utf-8-sig", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
# Pages with these labels are written in the wider encoding, as browsers assume.
_WIDER = {"iso8859-1": "cp1252", "ascii": "utf-8", "gb2312": "gb18030", "gbk": "gb18030", "shift_jis": "cp932"}
# Python has these codecs, but they are not character sets, and the first two take quadratic time.
_NOT_CHARSETS = ("punycode", "idna", "unicode-escape", "raw-unicode-escape")
_SNIFFED = 2048


def readable(download: Download, url: str, limit: int) -> str:
    media_type = download.content_type.partition(";")[0].strip().lower()[:100]
    unknown = media_type in _UNKNOWN_TYPES
    text = _decoded(download, media_type) if unknown or _TEXT_TYPE.fullmatch(media_type) else None
    if text is None or "\0" in text[:_SNIFFED] or (unknown and text[:_SNIFFED].count("\ufffd") > 1):
        size = f"{'over ' if download.cut else ''}{len(download.body):,} bytes"
        return f"[{media_type or 'Binary data'}, {size}. It is not text, so it is not shown.]"
    if "html" in media_type or (unknown and re.match(r"(?i)\s*<(!doctype )?html", text)):
        text = html_to_text(text, url, limit)
    cut = f"\n\n[Cut at the limit of {limit:,} bytes.]" if download.cut or len(text) > limit else ""
    return (text[:limit] or "[The page has no text.]") + cut


def _decoded(download: Download, media_type: str) -> str:
    body = download.body
    labels = [encoding for mark, encoding in _MARKS.items() if body.startswith(mark)]
    markup = body[:_SNIFFED] if media_type.endswith(("html", "xml")) else b""
    labels += [found.decode() for found in _CHARSET.findall(download.content_type.encode() + b" " + markup)]
    for label in labels:
        with contextlib.suppress(LookupError, UnicodeError):
            if (encoding := codecs.lookup(label).name) not in _NOT_CHARSETS:
                return body.decode(_WIDER.get(encoding, encoding), "replace")
    return body.decode(errors="replace")

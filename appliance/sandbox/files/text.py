r"""Bytes as the text that the model sees.

A byte order mark names the encoding, and without one it is UTF-8. Nothing is guessed: a stray byte, one that is not
UTF-8, is kept as a surrogate and shown as `\xNN`.
"""

import codecs
import io
import re
from typing import BinaryIO, NamedTuple

from appliance.domain.errors import ToolError

HEAD_BYTES = 8000
STRAY_BYTE = re.compile("[\udc80-\udcff]")
STRAY_BYTES_NOTE = r"The file is not valid UTF-8: each byte that is not is shown as \xNN."
BINARY_NOTE = "is binary (it holds NUL bytes, as UTF-16 without a byte order mark also does)"


class Encoding(NamedTuple):
    mark: bytes
    codec: str

    @property
    def lossless_errors(self) -> str:
        return "surrogateescape" if self.codec == "utf-8" else "strict"


# UTF-32's mark begins with UTF-16's, so it comes first.
_MARKED = [
    Encoding(codecs.BOM_UTF8, "utf-8"),
    Encoding(codecs.BOM_UTF32_LE, "utf-32-le"),
    Encoding(codecs.BOM_UTF32_BE, "utf-32-be"),
    Encoding(codecs.BOM_UTF16_LE, "utf-16-le"),
    Encoding(codecs.BOM_UTF16_BE, "utf-16-be"),
]
_PLAIN = Encoding(b"", "utf-8")


def encoding_of(data: bytes) -> Encoding | None:
    """None for binary data."""
    for encoding in _MARKED:
        if data.startswith(encoding.mark):
            return encoding
    return None if b"\0" in data[:HEAD_BYTES] else _PLAIN


def open_text(file: BinaryIO, newline: str | None = None) -> io.TextIOWrapper | None:
    """The file's text, by default with every line end as LF. None for a binary file."""
    encoding = encoding_of(file.read(HEAD_BYTES))
    if encoding is None:
        return None
    file.seek(len(encoding.mark))
    errors = "surrogateescape" if encoding.codec == "utf-8" else "replace"
    return io.TextIOWrapper(file, encoding.codec, errors, newline)


def shown(text: str) -> str:
    return text if text.isascii() else text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def encoded(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise ToolError(f"Character {error.start + 1} is half a surrogate pair. Send the whole character.") from None

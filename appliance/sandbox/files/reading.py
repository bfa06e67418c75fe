"""One page of a file or folder, in flat memory."""

import difflib
import io
import os
import re
import time
from collections.abc import Iterable, Iterator
from typing import BinaryIO, TextIO

import attrs

from appliance.domain.errors import ToolError
from appliance.sandbox.files.boundary import Boundary, Location
from appliance.sandbox.files.descriptors import FOLDER_FLAGS, open_file, require_regular
from appliance.sandbox.files.text import BINARY_NOTE, STRAY_BYTE, STRAY_BYTES_NOTE, open_text, shown

MAX_LINE_CHARS = 2000
MAX_IMAGE_BYTES = 5_000_000
_SKIP_SECONDS = 20
_IMAGE_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
}


@attrs.frozen
class Image:
    media_type: str
    data: bytes = attrs.field(repr=False)


@attrs.frozen
class Page:
    text: str
    next_offset: int | None = None
    image: Image | None = None


@attrs.frozen
class Window:
    offset: int
    limit: int
    max_chars: int


def require_existing(boundary: Boundary, location: Location) -> os.stat_result:
    if location.status:
        return location.status
    parent = location.parts[: len(location.folders) - 1]
    names = [name for name in os.listdir(location.folder)[:5000] if not boundary.hides((*parent, name))]
    similar = ["/".join((*parent, name)) for name in difflib.get_close_matches(location.parts[len(parent)], names)]
    hint = f"Similar: {', '.join(similar)}." if similar else f"Read {'/'.join(parent) or '.'} to list what is there."
    raise ToolError(shown(f"{location.path} does not exist. {hint}"))


def open_existing(boundary: Boundary, location: Location) -> io.BufferedReader:
    # Checked before opening too, since merely opening a device can act on it.
    require_regular(require_existing(boundary, location))
    return open_file(location.folder, location.name)


def read_page(boundary: Boundary, location: Location, window: Window) -> Page:
    if window.offset < 1 or window.limit < 1:
        raise ToolError("`offset` and `limit` must be at least 1. The first line is line 1.")
    path = shown(location.path)
    if location.is_folder:
        return _page(path, _folder_lines(boundary, location), window)
    with open_existing(boundary, location) as file:
        size = os.fstat(file.fileno()).st_size
        if page := _image_page(path, file, size):
            return page
        if (text := open_text(file)) is None:
            return Page(f"{path} {BINARY_NOTE}, {size:,} bytes. Inspect it with the shell or Python.")
        return _page(path, _numbered_lines(text), window)


def image_type(head: bytes) -> str | None:
    return next((kind for kind, mark in _IMAGE_SIGNATURES.items() if re.match(mark, head, re.DOTALL)), None)


def _image_page(path: str, file: BinaryIO, size: int) -> Page | None:
    if media_type := image_type(os.pread(file.fileno(), 12, 0)):
        summary = f"{path} is an image ({media_type}, {size:,} bytes)."
        if size > MAX_IMAGE_BYTES:
            return Page(f"{summary} To see it, make a copy of at most {MAX_IMAGE_BYTES:,} bytes.")
        return Page(summary, image=Image(media_type, file.read(size)))
    return None


def _folder_lines(boundary: Boundary, location: Location) -> list[str]:
    folder = os.open(location.name, FOLDER_FLAGS, dir_fd=location.folder)
    try:
        with os.scandir(folder) as entries:
            return sorted(
                shown(entry.name) + ("@" if entry.is_symlink() else "/" if entry.is_dir(follow_symlinks=False) else "")
                for entry in entries
                if not boundary.hides((*location.parts, entry.name))
            )
    finally:
        os.close(folder)


def _numbered_lines(text: TextIO) -> Iterator[str]:
    deadline = time.monotonic() + _SKIP_SECONDS
    number, start, length = 1, "", 0
    while True:
        piece = text.readline(1 << 16)
        if time.monotonic() > deadline:
            raise ToolError("The file is too large to page this far. Use `head -c` or `tail -c` in the shell.")
        content = piece.removesuffix("\n")
        start, length = start or content[:MAX_LINE_CHARS], length + len(content)
        if content != piece or (length and not piece):
            omitted = length - len(start)
            yield f"{number}\t{start}" + (f"… [{omitted:,} more characters; use the shell for them]" if omitted else "")
            number, start, length = number + 1, "", 0
        if not piece:
            return


def _page(path: str, lines: Iterable[str], window: Window) -> Page:
    taken: list[str] = []
    room, number, next_offset, has_strays = window.max_chars, 0, None, False
    for number, line in enumerate(lines, 1):
        if number < window.offset:
            continue
        visible = shown(line)
        room -= len(visible) + 1
        if taken and (len(taken) == window.limit or room < 0):
            next_offset = number
            break
        has_strays = has_strays or STRAY_BYTE.search(line) is not None
        taken.append(visible)
    if not number:
        return Page(f"[{path} is empty.]")
    if not taken:
        raise ToolError(f"{path} ends at line {number}. Use an `offset` up to that.")
    if has_strays:
        taken.append(f"[{STRAY_BYTES_NOTE}]")
    if next_offset:
        taken.append(f"[Lines {window.offset} to {next_offset - 1}. For more, read again with offset={next_offset}.]")
    return Page("\n".join(taken), next_offset)

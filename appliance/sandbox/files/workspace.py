"""The operations on a workspace's files. Each blocks, and fails with a `ToolError` that says what to do."""

import hashlib
import io
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

import attrs

from appliance.domain.errors import ToolError
from appliance.sandbox.files.atomic import replace_file
from appliance.sandbox.files.boundary import Boundary, Location
from appliance.sandbox.files.descriptors import read_content, require_regular
from appliance.sandbox.files.diffs import Diff, diff
from appliance.sandbox.files.editing import edit_bytes
from appliance.sandbox.files.reading import Page, Window, open_existing, read_page, require_existing
from appliance.sandbox.files.text import encoded, open_text, shown

MAX_EDIT_BYTES = 16_000_000
_INSTRUCTIONS = "AGENTS.md"


@attrs.frozen
class Written:
    path: str  # from the root, with links resolved
    size: int
    sha256: str
    created: bool
    replacements: int = 0

    @property
    def summary(self) -> str:
        if self.replacements:
            places = "1 place" if self.replacements == 1 else f"{self.replacements} places"
            return f"Edited {shown(self.path)} in {places}."
        return f"{'Created' if self.created else 'Wrote'} {shown(self.path)} ({self.size:,} bytes)."


@attrs.frozen
class Preview:
    result: Written  # what the call would return
    diff: str


class Workspace:
    """`write_scopes` are files or folders, and None allows all. `aliases` are other absolute names of the root."""

    def __init__(
        self,
        root: Path,
        *,
        hidden: Iterable[Path] = (),
        write_scopes: Iterable[str] | None = None,
        aliases: Iterable[str] = (),
    ) -> None:
        self.boundary = Boundary(root, hidden, write_scopes, aliases)
        self.root = self.boundary.root

    def resolve(self, path: str) -> str:
        """The path from the root, with links resolved. It need not exist."""
        with self.boundary.locate(path) as location:
            return location.path

    def read(self, path: str, offset: int = 1, limit: int = 2000, *, max_chars: int = 30_000) -> Page:
        with self.boundary.locate(path) as location:
            return read_page(self.boundary, location, Window(offset, limit, max_chars))

    def open_for_reading(self, path: str) -> io.BufferedReader:
        with self.boundary.locate(path) as location:
            return open_existing(self.boundary, location)

    def read_instructions(self, max_chars: int = 32_000) -> str | None:
        """The root's AGENTS.md, if there is one that can be read as text."""
        try:
            with self.open_for_reading(_INSTRUCTIONS) as file:
                text = open_text(file)
                content = shown(text.read(max_chars + 1)) if text else ""
        except ToolError:
            return None
        if len(content) > max_chars:
            return f"{content[:max_chars]}\n[Cut here. Read {_INSTRUCTIONS} for the rest.]"
        return content.strip() or None

    def search(
        self,
        pattern: str,
        path: str = ".",
        glob: str | None = None,
        *,
        literal: bool = False,
        ignore_case: bool = False,
        max_matches: int = 200,
        seconds: float = 10,
    ) -> str:
        """Matching lines, as `path:line:text`."""
        from appliance.sandbox.files.searching import Search  # its regex engine is slow to import

        search = Search(self.boundary, pattern, glob, literal=literal, ignore_case=ignore_case, seconds=seconds)
        with self.boundary.locate(path) as location:
            return search.report(location, max_matches)

    def write(self, path: str, content: str | bytes) -> Written:
        return self.write_stream(path, [_as_bytes(content)])

    def write_stream(self, path: str, chunks: Iterable[bytes], *, max_bytes: int | None = None) -> Written:
        digest, size = hashlib.sha256(), 0

        def measured() -> Iterator[bytes]:
            nonlocal size
            for chunk in chunks:
                size += len(chunk)
                if max_bytes is not None and size > max_bytes:
                    raise ToolError(f"{shown(path)} would be larger than {max_bytes:,} bytes. Send a smaller file.")
                digest.update(chunk)
                yield chunk

        with self.boundary.locate(path, writing=True) as location:
            _require_file_or_nothing(path, location)
            replace_file(location, measured(), if_unchanged=False)
            return Written(location.path, size, digest.hexdigest(), created=location.status is None)

    def edit(self, path: str, old: str, new: str, *, replace_all: bool = False) -> Written:
        with self.boundary.locate(path, writing=True) as location:
            before = self._read_whole(location)
            after, replacements = edit_bytes(shown(location.path), before, old, new, replace_all)
            replace_file(location, [after], if_unchanged=True)
            return _result(location, after, replacements)

    def preview_write(self, path: str, content: str | bytes) -> Preview:
        after = _as_bytes(content)
        with self.boundary.locate(path, writing=True) as location:
            _require_file_or_nothing(path, location)
            result, status = _result(location, after), location.status
            if status and status.st_size > MAX_EDIT_BYTES:
                return Preview(result, f"[Replaces all {status.st_size:,} bytes of {shown(location.path)}.]")
            return _preview(result, diff(location.path, self._read_whole(location) if status else None, after))

    def preview_edit(self, path: str, old: str, new: str, *, replace_all: bool = False) -> Preview:
        with self.boundary.locate(path, writing=True) as location:
            before = self._read_whole(location)
            after, replacements = edit_bytes(shown(location.path), before, old, new, replace_all)
            return _preview(_result(location, after, replacements), diff(location.path, before, after))

    def holds(self, path: str, sha256: str) -> bool:
        """Whether the file has this content: with a preview's hash, whether that write is in place."""
        try:
            with self.open_for_reading(path) as file:
                return hashlib.file_digest(file, "sha256").hexdigest() == sha256
        except ToolError:
            return False

    def _read_whole(self, location: Location) -> bytes:
        require_regular(require_existing(self.boundary, location))
        return read_content(location.folder, location.name, stat.S_IFREG, MAX_EDIT_BYTES).data


def _as_bytes(content: str | bytes) -> bytes:
    return encoded(content) if isinstance(content, str) else content


def _require_file_or_nothing(path: str, location: Location) -> None:
    if location.status:
        require_regular(location.status)
    if path.endswith("/"):
        raise ToolError(f"{shown(path)} names a folder. Name a file in it; its folders are made as needed.")


def _result(location: Location, data: bytes, replacements: int = 0) -> Written:
    return Written(location.path, len(data), hashlib.sha256(data).hexdigest(), location.status is None, replacements)


def _preview(result: Written, change: Diff) -> Preview:
    if change.binary:
        return Preview(
            result, f"[{shown(result.path)} is binary, before or after. It will have {result.size:,} bytes.]"
        )
    note = f"\n[Cut here. In all, {change.added:,} lines are added and {change.removed:,} removed.]"
    return Preview(result, change.text + (note if change.truncated else ""))

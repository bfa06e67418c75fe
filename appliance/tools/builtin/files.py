"""Reading, changing and handing over files."""

import io
from typing import TYPE_CHECKING

from appliance.domain.actions import Conduct, Effect
from appliance.domain.codec import digest
from appliance.domain.errors import TooLarge, ToolError
from appliance.domain.messages import StoredFile
from appliance.domain.outcomes import Artifact
from appliance.tools.builtin.declaring import Arguments, builtin
from appliance.tools.context import ToolContext
from appliance.tools.desk import Desk

if TYPE_CHECKING:
    from appliance.sandbox.files import Written

_MOST_FOR_CODE = 1_000_000
_READS = Conduct(Effect.READ)


def _writes(desk: Desk, arguments: Arguments) -> Conduct:
    return Conduct(Effect.WORKSPACE, changes_files=True, path=desk.files.resolve(arguments["path"]))


@builtin(_READS)
def read(ctx: ToolContext, path: str, offset: int = 1, limit: int = 2000) -> str:
    """Read a file of the workspace: up to `limit` lines, from line `offset`.

    Each line comes after its number, which is not part of the file. A folder gives its listing (start
    with "."), and a PNG, JPEG, GIF or WebP image is shown to you.
    """
    if ctx.desk.for_code:
        return _plain_text(ctx.desk, path)
    page = ctx.desk.files.read(path, offset, limit)
    if image := page.image:
        sha256, size = ctx.desk.blobs.put(io.BytesIO(image.data))
        ctx.desk.images.append(StoredFile(path, sha256, size, image.media_type))
    return page.text


@builtin(_READS)
def search(
    ctx: ToolContext,
    pattern: str,
    path: str = ".",
    glob: str | None = None,
    literal: bool = False,
    ignore_case: bool = False,
) -> str:
    """Find the lines that match a regular expression, as `path:line:text`. Ignored and binary files are skipped.

    Narrow it with `path` (a folder or file) or `glob` (such as "*.py").
    """
    return ctx.desk.files.search(pattern, path, glob, literal=literal, ignore_case=ignore_case)


def _preview_write(ctx: ToolContext, path: str, content: str) -> str:
    return ctx.desk.files.preview_write(path, content).diff


@builtin(_writes, preview=_preview_write)
def write(ctx: ToolContext, path: str, content: str) -> str:
    """Create a file, with its folders, or replace one whole. To change part of a file, use `edit`."""
    return _wrote(ctx.desk, ctx.desk.files.write(path, content))


def _preview_edit(ctx: ToolContext, path: str, old: str, new: str, replace_all: bool) -> str:
    return ctx.desk.files.preview_edit(path, old, new, replace_all=replace_all).diff


@builtin(_writes, preview=_preview_edit)
def edit(ctx: ToolContext, path: str, old: str, new: str, replace_all: bool = False) -> str:
    """Replace `old` with `new` in a file, and leave every other byte as it is.

    `old` must match exactly, indentation included, and just once unless `replace_all` is set. So read the
    file first, and include enough of the surrounding lines.
    """
    return _wrote(ctx.desk, ctx.desk.files.edit(path, old, new, replace_all=replace_all))


@builtin(_READS)
def attach(ctx: ToolContext, path: str) -> str:
    """Hand a file of the workspace to the user, as it is now: a report, a chart, an archive. Up to 256 MB."""
    artifact = keep_artifact(ctx.desk, ctx.tenant_id, ctx.run_id, path)
    return f"Attached {artifact.path} ({artifact.size:,} bytes)."


def keep_artifact(desk: Desk, tenant_id: str, run_id: str, path: str) -> Artifact:
    with desk.files.open_for_reading(path) as file:
        try:
            sha256, size = desk.blobs.put(file)
        except TooLarge as error:
            raise ToolError(f"{path} is too large: {error}.") from None
    path = desk.files.resolve(path)
    desk.artifacts.append(Artifact(f"a-{digest(tenant_id, run_id, path, sha256)}", path, size, sha256))
    return desk.artifacts[-1]


def _plain_text(desk: Desk, path: str) -> str:
    """Code wants a file's content, and not a numbered page of it."""
    if (desk.files.root / desk.files.resolve(path)).is_dir():
        return desk.files.read(path).text
    with desk.files.open_for_reading(path) as file:
        if len(content := file.read(_MOST_FOR_CODE + 1)) > _MOST_FOR_CODE:
            raise ToolError(f"{path} is too large to pass this way. Use open().")
    return content.decode("utf-8-sig", "replace")


def _wrote(desk: Desk, written: "Written") -> str:
    desk.facts["wrote"] = {"path": written.path, "sha256": written.sha256}
    return written.summary

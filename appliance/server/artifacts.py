"""Artifacts as downloads. A model chose their bytes and names, so a browser must never run them."""

import re
from collections.abc import AsyncGenerator
from pathlib import PurePosixPath
from typing import BinaryIO
from urllib.parse import quote

import trio
from quart_trio.wrappers import TrioResponse

from appliance.server.guard import Grant
from appliance.server.serving import Serving

_CHUNK = 256 * 1024
# Types that an <img> can show and that hold no script. SVG is not one of them.
_IMAGES = {".png": "image/png", ".jpg": "image/jpeg", ".jpeg": "image/jpeg", ".gif": "image/gif", ".webp": "image/webp"}


async def download(serving: Serving, grant: Grant, artifact_id: str) -> TrioResponse:
    artifact, file = await serving.control.open_artifact(grant.identity, artifact_id)
    path = PurePosixPath(artifact.path)
    plain_name = re.sub(r"[^\w. -]", "_", path.name, flags=re.ASCII)
    exact_name = quote(path.name, safe="", errors="replace")
    headers = {
        "content-length": str(artifact.size),
        "content-disposition": f"attachment; filename=\"{plain_name}\"; filename*=UTF-8''{exact_name}",
        "content-security-policy": "default-src 'none'; sandbox",
        "etag": f'"{artifact.sha256}"',
    }
    media_type = _IMAGES.get(path.suffix.lower(), "application/octet-stream")
    response = TrioResponse(_chunks(serving, grant, file), headers=headers, content_type=media_type)
    response.timeout = None
    return response


async def _chunks(serving: Serving, grant: Grant, file: BinaryIO) -> AsyncGenerator[bytes]:
    with file, serving.watcher.watch(grant.token_id) as watch:
        while not watch.reason and (chunk := await trio.to_thread.run_sync(file.read, _CHUNK)):
            yield chunk

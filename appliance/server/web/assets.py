"""The page's files, under a policy by which it can run and load nothing else."""

import functools
from pathlib import Path

from quart_trio.wrappers import TrioResponse
from werkzeug.exceptions import NotFound

INDEX = "index.html"

_PACKAGED = Path(__file__).with_name("static")
# A wheel has the files inside the package, and a checkout beside it.
_ROOT = _PACKAGED if _PACKAGED.is_dir() else Path(__file__).parents[3] / "web"
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; connect-src 'self';"
    " base-uri 'none'; form-action 'none'; frame-ancestors 'none';"
    " require-trusted-types-for 'script'; trusted-types rendered"
)
_HEADERS = {"content-security-policy": _POLICY}


async def asset(name: str) -> TrioResponse:
    if (content := _files().get(name)) is None:
        raise NotFound
    return TrioResponse(content, headers=_HEADERS, content_type=f"{_TYPES[Path(name).suffix]}; charset=utf-8")


@functools.cache
def _files() -> dict[str, bytes]:
    """Read together and kept, so that an upgrade under a running server cannot mix two versions."""
    paths = (path for path in sorted(_ROOT.rglob("*")) if path.suffix in _TYPES)
    files = {path.relative_to(_ROOT).as_posix(): path.read_bytes() for path in paths}
    # All modules at once, rather than a round trip for each level of imports.
    links = "".join(f'<link rel="modulepreload" href="web/{name}">' for name in files if name.endswith(".js"))
    return files | {INDEX: files[INDEX].replace(b"<!-- modules -->", links.encode())}

"""The page's files, under a policy by which it can run and load nothing else."""

import functools
from pathlib import Path

import trio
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
    if (file := _files().get(name)) is None:
        raise NotFound
    text = await trio.Path(file).read_text("utf-8")
    if name == INDEX:
        # All modules at once, rather than a round trip for each level of imports.
        links = (f'<link rel="modulepreload" href="web/{path}">' for path in _files() if path.endswith(".js"))
        text = text.replace("<!-- modules -->", "".join(links))
    return TrioResponse(text, headers=_HEADERS, content_type=f"{_TYPES[file.suffix]}; charset=utf-8")


@functools.cache
def _files() -> dict[str, Path]:
    return {file.relative_to(_ROOT).as_posix(): file for file in sorted(_ROOT.rglob("*")) if file.suffix in _TYPES}

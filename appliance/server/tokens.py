"""The server token, which stands for the operator."""

import contextlib
import os
import re
import secrets
import tempfile
from collections.abc import Mapping
from pathlib import Path

from appliance.domain.errors import ConfigurationError

TOKEN_VARIABLE = "LINGXI_TOKEN"


def token_file(data: Path) -> Path:
    return data / "token"


def find_token(environ: Mapping[str, str], data: Path | None) -> str | None:
    """The variable's token, or else the one kept in the data folder. Raises OSError."""
    if token := environ.get(TOKEN_VARIABLE, "").strip():
        return _checked(token, TOKEN_VARIABLE)
    if data is None or not (file := token_file(data)).exists():
        return None
    return _checked(file.read_text("utf-8-sig", "replace").strip(), str(file))


def ensure_token(environ: Mapping[str, str], data: Path) -> str:
    """The token, generated if there is none. Processes that start together all get the first one's."""
    while (token := find_token(environ, data)) is None:
        # The file is 0600 from its creation, and whole before it has its name.
        with tempfile.NamedTemporaryFile("w", dir=data, prefix=".token-") as draft:
            print(secrets.token_urlsafe(32), file=draft, flush=True)
            os.fsync(draft.fileno())
            with contextlib.suppress(FileExistsError):
                os.link(draft.name, token_file(data).resolve())
    return token


def _checked(token: str, source: str) -> str:
    if not re.fullmatch(r"[!-~]+", token):
        raise ConfigurationError(f"{source} must hold a token: printable ASCII without spaces")
    return token

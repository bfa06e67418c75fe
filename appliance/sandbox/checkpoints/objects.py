"""Git's loose objects, read and written directly.

An object is named by its content and appears by a rename. There is no index and no ref, and so no lock: any number of
processes may write at once, and one that is killed leaves nothing for the others to clear.
"""

import contextlib
import hashlib
import os
import secrets
import zlib
from pathlib import Path

from appliance.domain.errors import NotFound


def object_id(kind: bytes, data: bytes) -> bytes:
    return hashlib.sha1(_framed(kind, data), usedforsecurity=False).digest()


def _framed(kind: bytes, data: bytes) -> bytes:
    return b"%s %d\0%s" % (kind, len(data), data)


class Objects:
    def __init__(self, git_dir: Path) -> None:
        self._folder = str(git_dir / "objects")
        git_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        (git_dir / "refs").mkdir(exist_ok=True)
        (git_dir / "objects").mkdir(exist_ok=True)
        if not (git_dir / "HEAD").exists():
            _publish(str(git_dir / "HEAD"), b"ref: refs/heads/main\n")

    def write(self, kind: bytes, data: bytes) -> bytes:
        name = object_id(kind, data)
        path = self._path(name)
        with contextlib.suppress(FileNotFoundError):
            # A power cut can leave an empty file, which must not pass for the object.
            if os.stat(path).st_size:
                return name
        _publish(path, zlib.compress(_framed(kind, data), 1))
        return name

    def read(self, kind: bytes, name: bytes) -> bytes:
        with contextlib.suppress(FileNotFoundError, zlib.error), open(self._path(name), "rb") as file:
            header, _, data = zlib.decompress(file.read()).partition(b"\0")
            if header.startswith(kind):
                return data
        raise NotFound(f"The checkpoint data {name.hex()} is missing or damaged. Use a later checkpoint.")

    def _path(self, name: bytes) -> str:
        digits = name.hex()
        return f"{self._folder}/{digits[:2]}/{digits[2:]}"


def _publish(path: str, data: bytes) -> None:
    folder = os.path.dirname(path)
    if not os.path.isdir(folder):
        os.makedirs(folder, mode=0o700, exist_ok=True)
    draft = f"{folder}/tmp_obj_{secrets.token_hex(8)}"
    try:
        with open(draft, "xb") as file:
            file.write(data)
        os.replace(draft, path)
    except OSError:
        with contextlib.suppress(OSError):
            os.unlink(draft)
        raise

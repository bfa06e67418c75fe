"""The bytes of artifacts and attachments: files named by their SHA-256, on disk before any row names them."""

import hashlib
import os
import tempfile
from pathlib import Path
from typing import BinaryIO

from appliance.domain.errors import Corrupt, TooLarge

MAX_BYTES = 256 * 1024 * 1024
_CHUNK = 1024 * 1024


class Blobs:
    def __init__(self, root: Path) -> None:
        self.root = root

    def put(self, source: BinaryIO) -> tuple[str, int]:
        """Returns the SHA-256 and the size."""
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        digest, size = hashlib.sha256(), 0
        with tempfile.TemporaryDirectory(dir=self.root, prefix=".incoming-") as folder:
            with (incoming := Path(folder, "blob")).open("wb") as copy:
                while chunk := source.read(_CHUNK):
                    if (size := size + len(chunk)) > MAX_BYTES:
                        raise TooLarge(f"an artifact may have at most {MAX_BYTES >> 20} MB")
                    digest.update(chunk)
                    copy.write(chunk)
                copy.flush()
                os.fsync(copy.fileno())
            incoming.replace(self.root / digest.hexdigest())
        for entries in (self.root, *self.root.parents[:2]):
            descriptor = os.open(entries, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
        return digest.hexdigest(), size

    def open(self, sha256: str, size: int) -> BinaryIO:
        """The bytes, once they have been found to be the ones that were stored."""
        try:
            file = os.fdopen(os.open(self.root / sha256, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb")
        except OSError as error:
            raise Corrupt(f"the stored file cannot be opened: {error.strerror}. Is the homes root shared?") from None
        if os.fstat(file.fileno()).st_size != size or hashlib.file_digest(file, "sha256").hexdigest() != sha256:
            file.close()
            raise Corrupt("the stored file no longer has its size and SHA-256")
        file.seek(0)
        return file

"""How commands find a running appliance: each keeps a locked file in the data folder.

The kernel unlocks the file however the process ends, so a token is never sent to whatever took a dead one's port.
"""

import contextlib
import fcntl
import tempfile
from collections.abc import Iterator
from pathlib import Path

import attrs
import msgspec

from appliance.domain.codec import digest, to_json


@attrs.frozen
class _Announcement:
    url: str
    # A fingerprint, since the URL may hold a password.
    database: str


@contextlib.contextmanager
def announce(data: Path, url: str, database: str) -> Iterator[None]:
    """Raises OSError."""
    folder = data / "servers"
    folder.mkdir(mode=0o700, exist_ok=True)
    for file in folder.glob("*.json"):
        if _read_if_alive(file) is None:
            file.unlink(missing_ok=True)
    descriptor, draft = tempfile.mkstemp(dir=folder, prefix="")
    with open(descriptor, "w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        print(to_json(_Announcement(url, digest(database))), file=held, flush=True)
        # Only now, so that nobody takes it for a stale one.
        announced = Path(draft).rename(f"{draft}.json")
        try:
            yield
        finally:
            announced.unlink(missing_ok=True)


def running_urls(data: Path, database: str | None) -> list[str]:
    """The appliances of a data folder that use this database, or any."""
    alive = filter(None, map(_read_if_alive, sorted((data / "servers").glob("*.json"))))
    return [found.url for found in alive if database is None or found.database == digest(database)]


def _read_if_alive(file: Path) -> _Announcement | None:
    with contextlib.suppress(OSError, msgspec.DecodeError), file.open("rb") as opened:
        try:
            fcntl.flock(opened, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return msgspec.json.decode(opened.read(), type=_Announcement)
    return None

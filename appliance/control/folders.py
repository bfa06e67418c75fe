"""Where sessions work: their folders, the checkpoints of those, and whose turn it is to write."""

import contextlib
import fcntl
import weakref
from collections import OrderedDict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import trio

from appliance.domain.codec import digest
from appliance.storage.blobs import Blobs
from appliance.storage.rows import SessionRow

if TYPE_CHECKING:
    from appliance.sandbox.checkpoints import Checkpoints
    from appliance.sandbox.files import Workspace

_OPEN_CHECKPOINTS = 32
_LOCK_POLL = 0.02


class Folders:
    def __init__(self, homes_root: Path, private: Sequence[Path]) -> None:
        self.homes_root = homes_root
        # What no agent may see, even inside its own workspace.
        self.private = (homes_root, *private)
        self._checkpoints = OrderedDict[Path, "Checkpoints"]()
        self._turns = weakref.WeakValueDictionary[Path, trio.Semaphore]()

    def path(self, session: SessionRow) -> Path:
        """The session's host folder, or else its own home, which is made on first use."""
        if session.workspace:
            return Path(session.workspace)
        home = self.homes_root / f"{session.key:x}"
        if not home.is_dir():
            self.homes_root.mkdir(mode=0o700, parents=True, exist_ok=True)
            home.mkdir(mode=0o700, exist_ok=True)
        return home

    def blobs_of(self, tenant_id: str, session_id: str) -> Blobs:
        """Each session has its own, so that they can go with it."""
        return Blobs(self.homes_root / ".artifacts" / digest(tenant_id, session_id))

    def release_home(self, session: SessionRow) -> list[Path]:
        """Forget a deleted session's home. Returns what to remove."""
        home = self.path(session)
        self._checkpoints.pop(home, None)
        return [home, self._store_of(home), self._store_of(home).with_suffix(".lock")]

    def files(self, folder: Path, scopes: Sequence[str] | None = None) -> "Workspace":
        from appliance.sandbox.files import Workspace

        return Workspace(folder, hidden=self.private, write_scopes=scopes)

    def checkpoints(self, folder: Path) -> "Checkpoints":
        """Kept open for a while, because they remember what they have already hashed."""
        from appliance.sandbox.checkpoints import Checkpoints

        opened = self._checkpoints.pop(folder, None) or Checkpoints(self.files(folder), self._store_of(folder))
        self._checkpoints[folder] = opened
        if len(self._checkpoints) > _OPEN_CHECKPOINTS:
            self._checkpoints.popitem(last=False)
        return opened

    async def take_turn(self, folder: Path) -> contextlib.ExitStack:
        """Wait until nobody else, in any process, is writing in the folder. Closing the result ends the turn."""
        with contextlib.ExitStack() as turn:
            queue = self._turns.setdefault(folder, trio.Semaphore(1))
            await queue.acquire()
            turn.callback(queue.release)
            path = self._store_of(folder).with_suffix(".lock")
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock = turn.enter_context(path.open("w"))
            while True:
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    return turn.pop_all()
                except BlockingIOError:
                    await trio.sleep(_LOCK_POLL)

    def _store_of(self, folder: Path) -> Path:
        return self.homes_root / ".checkpoints" / f"{digest(str(folder))}.git"

"""Removing a deleted session's files."""

import os
import shutil
import stat
from pathlib import Path

import trio

from appliance.control.folders import Folders
from appliance.storage.rows import SessionRow


async def erase_files(folders: Folders, session: SessionRow) -> None:
    if not session.workspace:
        # A cancelled command has the turn until it has really stopped.
        with await folders.take_turn(folders.path(session)):
            for folder in folders.release_home(session):
                await trio.to_thread.run_sync(_remove, folder)
    await trio.to_thread.run_sync(_remove, folders.blobs_of(session.tenant, session.id).root)


def _remove(folder: Path) -> None:
    if not folder.is_dir():
        folder.unlink(missing_ok=True)
        return
    # A command may have left folders that even their owner cannot enter.
    folder.chmod(stat.S_IRWXU)
    for parent, children, _ in os.walk(folder):
        for child in (Path(parent, name) for name in children):
            if not child.is_symlink():
                child.chmod(stat.S_IRWXU)
    shutil.rmtree(folder)

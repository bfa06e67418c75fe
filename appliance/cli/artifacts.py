"""`artifact`: saving a file that a run handed over."""

import filecmp
import sys
import tempfile
from pathlib import Path

from appliance.cli.configuration import Configuration
from appliance.cli.connecting import Need, connect
from appliance.cli.exits import Exit
from appliance.cli.text import note
from appliance.domain.errors import InvalidRequest


async def save(config: Configuration, artifact_id: str, destination: str, *, force: bool) -> Exit:
    async with connect(config, Need.RECORDS) as client:
        if destination == "-":
            if sys.stdout.isatty():
                raise InvalidRequest("an artifact's bytes are not for a terminal: name a file, or use a pipe")
            await client.download(artifact_id, sys.stdout.buffer)
            return Exit.OK
        named = Path(destination)
        is_folder = named.is_dir() or destination.endswith("/")
        try:
            # Beside its place, so that the file appears whole or not at all.
            with tempfile.TemporaryDirectory(dir=named if is_folder else named.parent, prefix=".lingxi-") as scratch:
                with (incoming := Path(scratch, "artifact")).open("wb") as file:
                    name = await client.download(artifact_id, file)
                # A model chose the name, and a dot file such as .envrc may be run unasked.
                target = named / (Path(name).name.lstrip(".") or artifact_id) if is_folder else named
                if target.is_file() and filecmp.cmp(incoming, target, shallow=False):
                    note(f"{target} already holds this artifact.")
                    return Exit.OK
                if (target.exists() or target.is_symlink()) and not (force and target.is_file()):
                    raise InvalidRequest(f"{target} exists and differs: name another file, or pass --force")
                incoming.replace(target)
        except OSError as error:
            raise InvalidRequest(f"cannot save to {destination}: {error.strerror}") from None
    note(f"Saved {target} ({target.stat().st_size:,} bytes).")
    return Exit.OK

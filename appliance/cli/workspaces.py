"""Which folder `run` sends as its session's workspace."""

import contextlib
import os
import shlex
from pathlib import Path

import attrs
import msgspec

from appliance.cli.client import Client
from appliance.cli.configuration import Configuration
from appliance.cli.text import note
from appliance.control import operations
from appliance.domain.errors import Conflict, InvalidRequest, NotFound
from appliance.domain.events import State

_OWN_HOME = ""


@attrs.frozen
class Place:
    """What the flags ask for. With neither, it is the current folder."""

    folder: str | None = None
    home: bool = False

    def __attrs_post_init__(self) -> None:
        if self.folder == "":
            raise InvalidRequest("--workspace is empty")
        if self.folder and self.home:
            raise InvalidRequest("give either --workspace or --home")


async def read_state(client: Client, session_id: str) -> State:
    snapshot = await client.call(operations.read_session, session_id=session_id)
    state: State = msgspec.json.decode(snapshot)["state"]
    return state


async def choose_workspace(client: Client, config: Configuration, place: Place, session_id: str | None) -> str | None:
    """The same command chooses the same again once its session exists, so that it is safe to repeat."""
    if place.folder:
        if not client.is_remote:
            return os.path.abspath(os.path.expanduser(place.folder))
        if not place.folder.startswith(("/", "~")):
            raise InvalidRequest("the appliance is on another machine, so --workspace must be an absolute path there")
        return place.folder
    if not place.home and (client.is_remote or not client.is_operator):
        return None
    here = None if place.home else _current_folder()
    unfit = here and _why_unfit(here, config)
    if session_id is not None:
        with contextlib.suppress(NotFound):
            if own := (await read_state(client, session_id))["session"].get(session_id, {}).get("workspace"):
                return None if unfit else _stay_in(own, here, session_id)
            return _OWN_HOME
    if unfit:
        note(f"{here} is {unfit}, so the session gets a home of its own. To choose a folder: --workspace DIR")
    return str(here) if here and not unfit else _OWN_HOME


def _stay_in(own: str, here: Path | None, session_id: str) -> str:
    if here and here.is_relative_to(own):
        return own
    raise Conflict(
        f"the session {session_id!r} works in {own}, and not in {here or 'a home of its own'}. To go on there,"
        f" use --workspace {shlex.quote(own)}. To start afresh, leave out --session."
    )


def _current_folder() -> Path:
    try:
        return Path.cwd()
    except OSError:
        raise InvalidRequest("the current folder no longer exists: go to another, or pass --home") from None


def _why_unfit(folder: Path, config: Configuration) -> str | None:
    if Path.home().resolve().is_relative_to(folder):
        return "too wide for a workspace"
    if folder.is_relative_to(config.data.resolve()) or folder in config.private:
        return "the appliance's own"
    return None

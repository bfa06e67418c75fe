"""A run's workspace outside its actions: what the model is told of it, what is put into it, and its checks."""

import functools
import itertools
import posixpath

import msgspec
import trio

from appliance.domain.actions import Action, ActionStatus, Effect
from appliance.domain.errors import Corrupt, InvalidRequest, ToolError
from appliance.domain.events import State
from appliance.domain.messages import StoredFile
from appliance.domain.outcomes import Check
from appliance.domain.requests import Permission
from appliance.storage import products
from appliance.tools.builtin.files import keep_artifact
from appliance.worker.active import ActiveRun

_CHUNK = 1024 * 1024


def whereabouts(run: ActiveRun) -> str:
    """For the instructions, since it holds for the whole conversation."""
    scopes = None if run.permission is Permission.READ else run.lease.run.scopes
    limit = "" if scopes is None else f" You may change only: {', '.join(scopes) or 'nothing'}."
    return f"Your workspace is {run.context.workspace}.{limit}"


async def orientation(run: ActiveRun) -> str:
    """For a note, since it may differ from one request to the next. Empty if there is nothing to say."""
    notes = []
    if run.permission is Permission.READ and not run.lease.run.parent:
        notes.append("This request may only read: nothing can be changed, and no command can be run.")
    if instructions := await trio.to_thread.run_sync((await run.desk(None)).files.read_instructions):
        notes.append(f"The workspace's AGENTS.md says:\n\n{instructions}")
    return " ".join(notes)


async def read_unread(run: ActiveRun) -> None:
    conversation = run.conversation
    attached = {id: record["attachments"] for id, record in conversation.unread.items() if "attachments" in record}
    if not attached:
        run.lease.stage(conversation.read_unread({}))
        return
    folders = run.equipment.setup.folders
    files = folders.files(folders.path(run.lease.session))

    def place(file: StoredFile) -> str:
        stem, suffix = posixpath.splitext(file.name)
        for number in itertools.count(1):
            path = f"attachments/{file.name}" if number == 1 else f"attachments/{stem}-{number}{suffix}"
            if files.holds(path, file.sha256):
                break
            if not (files.root / path).exists():
                with folders.blobs_of(run.lease.run.tenant, run.lease.session.id).open(file.sha256, file.size) as blob:
                    files.write_stream(path, iter(functools.partial(blob.read, _CHUNK), b""))
                break
        return path

    def read() -> None:
        placed = {
            id: [place(file) for file in msgspec.convert(each, list[StoredFile])] for id, each in attached.items()
        }
        run.lease.stage(conversation.read_unread(placed))

    try:
        with await folders.take_turn(files.root):
            await trio.to_thread.run_sync(read)
    except (ToolError, Corrupt) as error:
        raise InvalidRequest(f"an attachment could not be put into the workspace: {error}") from None


async def deliver(run: ActiveRun, path: str) -> Check:
    """An `artifact` obligation: the runtime itself hands the file over, as it is now."""
    name, row = f"artifact {path}", run.lease.run
    try:
        artifact = await trio.to_thread.run_sync(keep_artifact, await run.desk(None), row.tenant, row.id, path)
    except ToolError as error:
        return Check(False, str(error), name)
    if not artifact.size:
        return Check(False, f"{path} is empty.", name)
    if artifact not in row.artifacts:
        run.lease.stage(functools.partial(products.add_artifact, turn=0, artifact=artifact))
    return Check(True, f"{artifact.size:,} bytes, SHA-256 {artifact.sha256}.", name)


async def check_attached(run: ActiveRun) -> list[Check]:
    """The user must not be handed an earlier draft of a file that the run went on to change."""
    await run.lease.flush()
    row = run.lease.run
    if row.in_team or not row.artifacts:
        return []
    files = (await run.desk(None)).files

    def stale() -> list[str]:
        return [a.path for a in row.artifacts if (files.root / a.path).is_file() and not files.holds(a.path, a.sha256)]

    advice = "changed after it was attached, so the user has the earlier version. Attach it again."
    return [Check(False, f"{path} {advice}", f"attached {path}") for path in await trio.to_thread.run_sync(stale)]


async def check_files(run: ActiveRun, state: State, own: list[Action]) -> list[Check]:
    """The built-in tools' own check: what `write` and `edit` left is still there, unless the run changed it itself."""
    expected = _expected_files(run, state, own)
    if not expected:
        return []
    files = (await run.desk(None)).files
    differing = await trio.to_thread.run_sync(lambda: [p for p, sha in expected.items() if not files.holds(p, sha)])
    if differing and not run.lease.run.in_team:
        return [Check(None, f"Changed since this run wrote them: {', '.join(differing[:20])}.", "files written")]
    intact = [path for path in expected if path not in differing]
    return [Check(True, f"On disk as written: {', '.join(intact[:20])}.", "files written")] if intact else []


def _expected_files(run: ActiveRun, state: State, own: list[Action]) -> dict[str, str]:
    changes = state["changes"]
    tracked = {file["path"] for change in changes.values() for file in change["files"]}
    expected: dict[str, str] = {}
    # A cell's record comes before those of its host calls, but it ends after them.
    place = {action.id: number for number, action in enumerate(own)}
    for action in sorted(own, key=lambda action: (place[action.cell or action.id], not action.cell)):
        record, change = state["tool_calls"][action.id], changes.get(action.id, {})
        if action.status is ActionStatus.SUCCEEDED and (wrote := record.get("wrote")):
            expected[wrote["path"]] = wrote["sha256"]
        elif "untracked" in record or change.get("unlisted"):
            expected = {}
        elif "checkpoint" in record and not action.path:
            # Checkpoints do not show what a command does to an ignored file.
            changed = {file["path"] for file in change.get("files", ())}
            expected = {path: sha for path, sha in expected.items() if path in tracked and path not in changed}
        elif action.effect in (Effect.EXTERNAL, Effect.IDEMPOTENT) and not run.equipment.is_built_in(action.name):
            # A product's tool may work in the workspace too, and no checkpoint is taken around it.
            expected = {}
    unwatched = {path for change in changes.values() for path in change.get("unwatched", ())}
    return {path: sha for path, sha in expected.items() if path not in unwatched}

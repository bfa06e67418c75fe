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
from appliance.storage import products
from appliance.tools.builtin.files import keep_artifact
from appliance.worker.active import ActiveRun

_CHUNK = 1024 * 1024


async def orientation(run: ActiveRun) -> str:
    desk, scopes = await run.desk(None), run.lease.run.scopes
    note = f"Your workspace is {desk.access.workspace}."
    if scopes is not None:
        note += f" You may change only: {', '.join(scopes) or 'nothing'}."
    if instructions := await trio.to_thread.run_sync(desk.files.read_instructions):
        note += f" Its AGENTS.md says:\n\n{instructions}"
    return note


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
                with folders.blobs.open(file.sha256, file.size) as blob:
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


async def check_files(run: ActiveRun, state: State, own: list[Action]) -> list[Check]:
    """The built-in tools' own check: what `write` and `edit` left is still there."""
    expected: dict[str, str] = {}
    changes = {change.get("action_id"): change for change in state["changes"].values()}
    for action in own:
        record = state["tool_calls"][action.id]
        if action.status is ActionStatus.SUCCEEDED and (wrote := record.get("wrote")):
            expected[wrote["path"]] = wrote["sha256"]
        elif action.effect in (Effect.WORKSPACE, Effect.EXTERNAL) and ("checkpoint" in record or "untracked" in record):
            # A later command may have rewritten anything, also what checkpoints leave out.
            expected = {
                path: sha for path, sha in expected.items() if _left_alone(path, record, changes.get(action.id))
            }
    if not expected:
        return []
    files = (await run.desk(None)).files
    differing = await trio.to_thread.run_sync(lambda: [p for p, sha in expected.items() if not files.holds(p, sha)])
    if differing and not run.lease.run.in_team:
        return [Check(None, f"Changed since this run wrote them: {', '.join(differing[:20])}.", "files written")]
    intact = [path for path in expected if path not in differing]
    return [Check(True, f"On disk as written: {', '.join(intact[:20])}.", "files written")] if intact else []


def _left_alone(path: str, record: dict[str, object], change: dict[str, object] | None) -> bool:
    if "untracked" in record or (change and change.get("unlisted")):
        return False
    return not change or all(file["path"] != path for file in change["files"])  # type: ignore[attr-defined]

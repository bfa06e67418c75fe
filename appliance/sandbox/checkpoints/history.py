"""The operations on one workspace's checkpoints. Each blocks, and any thread may call it."""

import contextlib
import os
import re
import stat
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import attrs

from appliance.domain.errors import NotFound
from appliance.sandbox.checkpoints.changes import Changes, describe
from appliance.sandbox.checkpoints.objects import Objects
from appliance.sandbox.checkpoints.planning import RewindPlan, Step, Undo, Unrestorable, decide, trace
from appliance.sandbox.checkpoints.restoring import Restorer
from appliance.sandbox.checkpoints.scanning import Declined, Folder, Limits, Scan, focus_on
from appliance.sandbox.checkpoints.trees import EMPTY_FOLDER, Entry, Trees
from appliance.sandbox.files import Workspace
from appliance.sandbox.files.boundary import Parts, is_within, split

_DEFAULT_LIMITS = Limits()
# So that a huge workspace is not surveyed again for every command.
_DECLINED_SECONDS = 30


@attrs.frozen
class Rewound:
    step: Step  # rewind this to undo the rewind
    restored: tuple[str, ...]
    deleted: tuple[str, ...]
    unrestorable: tuple[Unrestorable, ...]


class Checkpoints:
    """Keep one for each workspace: it remembers what it has hashed, and a new one reads every file again."""

    def __init__(self, workspace: Workspace, git_dir: Path, limits: Limits = _DEFAULT_LIMITS) -> None:
        with _declining_on_system_errors():
            self._objects = Objects(git_dir)
        workspace.boundary.hide(git_dir)
        self._workspace = workspace
        self._limits = limits
        self._scanning = threading.Lock()
        self._known: Folder | None = None
        self._latest: Entry | None = None
        self._refusal = ""
        self._refuse_until = 0.0

    def take(self, changed: Iterable[str] | None = None, *, since: str | None = None) -> str:
        """The workspace's id, which is the same for the same content.

        With `changed`, only those paths are looked at, and all else is as in `since` or the latest checkpoint.
        """
        if changed is None:
            return self._take_all().id.hex()
        paths = [split(self._workspace.resolve(path)) for path in changed]
        return self._take_paths(paths, _root(since) if since else None).id.hex()

    def changes(
        self,
        before: str,
        after: str,
        prefixes: Iterable[str] | None = None,
        *,
        max_files: int = 500,
        max_chars: int = 100_000,
    ) -> Changes:
        differences = Trees(self._objects).differences(_root(before), _root(after))
        if prefixes is not None:
            wanted = [split(prefix) for prefix in prefixes]
            differences = (each for each in differences if any(is_within(each.parts, prefix) for prefix in wanted))
        return describe(self._objects, differences, max_files, max_chars)

    def plan_rewind(self, steps: Sequence[tuple[str, str]]) -> RewindPlan:
        """What undoing these steps, given oldest first, would do now."""
        trees = Trees(self._objects)
        undos = _trace(trees, steps)
        now = self._take_paths(list(undos), None)
        possible, refused = decide(trees, undos, now)
        return RewindPlan(now.id.hex(), *_files_by_fate(possible), tuple(refused))

    def rewind(self, steps: Sequence[tuple[str, str]], checkpoint: str) -> Rewound:
        """Carry out the plan that was made from `checkpoint`. After a crash, call it again with the same arguments."""
        trees = Trees(self._objects)
        possible, refused = decide(trees, _trace(trees, steps), _root(checkpoint))
        done, failed = Restorer(self._workspace.boundary, self._objects, self._limits.file_bytes).restore(possible)
        # Computed, not scanned, so that it holds nothing that someone else did meanwhile.
        with _declining_on_system_errors():
            after = trees.overlay(_root(checkpoint), {parts: undo.found for parts, undo in done.items()})
        return Rewound(Step(checkpoint, after.id.hex()), *_files_by_fate(done), (*refused, *failed))

    def _take_all(self) -> Entry:
        if Path(os.path.expanduser("~")).resolve().is_relative_to(self._workspace.root):
            raise Declined("No checkpoint was taken: the workspace is, or holds, the home folder. Work in a project's.")
        with self._scanning, _declining_on_system_errors():
            if time.monotonic() < self._refuse_until:
                raise Declined(self._refusal)
            try:
                root, self._known = self._new_scan().run(self._known, None)
            except Declined as refusal:
                self._refusal, self._refuse_until = str(refusal), time.monotonic() + _DECLINED_SECONDS
                raise
            self._latest = root
            return root

    def _take_paths(self, paths: list[Parts], base: Entry | None) -> Entry:
        base = base or self._latest
        if base is None:
            try:
                base = self._take_all()
            except Declined:
                base = EMPTY_FOLDER  # single files can still be followed
        trees = Trees(self._objects)
        with _declining_on_system_errors():
            seen, _ = self._new_scan().run(None, focus_on(paths))
            root = self._latest = trees.overlay(base, dict(trees.reach(seen, parts) for parts in paths))
        return root

    def _new_scan(self) -> Scan:
        return Scan(self._workspace.boundary, self._objects, self._limits)


@contextlib.contextmanager
def _declining_on_system_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Declined(f"No checkpoint was taken: {error}.") from error


def _root(checkpoint: str) -> Entry:
    if not re.fullmatch("[0-9a-f]{40}", checkpoint):
        raise NotFound(f"{checkpoint!r} is not a checkpoint id.")
    return Entry(stat.S_IFDIR, bytes.fromhex(checkpoint))


def _trace(trees: Trees, steps: Sequence[tuple[str, str]]) -> dict[Parts, Undo]:
    return trace(trees, ((_root(before), _root(after)) for before, after in steps))


def _files_by_fate(undos: dict[Parts, Undo]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The files that are restored, and those that are deleted."""
    restored: list[str] = []
    deleted: list[str] = []
    for parts, undo in sorted(undos.items()):
        if not undo.is_only_a_folder:
            (deleted if undo.found in (None, EMPTY_FOLDER) else restored).append("/".join(parts))
    return tuple(restored), tuple(deleted)

"""Deciding what a rewind may restore. This reads only checkpoints, so the same ones always give the same plan."""

import enum
from collections.abc import Iterable
from typing import NamedTuple

import attrs

from appliance.sandbox.checkpoints.trees import EMPTY_FOLDER, Entry, Trees, shallow
from appliance.sandbox.files.boundary import Parts


class Step(NamedTuple):
    before: str
    after: str


class Obstacle(enum.StrEnum):
    CHANGED_SINCE = "changed_since"
    CHANGED_BETWEEN = "changed_between"
    TOO_LARGE = "too_large"
    IGNORED = "ignored"
    UNREADABLE = "unreadable"
    FAILED = "failed"


_REASONS = {
    Obstacle.CHANGED_SINCE: "Someone else has changed it, or its folder, since.",
    Obstacle.CHANGED_BETWEEN: "Someone else changed it between the agent's steps.",
    Obstacle.TOO_LARGE: "It is too large for checkpoints.",
    Obstacle.IGNORED: "It is ignored, so checkpoints do not hold it.",
    Obstacle.UNREADABLE: "It could not be read for a checkpoint.",
}


@attrs.frozen
class Unrestorable:
    path: str
    obstacle: Obstacle
    reason: str


def unrestorable(parts: Parts, obstacle: Obstacle, reason: str | None = None) -> Unrestorable:
    return Unrestorable("/".join(parts), obstacle, reason or _REASONS[obstacle])


@attrs.frozen
class RewindPlan:
    checkpoint: str  # the state that was planned from
    restore: tuple[str, ...]
    delete: tuple[str, ...]
    unrestorable: tuple[Unrestorable, ...]


@attrs.define
class Undo:
    """One path's way back, from what the agent left to what it found."""

    left: Entry | None
    found: Entry | None
    obstacle: Obstacle | None = None

    @property
    def is_only_a_folder(self) -> bool:
        return {self.left, self.found} == {EMPTY_FOLDER, None}


def trace(trees: Trees, steps: Iterable[tuple[Entry, Entry]]) -> dict[Parts, Undo]:
    """Follow each path through the steps, oldest first."""
    undos: dict[Parts, Undo] = {}
    for before, after in steps:
        for parts, old, new in trees.differences(before, after):
            undo = undos.setdefault(parts, Undo(left=old, found=old))
            if undo.left != old:
                undo.obstacle = _omission_obstacle(undo.left, old) or Obstacle.CHANGED_BETWEEN
            undo.left = new
    return {parts: undos[parts] for parts in sorted(undos) if undos[parts].left != undos[parts].found}


def decide(trees: Trees, undos: dict[Parts, Undo], now: Entry) -> tuple[dict[Parts, Undo], list[Unrestorable]]:
    """What can be undone from the state `now`, parents first, and what cannot."""
    possible: dict[Parts, Undo] = {}
    refused: list[Unrestorable] = []
    for parts, undo in undos.items():
        reached, entry = trees.reach(now, parts)
        current = shallow(entry) if reached == parts or (entry and entry.omission) else None
        if current == undo.found:
            continue
        obstacle = _omission_obstacle(undo.found, undo.left, current) or undo.obstacle
        parent_is_taken = reached != parts and entry is not None and reached not in possible
        if not obstacle and (current != undo.left or parent_is_taken):
            obstacle = Obstacle.CHANGED_SINCE
        if not obstacle:
            possible[parts] = undo
        elif not undo.is_only_a_folder:
            refused.append(unrestorable(parts, obstacle))
    # A folder can go only if all that is in it goes.
    for parts, undo in reversed(list(possible.items())):
        _, entry = trees.reach(now, parts)
        if any((*parts, name) not in possible for name in trees.children(entry)):
            del possible[parts]
            if not undo.is_only_a_folder:
                refused.append(unrestorable(parts, Obstacle.CHANGED_SINCE))
    return possible, refused


def _omission_obstacle(*entries: Entry | None) -> Obstacle | None:
    omissions = [entry.omission for entry in entries if entry and entry.omission]
    return Obstacle[omissions[0].name] if omissions else None

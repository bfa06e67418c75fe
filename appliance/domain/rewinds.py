"""A rewind takes a session's files and conversation back to an earlier point. It deletes nothing."""

import attrs

from appliance.domain.errors import InvalidRequest


@attrs.frozen
class RewindPoint:
    """Just before a run, or before one of its turns; or just before an earlier rewind, which undoes that."""

    run_id: str | None = None
    turn: int | None = None
    undo: str | None = None

    def __attrs_post_init__(self) -> None:
        if (self.run_id is None) == (self.undo is None) or not (
            self.turn is None or (self.run_id and 0 < self.turn < 2**31)
        ):
            raise InvalidRequest("rewind to a `run_id` (and optionally a `turn` of it), or `undo` an earlier rewind")


@attrs.frozen
class Kept:
    """Something that a rewind cannot take back."""

    what: str
    reason: str


@attrs.frozen
class Rewind:
    # Stands for this preview. Pass it to carry the rewind out, and later to undo it.
    id: str
    # The runs whose messages leave the conversation, wholly or in part.
    runs: tuple[str, ...]
    restore: tuple[str, ...]
    delete: tuple[str, ...]
    kept: tuple[Kept, ...]

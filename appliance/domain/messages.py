"""A conversation as every model sees it, whatever its wire format."""

from typing import Any, Literal

import attrs

Role = Literal["system", "user", "assistant", "tool"]


@attrs.frozen
class ToolSpec:
    name: str
    description: str
    parameters: dict[str, Any]


@attrs.frozen
class ToolCall:
    name: str
    # The model's raw text, if that was not a JSON object.
    arguments: dict[str, Any] | str = attrs.Factory(dict)
    # The action's id, given when the reply is journaled. A provider's own call id is never kept.
    id: str = ""


@attrs.frozen
class Reasoning:
    """What a provider needs back to continue its thought: stored untouched, sent only to its origin."""

    origin: str
    data: Any


@attrs.frozen
class Image:
    media_type: str
    data: bytes = attrs.field(repr=False)


@attrs.frozen
class StoredFile:
    """How the journal refers to an attachment or an image."""

    name: str
    sha256: str
    size: int
    # Set for an image that models can be shown.
    media_type: str | None = None


@attrs.frozen
class Message:
    """One message. A `system` message after the first is a note from the runtime or the product."""

    role: Role
    text: str
    calls: tuple[ToolCall, ...] = ()
    reasoning: Reasoning | None = None
    # For role `tool`: the call that this answers, and whether it failed.
    call_id: str = ""
    failed: bool = False
    # On a `user` or `tool` message.
    images: tuple[Image, ...] = ()

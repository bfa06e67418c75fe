"""Reading JSON in which any field may be null, absent or of another type."""

import json
from typing import Any

import msgspec

Json = dict[str, Any]


def parse(text: str) -> Any:
    """Unlike the journal's codec this keeps a lone surrogate: its other half may be in the next chunk."""
    try:
        try:
            return msgspec.json.decode(text)
        except msgspec.DecodeError:
            return json.loads(text, strict=False)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def as_object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def as_objects(value: object) -> list[Json]:
    items = value if isinstance(value, list) else [value]
    return [item for item in items if isinstance(item, dict)]


def as_text(value: object) -> str:
    return value if isinstance(value, str) else ""


def as_index(value: object) -> int | None:
    return value if isinstance(value, int) else None


def as_count(value: object) -> int:
    return int(value) if isinstance(value, int | float) and 0 < value < 1 << 40 else 0

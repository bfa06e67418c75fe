"""JSON as the journal stores it: any Python string goes in, and both databases take what comes out.

JSON escapes NUL. A lone surrogate has no UTF-8 form, so it becomes U+FFFD.
"""

import hashlib
import json
from typing import Any

import msgspec

_encode = msgspec.json.Encoder().encode


def well_formed(text: str) -> str:
    """Join surrogate pairs and replace lone surrogates."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def to_json(value: object) -> str:
    try:
        return _encode(value).decode()
    except UnicodeEncodeError:
        return well_formed(json.dumps(msgspec.to_builtins(value), ensure_ascii=False, separators=(",", ":")))


def from_json(text: str | bytes) -> Any:
    """Parse JSON from outside. Raises ValueError."""
    try:
        try:
            return msgspec.json.decode(text)
        except (msgspec.DecodeError, UnicodeError):
            # msgspec refuses the lone surrogates that JavaScript emits when it cuts a string.
            return msgspec.json.decode(to_json(json.loads(text, parse_constant=_refuse_constant)))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def digest(*values: object) -> str:
    """A fingerprint of JSON values that ignores the order of keys."""
    canonical = msgspec.json.encode(msgspec.json.decode(to_json(values)), order="sorted")
    return hashlib.blake2b(canonical, digest_size=16).hexdigest()


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")

"""Errors, shaped by who must act. Each has a stable code and a message that names the remedy."""

from collections.abc import Mapping
from typing import Any, ClassVar


class ApplianceError(Exception):
    code: ClassVar[str] = "error"


# The caller must act.


class InvalidRequest(ApplianceError, ValueError):
    code = "invalid_request"


class TooLarge(InvalidRequest):
    code = "too_large"


class NotFound(ApplianceError, LookupError):
    """Also what a caller gets for someone else's record, so that its existence stays private."""

    code = "not_found"


class Forbidden(ApplianceError):
    code = "forbidden"


class Conflict(ApplianceError):
    code = "conflict"


class Unavailable(ApplianceError):
    """The database cannot be used for now. Every operation is safe to send again."""

    code = "unavailable"


# The operator must act.


class ConfigurationError(ApplianceError):
    code = "configuration"


class Corrupt(ApplianceError):
    """Stored bytes are missing, or are not the ones that were stored."""

    code = "corrupt"


# Raised by tools.


class ToolError(Exception):
    """The tool failed, and the model is given exactly this message."""


class OutcomeUnknown(Exception):
    """The tool cannot tell whether its effect happened, as when a reply was lost."""


def positive(_: object, field: Any, value: Any) -> None:
    """An attrs validator for a setting that is a number, or a table of numbers."""
    if not all(0 < number <= 1e9 for number in (value.values() if isinstance(value, Mapping) else [value])):
        raise ConfigurationError(f"{field.name} must be above 0 and at most 1e9, not {value!r}")

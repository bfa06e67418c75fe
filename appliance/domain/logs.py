"""Logging, through the standard `appliance` logger, so that an embedding product's set-up applies."""

import logging
from collections.abc import MutableMapping
from typing import Any


class _Fields(logging.LoggerAdapter[logging.Logger]):
    """Keyword arguments are fields: quoted in the message, and whole in the record's `fields`."""

    def process(self, msg: Any, kwargs: MutableMapping[str, Any]) -> tuple[Any, MutableMapping[str, Any]]:
        exc_info = kwargs.pop("exc_info", None)
        text = " ".join([msg, *(f"{name}={value!r}" for name, value in kwargs.items())])
        return text, {"exc_info": exc_info, "extra": {"fields": dict(kwargs)}}


log: Any = _Fields(logging.getLogger("appliance"))

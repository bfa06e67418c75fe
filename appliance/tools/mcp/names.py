"""Names for servers' tools that providers accept, whichever server happens to answer first."""

import collections
import re
from collections.abc import Collection

import attrs

from appliance.domain.codec import digest

_LONGEST_NAME = 64
_MARK_LENGTH = 10


@attrs.frozen
class Namer:
    servers: Collection[str]
    # The names of other tools.
    taken: Collection[str]

    def names(self, server: str, tools: Collection[str]) -> dict[str, str]:
        """`SERVER_TOOL` for each tool, with a mark of both where that is too long or could be another's."""
        prefix = _prefix(server)
        # `a` with `b_c` gives way to a server `a_b`, even while that one is down.
        others = (_prefix(other) for other in self.servers if other != server)
        reserved = tuple(other for other in others if other.startswith(prefix))
        wanted = {tool: prefix + _plain(tool) for tool in tools}
        claims = collections.Counter(wanted.values())

        def unique(tool: str, name: str) -> str:
            shared = claims[name] > 1 and _plain(tool) != tool
            if shared or name in self.taken or name.startswith(reserved) or len(name) > _LONGEST_NAME:
                return f"{name[: _LONGEST_NAME - _MARK_LENGTH - 1]}_{digest(server, tool)[:_MARK_LENGTH]}"
            return name

        return {tool: unique(tool, name) for tool, name in wanted.items()}


def _prefix(server: str) -> str:
    # Gemini wants a letter or an underscore first.
    return re.sub(r"^(?=[0-9-])", "_", _plain(server)) + "_"


def _plain(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)

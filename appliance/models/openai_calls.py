"""Joins Chat Completions tool-call fragments into calls.

OpenAI gives each call an index and an id of its own. Compatible servers leave out, repeat or recycle both,
and send a name once, in pieces or with every fragment. So the content is evidence too: a call whose
arguments are complete cannot be continued.
"""

from collections.abc import Collection

from appliance.models.loose import Json, as_index, as_object, as_text
from appliance.models.wire import RECORD_SIZE, PartialCall, arguments_text


class CallJoiner:
    def __init__(self, tool_names: Collection[str]) -> None:
        self._tool_names = tool_names
        self._calls: list[PartialCall] = []
        self._by_index: dict[int | None, PartialCall] = {}
        self._by_id: dict[str, PartialCall] = {}

    @property
    def calls(self) -> list[PartialCall]:
        return [call for call in self._calls if call.pieces or (call.name and not call.echo)]

    def add(self, fragment: Json) -> int:
        """Take a fragment, and return the size of what was new in it."""
        function = as_object(fragment.get("function"))
        index, id = as_index(fragment.get("index")), str(fragment.get("id") or "").strip()
        name, arguments = as_text(function.get("name")), arguments_text(function.get("arguments"))
        extra_content = as_object(fragment.get("extra_content"))
        if not (id or name or arguments or extra_content):
            return 0
        size = len(arguments)
        call = self._continued(index, id, name, arguments)
        if call is None:
            before = self._by_index.get(index)
            call = PartialCall(echo=before is not None and before.name == name and id in ("", before.id))
            self._calls.append(call)
            size += RECORD_SIZE
        self._by_index[index] = self._by_index[None] = call
        if id and not call.id:
            call.id = id
            self._by_id[id] = call
        if name != call.name or self._is_tool_prefix(name + name):
            call.name += name
            size += len(name)
        if arguments and (call.pieces or not arguments.isspace()):
            call.pieces.append(arguments)
        call.extra_content = extra_content or call.extra_content
        return size

    def _continued(self, index: int | None, id: str, name: str, arguments: str) -> PartialCall | None:
        """The call that a fragment belongs to, or None if it opens one."""
        call = self._by_index.get(index)
        if call is None:
            latest = self._by_index.get(None)
            return latest if latest and not id and not name and not latest.complete else None
        if id and call.id and id != call.id:
            earlier = self._by_id.get(id)
            if earlier and (not name or (earlier.pieces and not earlier.complete)):
                return earlier
            # A few servers make up an id for every fragment.
            return call if arguments and not name and not call.complete else None
        if not name or not call.name:
            return call
        if self._is_tool_prefix(call.name + name):
            return call
        if id and not call.id:
            return None
        if name == call.name:
            return None if arguments.lstrip()[:1] in ("", "{") and call.complete else call
        return None if call.pieces or call.name in self._tool_names else call

    def _is_tool_prefix(self, text: str) -> bool:
        return any(name.startswith(text) for name in self._tool_names)

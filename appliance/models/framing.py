"""Server-sent events, cut from a stream with their bytes intact, so that the gateway can pass them on."""

import re

_BLANK_LINE = re.compile(rb"(?>\r\n|\n|\r){2}")
_LONGEST_ENDING = 4


class EventSplitter:
    def __init__(self) -> None:
        self.unfinished = bytearray()

    def feed(self, chunk: bytes) -> list[bytes]:
        """The events that this chunk completes, each with its blank line."""
        if not self.unfinished and chunk.endswith(b"\n\n") and b"\r" not in chunk:
            return [event + b"\n\n" for event in chunk[:-2].split(b"\n\n")]
        buffer, events, start = self.unfinished, [], 0
        searched = max(0, len(buffer) - _LONGEST_ENDING)
        buffer += chunk
        for ending in _BLANK_LINE.finditer(buffer, searched):
            events.append(bytes(buffer[start : ending.end()]))
            start = ending.end()
        del buffer[:start]
        return events


def read_fields(event: bytes) -> tuple[str, str]:
    """An event's name and data. A comment has neither."""
    if event.startswith(b"data: ") and event.count(b"\n") == 2 and b"\r" not in event:
        return "", event[6:-2].decode(errors="replace")
    name, data = b"", []
    for line in event.splitlines():
        if line.startswith(b"data:"):
            data.append(line[5:].removeprefix(b" "))
        elif line.startswith(b"event:"):
            name = line[6:].strip()
    return name.decode(errors="replace"), b"\n".join(data).decode(errors="replace")

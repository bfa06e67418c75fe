"""The outside world's own record of what was done to it, which no crash or rollback takes back."""

import json
from pathlib import Path
from typing import Any

import attrs


@attrs.frozen
class Trace:
    path: Path

    def note(self, kind: str, *details: object) -> None:
        # One short append, so that it is whole or absent, whichever thread or process is killed.
        with self.path.open("a") as file:
            file.write(json.dumps([kind, *details]) + "\n")

    def entries(self) -> list[tuple[Any, ...]]:
        lines = self.path.read_text().splitlines() if self.path.exists() else []
        return [tuple(json.loads(line)) for line in lines]

    def of(self, kind: str) -> list[tuple[Any, ...]]:
        return [entry[1:] for entry in self.entries() if entry[0] == kind]

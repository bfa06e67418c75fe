"""The agent that every contender runs: an instant model, and a tool that inserts one row.

Each message says what remains to be done, so a step reads only the last one and keeps no state.
The restart benchmark times this module's import, so it stays light.
"""

import base64
import os
from typing import NamedTuple, TypedDict

ANSWER = "Done."
CREATE_TABLE = "create table effects (job text not null, rounds_left integer not null)"


class Job(NamedTuple):
    id: str
    rounds: int
    # The length of each model message and tool result; 0 is as short as they can be.
    message_bytes: int = 0

    @property
    def prompt(self) -> str:
        return f"{self.id} {self.rounds} {self.message_bytes} "


class Call(TypedDict):
    job: str
    rounds_left: int
    message_bytes: int


class Reply(TypedDict):
    text: str
    call: Call | None


def model_step(last_message: str) -> Reply:
    job, rounds, message_bytes, _ = last_message.split(" ", 3)
    if rounds == "0":
        return {"text": ANSWER, "call": None}
    size = int(message_bytes)
    return {"text": _noise(size), "call": {"job": job, "rounds_left": int(rounds) - 1, "message_bytes": size}}


def insert_statement(url: str) -> str:
    """The tool's statement, for the database's own driver. It takes `job` and `rounds_left`."""
    return f"insert into effects values ({'?, ?' if url.startswith('sqlite') else '%s, %s'})"


def tool_result(job: str, rounds_left: int, message_bytes: int) -> str:
    remaining = Job(job, rounds_left, message_bytes).prompt
    return remaining + _noise(message_bytes - len(remaining))


def _noise(length: int) -> str:
    """Text with no repeats for a database's compression to find."""
    return base64.b64encode(os.urandom(length))[:length].decode() if length > 0 else ""

"""Showing a run as it goes: the answer on stdout, and activity on stderr.

Drafts go only to a terminal. A pipe cannot take text back, so it gets the answer once, when it is final.
"""

import json
import os
import sys
from typing import Any, TextIO

import click

from appliance.cli.text import brief, visible, visible_json
from appliance.domain.actions import OPEN, ActionStatus
from appliance.domain.events import DRAFT, SNAPSHOT, State
from appliance.domain.runs import RunState, Status

Record = dict[str, Any]


class Display:
    def __init__(self, run_id: str, output: TextIO, *, as_json: bool, quiet: bool) -> None:
        self._run_id = run_id
        self._output = output
        self._as_json = as_json
        self._quiet = quiet
        self._live = None if as_json or quiet else next((s for s in (output, sys.stderr) if s.isatty()), None)
        self._shown: set[tuple[object, ...]] = set()
        self._attempt: int | None = None
        self._draft = ""
        self._line_is_open = False
        # The last whole reply that was streamed to stdout.
        self._printed: str | None = None

    def show(self, frame: Record, state: State) -> None:
        """`state` already includes the frame."""
        if frame["kind"] == DRAFT:
            if frame["run_id"] == self._run_id and self._streams(state):
                self._show_draft(frame["attempt"], frame["offset"], frame["text"])
            return
        changed = state if frame["kind"] == SNAPSHOT else frame.get("patch", {})
        shows = {"errors": self._show_error, "messages": self._show_message, "tool_calls": self._show_call}
        records = [
            (id, record, show)
            for collection, show in shows.items()
            for id in changed.get(collection, ())
            if (record := state[collection].get(id, {})).get("run_id") == self._run_id
        ]
        for id, record, show in sorted(records, key=lambda entry: self._turn_of(entry[0])):
            show(id, record, state)

    def skip(self, past: State) -> None:
        """Leave out what was over before this command."""
        self._shown |= {(collection, id) for collection in ("errors", "messages") for id in past[collection]}
        for id, call in past["tool_calls"].items():
            if call["status"] not in OPEN:
                self._shown |= {("tool_calls", id), ("tool_calls", id, call["status"])}

    def activity(self, text: str) -> None:
        self.end_line()
        if not self._quiet:
            click.secho(visible(text), dim=True, err=True, color=None if _colours() else False)

    def end_line(self) -> None:
        if self._live and self._line_is_open:
            print(file=self._live, flush=True)
        self._line_is_open = False

    def conclude(self, run: RunState) -> None:
        self.end_line()
        if self._as_json:
            print(visible_json(run), file=self._output, flush=True)
        elif run.status is Status.COMPLETED and run.answer != self._printed:
            text = visible(run.answer) if isinstance(run.answer, str) else visible_json(run.answer)
            print(text.removesuffix("\n"), file=self._output, flush=True)

    def _streams(self, state: State) -> bool:
        # Text that has yet to pass a schema is not the answer.
        return self._live is not None and "output_schema" not in state["runs"].get(self._run_id, ())

    def _turn_of(self, id: str) -> int:
        turn = id.removeprefix(f"{self._run_id}.").partition(".")[0]
        return int(turn) if turn.isdecimal() else 0

    def _is_new(self, *key: object) -> bool:
        is_new = key not in self._shown
        self._shown.add(key)
        return is_new

    def _show_draft(self, attempt: int, offset: int, text: str) -> None:
        if attempt != self._attempt:
            self._discard_draft()
            self._attempt = attempt
        if offset <= len(self._draft):
            self._extend_draft(text[len(self._draft) - offset :])

    def _extend_draft(self, text: str) -> None:
        if text:
            print(visible(text), end="", file=self._live, flush=True)
            self._draft += text
            self._line_is_open = not text.endswith("\n")

    def _discard_draft(self) -> None:
        if self._draft:
            self.activity("(The text above was interrupted, and is discarded.)")
        self._draft = ""

    def _show_message(self, id: str, message: Record, state: State) -> None:
        if not self._is_new("messages", id):
            return
        text = message["text"]
        if "version" in message:
            self._discard_draft()
            self.activity(f"Revised: {brief(text)}")
        elif message["role"] == "assistant" and self._streams(state):
            if not text.startswith(self._draft):
                self._discard_draft()
            self._extend_draft(text[len(self._draft) :])
            self.end_line()
            self._draft, self._printed = "", text if self._live is self._output else None
        elif message.get("calls") and text.strip():
            self.activity(text.strip())

    def _show_call(self, id: str, call: Record, state: State) -> None:
        status, name = call["status"], brief(call["name"])
        if status != ActionStatus.PENDING and self._is_new("tool_calls", id):
            self.activity(f"→ {name} {brief(json.dumps(call['arguments'], ensure_ascii=False))}")
        if status not in OPEN and self._is_new("tool_calls", id, status):
            result = name if status == ActionStatus.SUCCEEDED else f"{name} ({status})"
            self.activity(f"← {result}: {brief(call['output'])}")

    def _show_error(self, id: str, error: Record, state: State) -> None:
        if self._is_new("errors", id):
            self._discard_draft()
            self.activity(f"An attempt at {error['model']} failed: {brief(error['message'])}")


def _colours() -> bool:
    return not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"

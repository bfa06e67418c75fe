"""Showing a run and its team as they go, each thing once: the answer on stdout, and activity on stderr.

Drafts of the answer go only to a terminal. A pipe cannot take text back, so it gets the answer once, when it is final.
"""

import itertools
import sys
from typing import TextIO

from appliance.cli.activity import Activity, Record
from appliance.cli.screen import CAUTION, DIM, NOBODY, PLAIN, Label, Screen
from appliance.cli.text import brief, visible_json
from appliance.domain.actions import OPEN, ActionStatus
from appliance.domain.events import DRAFT, SNAPSHOT, State
from appliance.domain.runs import ENDED, RunState, Status
from appliance.ui.team import lineage, task_name
from appliance.ui.text import visible

_TASK_COLOURS = ("cyan", "magenta", "blue", "yellow")
_MOST_POSTPONED = 1000


class Display:
    def __init__(self, run_id: str, output: TextIO, *, as_json: bool = False, quiet: bool = False) -> None:
        self.screen = Screen(silent=quiet)
        # The previews that the person has been shown, by action.
        self.previews: dict[str | None, str | None] = {}
        self._activity = Activity(self.screen)
        self._run_id = run_id
        self._output = output
        self._as_json = as_json
        self._live = None if as_json or quiet else next((s for s in (output, sys.stderr) if s.isatty()), None)
        self._shown: set[tuple[object, ...]] = set()
        self._colours: dict[str, str] = {}
        self._next_colour = itertools.cycle(_TASK_COLOURS)
        self._attempt: int | None = None
        self._draft = ""
        # The last whole reply that was streamed to stdout.
        self._printed: str | None = None
        # The team's frames wait for the leader to finish its line.
        self._postponed: list[tuple[Record, State]] = []
        self._shows = {
            "errors": self._show_error,
            "messages": self._show_message,
            "tool_calls": self._show_call,
            "changes": self._show_change,
            "reviews": self._show_review,
            "runs": self._show_task,
        }

    def show(self, frame: Record, state: State) -> None:
        """`state` already includes the frame."""
        if frame.get("run_id", self._run_id) == self._run_id:
            self._show(frame, state)
        else:
            self._postponed.append((frame, state))
        if not self.screen.is_mid_answer or len(self._postponed) > _MOST_POSTPONED:
            self._catch_up()

    def end_line(self) -> None:
        self._catch_up()
        self.screen.end_line()

    def _catch_up(self) -> None:
        postponed, self._postponed = self._postponed, []
        for frame, state in postponed:
            self._show(frame, state)

    def _show(self, frame: Record, state: State) -> None:
        if frame["kind"] == DRAFT:
            self._show_draft(frame, state)
            return
        if frame["kind"] == SNAPSHOT and self._is_new("workspace"):
            folder = state["session"][frame["session_id"]]["workspace"]
            self.activity(f"Working in {folder or 'a home of its own'}")
        changed = state if frame["kind"] == SNAPSHOT else frame.get("patch", {})
        records = [
            (id if collection == "runs" else record.get("run_id", ""), id, record, show)
            for collection, show in self._shows.items()
            for id in changed.get(collection, ())
            if (record := state[collection].get(id))
        ]
        ours = [entry for entry in records if self._run_id in lineage(state, entry[0])]
        if len(ours) > 1:
            places = {id: place for place, id in enumerate(state["runs"])} if frame["kind"] == SNAPSHOT else {}
            ours.sort(key=lambda entry: (places.get(entry[0], 0), _turn_of(entry[0], entry[1])))
        for run_id, id, record, show in ours:
            show(id, record, state, self._label(run_id, state))

    def skip(self, past: State) -> None:
        """Leave out what was over before this command."""
        self._shown |= {(collection, id) for collection in ("errors", "messages", "changes") for id in past[collection]}
        self._shown |= {("reviews", id, review["verdict"]) for id, review in past["reviews"].items()}
        for id, task in past["runs"].items():
            self._shown |= {("runs", id), ("runs", id, task["status"])}
        for id, call in past["tool_calls"].items():
            if call["status"] not in OPEN:
                self._shown |= {("tool_calls", id), ("tool_calls", id, call["status"])}

    def activity(self, text: str) -> None:
        self.screen.say(text, DIM)

    def conclude(self, run: RunState) -> None:
        self.end_line()
        if self._as_json:
            print(visible_json(run), file=self._output, flush=True)
        elif run.status is Status.COMPLETED and run.answer != self._printed:
            text = visible(run.answer) if isinstance(run.answer, str) else visible_json(run.answer)
            print(text.removesuffix("\n"), file=self._output, flush=True)

    def _streams(self, run_id: str, state: State) -> bool:
        # Text that has yet to pass a schema is not the answer.
        typed = "output_schema" in state["runs"].get(run_id, ())
        return self._live is not None and run_id == self._run_id and not typed

    def _label(self, run_id: str, state: State) -> Label:
        if run_id == self._run_id:
            return NOBODY
        name = task_name(state, run_id)
        if (branch := name.partition("/")[0]) not in self._colours:
            self._colours[branch] = next(self._next_colour)
        return Label(f"  [{name}] ", self._colours[branch])

    def _is_new(self, *key: object) -> bool:
        is_new = key not in self._shown
        self._shown.add(key)
        return is_new

    def _show_draft(self, draft: Record, state: State) -> None:
        run_id, offset, text = draft["run_id"], draft["offset"], draft["text"]
        if id := draft.get("tool_call"):
            call = state["tool_calls"].get(id)
            if call and call["status"] in OPEN and self._run_id in lineage(state, run_id):
                self._activity.output(id, offset, text, self._label(run_id, state))
        elif self._streams(run_id, state):
            if draft["attempt"] != self._attempt:
                self._discard_draft()
                self._attempt = draft["attempt"]
            if offset <= len(self._draft):
                self._extend_draft(text[len(self._draft) - offset :])

    def _extend_draft(self, text: str) -> None:
        if text and self._live:
            self.screen.stream(self._live, text)
            self._draft += text

    def _discard_draft(self) -> None:
        if self._draft:
            self.activity("(The text above was interrupted, and is discarded.)")
        self._draft = ""

    def _show_message(self, id: str, message: Record, state: State, label: Label) -> None:
        if not self._is_new("messages", id):
            return
        text = message["text"]
        if "version" in message:
            self._discard_draft()
            self.screen.say(f"Revised: {brief(text)}", DIM, label)
        elif message["role"] == "assistant" and self._streams(message["run_id"], state):
            if not text.startswith(self._draft):
                self._discard_draft()
            self._extend_draft(text[len(self._draft) :])
            self.screen.end_line()
            self._draft, self._printed = "", text if self._live is self._output else None
        elif message.get("calls") and text.strip():
            self.screen.say(text.strip(), PLAIN, label)

    def _show_call(self, id: str, call: Record, state: State, label: Label) -> None:
        if call["status"] != ActionStatus.PENDING and self._is_new("tool_calls", id):
            self._activity.call_started(call, label)
        if call["status"] not in OPEN and self._is_new("tool_calls", id, call["status"]):
            self._activity.call_ended(id, call, label)
            if change := state["changes"].get(id):
                self._show_change(id, change, state, label)

    def _show_change(self, id: str, change: Record, state: State, label: Label) -> None:
        # It is journaled just before its call's receipt, and reads better after it.
        if state["tool_calls"].get(id, {}).get("status") not in OPEN and self._is_new("changes", id):
            self._activity.change(change, label, self.previews.pop(id, None))

    def _show_review(self, id: str, review: Record, state: State, label: Label) -> None:
        if self._is_new("reviews", id, review["verdict"]):
            self._activity.review(review, label)

    def _show_task(self, id: str, task: Record, state: State, label: Label) -> None:
        # A reviewer that the runtime made has a dot in its id, and is shown by its review.
        if id == self._run_id or "." in task["task_id"]:
            return
        if self._is_new("runs", id):
            self._activity.task_created(task, [each.rpartition(":")[2] for each in task["after"]], label)
        if task["status"] not in ENDED:
            # A retry lets it fail again.
            self._shown.discard(("runs", id, Status.FAILED))
        elif task.get("result") and self._is_new("runs", id, task["status"]):
            self._activity.task_ended(task, label)
        if (reason := task.get("blocked")) and self._is_new("runs", id, reason):
            self.screen.say(f"Held up: {reason}.", CAUTION, label, mark="… ")

    def _show_error(self, id: str, error: Record, state: State, label: Label) -> None:
        if self._is_new("errors", id):
            if label is NOBODY:
                self._discard_draft()
            self.screen.say(f"An attempt at {error['model']} failed: {brief(error['message'])}", CAUTION, label)


def _turn_of(run_id: str, id: str) -> int:
    turn = id.removeprefix(f"{run_id}.").partition(".")[0]
    return int(turn) if turn.isdecimal() else 0

"""How each thing that a team does is shown: calls with their output, diffs, tasks and reviews."""

import re
from typing import Any

import attrs

from appliance.cli.screen import ALARM, BAD, BOLD, CAUTION, DIM, GOOD, PLAIN, Label, Screen
from appliance.cli.text import brief
from appliance.domain.actions import ActionStatus
from appliance.domain.runs import Status
from appliance.domain.teams import Verdict
from appliance.ui.wording import COMMANDS, EXIT_LINE, subject_of

Record = dict[str, Any]

_OUTPUT_LINES = 200
_OUTPUT_CHARACTERS = 20_000
_TAIL_LINES = 15
_DIFF_LINES = 60
_DIFFED_FILES = 10
_LISTED_FILES = 30
# A task's record and a review's say it better.
_SHOWN_OTHERWISE = ("delegate", "verdict")
_VERDICTS = {Verdict.PASS: ("✓ ", GOOD), Verdict.FAIL: ("✗ ", BAD), Verdict.BLOCKED: ("? ", CAUTION)}


@attrs.define
class _Output:
    """What has been shown of a command's output."""

    text: str = ""
    offset: int = 0
    whole: bool = True


class Activity:
    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self._outputs: dict[str, _Output] = {}

    def call_started(self, call: Record, label: Label) -> None:
        if call["name"] in _SHOWN_OTHERWISE:
            return
        name = "check" if call.get("check") else brief(call["name"])
        alarm = "UNSANDBOXED " if call.get("unsandboxed") else ""
        self._screen.row((f"→ {name} ", BOLD), (alarm, ALARM), (brief(subject_of(call)), PLAIN), label=label)

    def output(self, id: str, offset: int, text: str, label: Label) -> None:
        output = self._outputs.setdefault(id, _Output())
        if offset > output.offset:
            output.whole = False
        text = text[max(output.offset - offset, 0) :]
        output.offset = max(output.offset, offset) + len(text)
        if output.whole:
            lines_left = max(_OUTPUT_LINES - output.text.count("\n"), 0)
            shown = "".join(text[: _OUTPUT_CHARACTERS - len(output.text)].splitlines(keepends=True)[:lines_left])
            output.text, output.whole = output.text + shown, shown == text
            # A progress bar redraws its line.
            self._screen.pour(id, re.sub(r"\r(?!\n|\Z)", "\n", shown), DIM, label)

    def call_ended(self, id: str, call: Record, label: Label) -> None:
        succeeded, summary = call["status"] == ActionStatus.SUCCEEDED, call["output"]
        if succeeded and call["name"] in _SHOWN_OTHERWISE:
            return
        if call["name"] in COMMANDS and call.get("effect"):
            ending = EXIT_LINE.search(summary)
            self._finish_output(id, summary[: ending.start()] if ending else summary, label)
            summary = ending[1] if ending else "done" if succeeded else summary.rstrip().rpartition("\n")[2]
        elif call["name"] in ("read", "search") and succeeded and (lines := len(summary.splitlines())) > 1:
            summary = f"{lines} lines"
        self._outputs.pop(id, None)
        name = "check" if call.get("check") else brief(call["name"])
        result = (f"← {name}: ", DIM) if succeeded else (f"← {name} ({call['status']}): ", BAD)
        self._screen.row(result, (brief(summary), DIM), label=label)

    def change(self, change: Record, label: Label, previewed: str | None) -> None:
        files = change["files"]
        source = "" if "action_id" in change else ", by a job or by someone else"
        for number, file in enumerate(files[:_LISTED_FILES]):
            about = f" ({file['note'] or file['status']}{source})"
            counts = (f" +{file['added']}", GOOD), (f" -{file['removed']}", BAD)
            self._screen.row((f"± {file['path']}", BOLD), *counts, (about, DIM), label=label)
            # The first two lines only name the file.
            lines = file["diff"].removesuffix("\n").split("\n")[2:]
            if lines and number < _DIFFED_FILES and file["diff"] != previewed:
                self._screen.quote("\n".join(lines[:_DIFF_LINES]), label, diff=True)
                if len(lines) > _DIFF_LINES or file["truncated"]:
                    self._screen.say("… and more", DIM, label, mark="  ")
        if more := len(files[_LISTED_FILES:]) + change.get("unlisted", 0):
            self._screen.say(f"… and {more} more files", DIM, label, mark="± ")

    def task_created(self, task: Record, after: list[str], label: Label) -> None:
        terms = [task["role"], *([f"after {' and '.join(after)}"] if after else [])]
        terms += [f"may write {' '.join(task['write'])}"] if task["write"] else []
        terms += ["reviewed"] if task["review"] else []
        self._screen.say(f"{brief(task['title'])} ({', '.join(terms)})", PLAIN, label, mark="+ ")

    def task_ended(self, task: Record, label: Label) -> None:
        if task["status"] == Status.COMPLETED:
            self._screen.say(f"Done: {brief(str(task['result']['summary'] or ''))}", GOOD, label, mark="✓ ")
        else:
            cause = f": {brief(task['error']['message'])}" if task.get("error") else "."
            self._screen.say(f"{task['status'].capitalize()}{cause}", BAD, label, mark="✗ ")

    def review(self, review: Record, label: Label) -> None:
        if review["verdict"] is None:
            self._screen.say("Sent to a reviewer.", PLAIN, label, mark="» ")
            return
        mark, style = _VERDICTS[review["verdict"]]
        self._screen.say(f"Review: {review['verdict']}", style | BOLD, label, mark=mark)
        for text in filter(None, (review["evidence"], review["suggestions"])):
            self._screen.say(text[:1000], PLAIN, label, mark="  ")

    def _finish_output(self, id: str, whole: str, label: Label) -> None:
        """Drafts are best effort and end at a limit, so the receipt supplies what they did not."""
        shown = self._outputs.get(id, _Output()).text.rstrip()
        if rest := whole.removeprefix(shown).strip("\n"):
            lines = rest[-_OUTPUT_CHARACTERS:].split("\n")
            self._screen.end_line()
            skipped = ["…"] if len(lines) > _TAIL_LINES else []
            self._screen.pour(id, "\n".join([*skipped, *lines[-_TAIL_LINES:], ""]), DIM, label)

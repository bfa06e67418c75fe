"""How a tool call and a change to files look, folded and unfolded."""

import json
import re

from appliance.domain.actions import ActionStatus
from appliance.tui import paint
from appliance.tui.markdown import code
from appliance.tui.paint import ACCENT, ALARM, BAD, BOLD, CAUTION, DIM, GOOD, PLAIN, Lines, Part, count, row
from appliance.ui.reducer import Record
from appliance.ui.wording import COMMANDS, EXIT_LINE, subject_of

_MARKS: dict[str, Part] = {
    ActionStatus.PENDING: ("○ ", DIM),
    ActionStatus.RUNNING: ("● ", ACCENT),
    ActionStatus.SUCCEEDED: ("✓ ", GOOD),
    ActionStatus.UNKNOWN: ("? ", CAUTION),
}
_FOLDED_OUTPUT, _FOLDED_DIFF, _FOLDED_FILES, _UNFOLDED = 4, 12, 3, 2000
_MARGIN = ("  │ ", DIM)
# A progress bar redraws its line, and only the last drawing counts.
_OVERDRAWN = re.compile(r"^.*\r(?=[^\r\n])", re.MULTILINE)


def draw_call(width: int, call: Record, change: Record | None, live: str, waiting: bool, unfolded: bool) -> Lines:
    status, is_command = call["status"], call["name"] in COMMANDS
    output = call.get("output") or live
    if is_command:
        output = EXIT_LINE.sub("", output)
    output = output.strip("\n")
    subject = subject_of(call)
    alarm = [("UNSANDBOXED", ALARM), (" ", PLAIN)] if call.get("unsandboxed") else []
    mark = ("! ", f"bold {CAUTION}") if waiting else _MARKS.get(status, ("✗ ", BAD))
    heading = mark, (f"{'check' if call.get('check') else call['name']} ", BOLD), *alarm, (subject, PLAIN)
    lines = [row(width, *heading, right=[*_result(call, change, output, waiting), (" ▾" if unfolded else " ▸", DIM)])]
    if unfolded:
        lines += paint.marked(_arguments(width - 2, call, subject, change), ("  ", PLAIN))
    telling = is_command or call["name"] == "ask" or status != ActionStatus.SUCCEEDED
    if output and (unfolded or telling):
        lines += tail(width, output, _UNFOLDED if unfolded else _FOLDED_OUTPUT, words=telling and not is_command)
    if change:
        lines += draw_files(width, change, unfolded, named=[each["path"] for each in change["files"]] != [subject])
    return [paint.BLANK, *lines] if call.get("check") else lines


def draw_change(width: int, change: Record, unfolded: bool) -> Lines:
    heading = row(width, ("± ", ACCENT), ("Changed by a background job or by someone else", DIM))
    return [heading, *draw_files(width, change, unfolded)]


def draw_files(width: int, change: Record, unfolded: bool, named: bool = True) -> Lines:
    files = change["files"] if unfolded else change["files"][:_FOLDED_FILES]
    lines = []
    for file in files:
        if named or file["note"]:
            about = (f"  {file['note'] or file['status']}", DIM)
            lines.append(row(width, ("  ", PLAIN), (file["path"], BOLD), about, right=[*_counts([file]), ("  ", DIM)]))
        # The first two lines only name the file.
        body = file["diff"].removesuffix("\n").split("\n")[2:]
        shown = body[: _UNFOLDED if unfolded else _FOLDED_DIFF]
        lines += paint.marked(paint.diff(width - 4, "\n".join(shown)), _MARGIN) if shown else []
        if len(body) > len(shown) or file["truncated"]:
            more = "the rest is too long to keep" if body == shown else count(len(body) - len(shown), "more line")
            lines.append(row(width, _MARGIN, (f"… {more}", DIM)))
    if unlisted := len(change["files"]) - len(files) + change.get("unlisted", 0):
        lines.append(row(width, (f"  … {count(unlisted, 'more file')}", DIM)))
    return lines


def tail(width: int, output: str, most: int, *, words: bool = False) -> Lines:
    """The end of an output, behind a margin that keeps it from passing for ours."""
    total = output.count("\n") + 1
    kept = _OVERDRAWN.sub("", "\n".join(output.rsplit("\n", most)[-most:])[-most * width :])
    lines = (paint.prose if words else paint.verbatim)(width - 4, kept, DIM)[-most:]
    earlier = [row(width - 4, (f"… {count(total - most, 'earlier line')}", DIM))] if total > most else []
    return paint.marked(earlier + lines, _MARGIN)


def _arguments(width: int, call: Record, subject: str, change: Record | None) -> Lines:
    arguments = call["arguments"]
    if call["name"] in COMMANDS:
        whole = "\n" not in subject and len(subject) < width // 2
        return [] if whole else code(width, subject, "python" if call["name"] == "python" else "bash")
    if change or (isinstance(arguments, dict) and list(arguments.values()) == [subject]):
        return []
    return code(width, json.dumps(arguments, indent=2, ensure_ascii=False), "json")


def _result(call: Record, change: Record | None, output: str, waiting: bool) -> list[Part]:
    if waiting:
        return [("needs you", CAUTION)]
    if call.get("exit_code"):
        return [(f"exit {call['exit_code']}", BAD)]
    if call["status"] != ActionStatus.SUCCEEDED:
        return [(call["status"], _MARKS.get(call["status"], ("", BAD))[1])]
    if change:
        return _counts(change["files"])
    if (milliseconds := call.get("duration_ms") or 0) >= 1000:
        return [(f"{milliseconds / 1000:.1f} s", DIM)]
    return [(count(output.count("\n") + 1, "line"), DIM)] if "\n" in output else []


def _counts(files: list[Record]) -> list[Part]:
    return [(f"+{sum(file['added'] for file in files)}", GOOD), (f" -{sum(file['removed'] for file in files)}", BAD)]

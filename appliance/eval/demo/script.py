"""What each member of the team says and does.

A part is a generator: it yields a reply, and is sent what the runtime gave back. It is replayed over the
conversation at every turn, so the script has no state of its own and survives a restart as any model does.
"""

import ast
import itertools
import re
from collections.abc import Generator

import attrs

from appliance.domain.messages import Message, ToolCall
from appliance.eval.demo.scenario import NOTES, REQUEST, TESTS, WRITER
from appliance.eval.scripted import Line
from appliance.models.model import Failure, ModelError

_BROKEN = "    return [cents // people] * people\n"
_HASTY = """\
    shares = [cents // people] * people
    shares[-1] += cents % people
    return shares
"""
_FAIR = """\
    share, spare = divmod(cents, people)
    return [share + (n < spare) for n in range(people)]
"""
_FIX = "Make split() in bill.py lose no cent."
_WRITE = f"Write {NOTES} from the result that you are given."
_TASKS = [
    {"id": "fix", "title": "Repair split()", "brief": _FIX, "write": ["bill.py"], "review": True},
    {"id": "note", "title": "Write it up", "brief": _WRITE, "role": WRITER, "after": ["fix"]},
]


@attrs.frozen
class Heard:
    """All that came between one reply and the next."""

    text: str
    failed: bool

    def find(self, pattern: str) -> str:
        if not (match := re.search(pattern, self.text, re.MULTILINE)):
            raise _off_script(f"expected {pattern!r}, and got: {self.text[-500:]}")
        return match[match.lastindex or 0]

    @property
    def denied(self) -> bool:
        return self.failed and "Not run: the user denied it." in self.text


Part = Generator[Line, Heard, str]


def next_line(messages: list[Message]) -> Line:
    opening, *results = _between_replies(messages)
    part = _part_for(opening)
    line = next(part)
    for heard in results:
        if heard.denied:
            return "You denied that, so I have left it undone. (Scripted.)"
        try:
            line = part.send(heard)
        except StopIteration as ending:
            # Only a failed check asks for more after the last word.
            return str(ending.value) if heard is results[-1] else "My script has no repair for that. (Scripted.)"
    return line


def _leader() -> Part:
    tests = yield ["First, let me see the failure.", ToolCall("shell", {"command": TESTS})]
    got, wanted = map(int, tests.find(r"AssertionError: (\d+ != \d+)").split(" != "))
    plan = f"A bill of {wanted} cents comes back as {got}. I'll hand this to a small team."
    news = yield [plan, ToolCall("delegate", {"tasks": _TASKS})]
    news.find("Created the tasks")
    while not re.search(r"Task `note`|Task `fix` .* (failed|was cancelled)", news.text):
        news = yield "Waiting for the team."
    news.find(r"Task `note` .* completed")
    if f"Files changed: {NOTES}" not in news.text:
        return f"The bill is repaired, but {NOTES} was not written. (Scripted.)"
    attached = yield ["The team is done. Here is the note.", ToolCall("attach", {"path": NOTES})]
    attached.find("Attached")
    return "split() now loses no cent, and its second version passed review. (Scripted.)"


def _fixer() -> Part:
    source = yield ToolCall("read", {"path": "bill.py"})
    source.find(re.escape(_BROKEN.strip()))
    yield ["The remainder is dropped. The last person can pay it.", _edit(_BROKEN, _HASTY)]
    shares = yield from _try_it()
    review = yield f"The tests pass. 1003 cents among 4 gives {shares}."
    review.find("The reviewer failed your work")
    yield ["The reviewer is right. One spare cent each, then.", _edit(_HASTY, _FAIR)]
    shares = yield from _try_it()
    return f"The tests pass. 1003 cents among 4 gives {shares}."


def _try_it() -> Generator[Line, Heard, str]:
    example = "python3 -c 'import bill; print(bill.split(1003, 4))'"
    result = yield ToolCall("shell", {"command": f"{TESTS} && {example}"})
    result.find("^OK$")
    return result.find(r"^\[[\d, ]+\]$")


def _reviewer(brief: Heard) -> Part:
    shares = ast.literal_eval(brief.find(r"gives (\[[\d, ]+\])"))
    rules = yield ToolCall("read", {"path": "README.md"})
    rule = rules.find(r"Rule: (nobody .*)")
    if (spread := max(shares) - min(shares)) > 1:
        evidence = f"The tests pass, but one person pays {spread} cents extra. The README says: {rule}"
        verdict = {"verdict": "fail", "evidence": evidence, "suggestions": "Hand out the spare cents one each."}
    else:
        verdict = {"verdict": "pass", "evidence": f"{shares} keeps both rules of the README."}
    yield ToolCall("verdict", verdict)
    return "Reviewed."


def _writer(brief: Heard) -> Part:
    shares = brief.find(r"gives (\[[\d, ]+\])")
    note = f"# No more lost cents\n\n1003 cents among 4 people is now {shares}.\nWritten by the scripted demo.\n"
    written = yield ["My role must ask before it writes.", ToolCall("write", {"path": NOTES, "content": note})]
    if written.failed:
        raise _off_script(f"could not write {NOTES}: {written.text}")
    return f"Wrote {NOTES}."


def _edit(old: str, new: str) -> ToolCall:
    return ToolCall("edit", {"path": "bill.py", "old": old, "new": new})


def _part_for(opening: Heard) -> Part:
    # A reviewer's brief quotes the one that it reviews.
    if "Review this task." in opening.text:
        return _reviewer(opening)
    if _WRITE in opening.text:
        return _writer(opening)
    if _FIX in opening.text:
        return _fixer()
    if REQUEST in opening.text:
        return _leader()
    raise _off_script("knows only the demo's own request.")


def _between_replies(messages: list[Message]) -> list[Heard]:
    replies = [n for n, message in enumerate(messages) if message.role == "assistant"]
    stretches = (messages[start + 1 : end] for start, end in itertools.pairwise([0, *replies, len(messages)]))
    return [Heard("\n".join(m.text for m in each), any(m.failed for m in each)) for each in stretches]


def _off_script(problem: str) -> ModelError:
    return ModelError(f"The demo's script {problem}", Failure.REJECTED)

"""What the command line and the TUI say alike about calls, outcomes and rewinds."""

import json
import re
import shlex

from appliance.domain.outcomes import Outcome, Verification, judge
from appliance.domain.rewinds import Rewind
from appliance.ui.reducer import Record

# The argument that says what a built-in tool's call is about.
_SUBJECTS = {
    **dict.fromkeys(("read", "write", "edit", "attach"), "path"),
    "shell": "command",
    "python": "code",
    "git": "args",
    "search": "pattern",
    "fetch": "url",
    "ask": "question",
}
COMMANDS = ("shell", "git", "python")
EXIT_LINE = re.compile(r"\n?\[(exit code -?\d+)\]\Z")
VERIFICATIONS = {
    Verification.PASSED: "its checks passed",
    Verification.FAILED: "a check failed",
    Verification.INCONCLUSIVE: "a check could not tell",
    Verification.NOT_RUN: "nothing was checked",
}


def subject_of(call: Record) -> str:
    arguments = call["arguments"]
    subject = arguments.get(_SUBJECTS.get(call["name"])) if isinstance(arguments, dict) else None
    if isinstance(subject, list):
        return shlex.join(map(str, subject))
    return subject if isinstance(subject, str) else json.dumps(arguments, ensure_ascii=False)


def other_gaps(outcome: Outcome) -> list[str]:
    """Those that its checks do not already tell."""
    told = judge(outcome.checks, ()).gaps
    return [gap for gap in outcome.gaps if gap not in told]


def steps_of(rewind: Rewind, undoing: bool) -> list[tuple[str, str]]:
    """Each as a verb and what it applies to."""
    return [
        *(("restore", path) for path in rewind.restore),
        *(("delete", path) for path in rewind.delete),
        *(("forget", f"the conversation of {run_id}") for run_id in rewind.runs),
        *([("recall", "the conversation as it was before that rewind")] if undoing else []),
        *(("leave", f"{kept.what}: {kept.reason}") for kept in rewind.kept),
    ]

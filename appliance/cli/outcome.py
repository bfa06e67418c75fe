"""What a run achieved, as the runtime checked it."""

from appliance.cli.exits import Exit
from appliance.cli.screen import BAD, BOLD, CAUTION, GOOD, Screen
from appliance.domain.outcomes import Goal, Outcome, Verification
from appliance.domain.runs import RunState, Status
from appliance.ui.wording import VERIFICATIONS, other_gaps

_EVIDENCE_LINES = 15
_MARKS = {True: ("  ✓ ", GOOD), False: ("  ✗ ", BAD), None: ("  ? ", CAUTION)}
_UNMET_EXITS = {Verification.FAILED: Exit.CHECK_FAILED, Verification.INCONCLUSIVE: Exit.CHECK_INCONCLUSIVE}


def exit_for(run: RunState) -> Exit:
    if run.status is Status.COMPLETED and run.outcome:
        return _UNMET_EXITS.get(run.outcome.verification, Exit.OK)
    # A failed run that someone has retried since is still what this command saw fail.
    return Exit.CANCELLED if run.status is Status.CANCELLED else Exit.FAILED


def report_outcome(outcome: Outcome | None, *, quiet: bool = False) -> None:
    """A plain answer, with nothing checked and nothing missing, needs no report."""
    if outcome is None or not (outcome.gaps or (outcome.checks and not quiet)):
        return
    screen = Screen()
    style = GOOD if outcome.goal is Goal.SATISFIED else BAD if outcome.verification is Verification.FAILED else CAUTION
    screen.say()
    screen.say(f"Outcome: {outcome.goal}; {VERIFICATIONS[outcome.verification]}.", style | BOLD)
    for check in outcome.checks:
        mark, style = _MARKS[check.passed]
        screen.say(check.name, style, mark=mark)
        if not check.passed and check.evidence:
            screen.quote("\n".join(check.evidence.splitlines()[-_EVIDENCE_LINES:]))
    for gap in other_gaps(outcome):
        screen.say(gap, CAUTION, mark="  Gap: ")

"""From the model's last reply to the run's end: its team, its schema, its checks and its review."""

import functools
from typing import Any

from appliance.domain.errors import InvalidRequest
from appliance.domain.outcomes import Goal, Outcome, Verification
from appliance.domain.runs import Result, RunError
from appliance.domain.schemas import parse_answer
from appliance.domain.teams import REVIEWER, Verdict
from appliance.storage.rows import RunRow
from appliance.storage.transaction import Transaction
from appliance.worker import teamwork
from appliance.worker.active import ActiveRun, Stop
from appliance.worker.checks import check_outcome
from appliance.worker.conversation import FinalReply


async def conclude(run: ActiveRun, reply: FinalReply) -> Stop | None:
    """None if the reply was sent back for the model to try again."""
    lease = run.lease
    if lease.run.in_team:
        if lease.run.released_tasks:
            return await teamwork.await_tasks(run)
        if lease.has_mail:
            return Stop.STALE
        if lease.run.roles[-1:] == (REVIEWER,):
            if send_back(run, "verdict", "A review ends with a call to `verdict`."):
                return None
            return await run.fail("no_verdict", "The reviewer ended without a verdict.")
    answer: Any = reply.text
    if (schema := run.request.output_schema) is not None:
        try:
            answer = parse_answer(reply.text, schema)
        except InvalidRequest as error:
            return await run.fail("invalid_output_schema", str(error))
        except ValueError as error:
            problem = f"The reply does not fit the schema: {error}."
            return (
                None if send_back(run, "schema", f"{problem} Try again.") else await run.fail("invalid_answer", problem)
            )
    gaps = []
    if reply.truncated:
        gaps.append("The answer was cut at the model's output limit.")
    elif not reply.text.strip():
        gaps.append("The model ended without an answer.")
    outcome = await check_outcome(run, answer, gaps)
    if isinstance(outcome, Stop):
        return outcome
    if outcome.verification is Verification.FAILED:
        failed = "\n\n".join(f"{check.name}\n{check.evidence}" for check in outcome.checks if check.passed is False)
        if send_back(run, "checks", f"The work is not done yet. These checks failed:\n\n{failed}"):
            return None
        if lease.run.parent:
            return await _fail_task(run, outcome, answer, "checks_failed", f"Its checks failed:\n{failed}")
    if lease.run.reviewed:
        return await _conclude_review(run, reply, outcome)
    return await run.complete(Result(outcome, answer))


def send_back(run: ActiveRun, cause: str, problem: str) -> bool:
    """Give the model another try, unless it has had all of its tries for this cause."""
    if run.repairs.count(cause) >= run.policy.repairs:
        return False
    run.repairs += (cause,)
    run.lease.stage(run.conversation.add_note(problem), functools.partial(_count_repair, cause))
    return True


async def _conclude_review(run: ActiveRun, reply: FinalReply, outcome: Outcome) -> Stop | None:
    review = next((review for review in run.conversation.reviews if review.turn == reply.turn), None)
    if review is None:
        return await teamwork.request_review(run, reply.turn, reply.text)
    if review.verdict is Verdict.PASS:
        return await run.complete(Result(outcome, reply.text))
    findings = f"{review.evidence}\n{review.suggestions}".strip()
    if review.verdict is Verdict.FAIL and send_back(
        run, "review", f"The reviewer failed your work. Repair it:\n{findings}"
    ):
        return None
    # So that a retry gives a new answer, which gets a new review.
    run.lease.stage(run.conversation.add_note(f"The review did not pass:\n{findings}"))
    if review.verdict is Verdict.FAIL:
        return await _fail_task(run, outcome, reply.text, "review_failed", f"It failed its review: {findings}")
    return await _fail_task(run, outcome, reply.text, "review_blocked", f"It could not be reviewed: {findings}")


async def _fail_task(run: ActiveRun, outcome: Outcome, answer: Any, code: str, message: str) -> Stop:
    blocked = Outcome(Goal.BLOCKED, outcome.verification, outcome.gaps, outcome.checks)
    return await run.end_in_failure(Result(blocked, answer, RunError(code, message)))


def _count_repair(cause: str, tx: Transaction, run: RunRow) -> None:
    run.repairs += (cause,)

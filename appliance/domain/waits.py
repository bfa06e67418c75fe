"""A wait is a run's need for a person. Its four kinds differ only in their answers."""

import enum
import secrets
from typing import Any, Literal

import attrs

from appliance.domain.actions import Action, ActionStatus, Receipt
from appliance.domain.budgets import Budget, Shortfall
from appliance.domain.errors import InvalidRequest
from appliance.domain.requests import check_text


class WaitKind(enum.StrEnum):
    APPROVAL = "approval"
    INPUT = "input"
    RECONCILIATION = "reconciliation"
    BUDGET = "budget"


class WaitStatus(enum.StrEnum):
    OPEN = "open"
    ANSWERED = "answered"
    EXPIRED = "expired"
    VOID = "void"


RuleScope = Literal["session", "workspace"]


@attrs.frozen
class Answer:
    decision: Literal["approve", "deny"] | None = None
    reason: str | None = None
    remember: RuleScope | None = None
    answer: str | None = None
    happened: bool | None = None
    budget: Budget | None = None


# The first field of each kind is required.
_ANSWER_FIELDS = {
    WaitKind.APPROVAL: ("decision", "reason", "remember"),
    WaitKind.INPUT: ("answer",),
    WaitKind.RECONCILIATION: ("happened", "reason"),
    WaitKind.BUDGET: ("budget",),
}


@attrs.frozen
class Wait:
    kind: WaitKind
    run_id: str
    session_id: str
    # What to show the person.
    prompt: str
    id: str = attrs.Factory(lambda: f"w-{secrets.token_hex(8)}")
    status: WaitStatus = WaitStatus.OPEN
    deadline: str | None = None
    action_id: str | None = None
    tool: str | None = None
    arguments: dict[str, Any] | None = None
    preview: str | None = None
    # Fingerprints of the tool's contract, and of everything that an approval is for.
    contract: str | None = None
    binding: str | None = None
    # Why the call needs approval under any permission: the network, a push, or no sandbox.
    caution: str | None = None
    # False for a command that no rule could match.
    rememberable: bool = True
    # What `remember` would save: command prefixes or a host. Without any, the whole tool.
    grants: tuple[str, ...] = ()
    choices: tuple[str, ...] = ()
    shortfall: Shortfall | None = None
    answer: Answer | None = None
    answered_by: str | None = None

    @property
    def approved(self) -> bool:
        return self.status is WaitStatus.ANSWERED and self.answer is not None and self.answer.decision == "approve"


@attrs.frozen
class Rule:
    """A saved approval of one tool. It lapses if the tool's contract changes."""

    id: str
    tool: str
    contract: str
    scope: RuleScope
    # The session's id, or the workspace's folder.
    target: str
    created_at: str
    grants: tuple[str, ...] = ()
    caution: str | None = None


def wait_about(action: Action, kind: WaitKind, run_id: str, session_id: str, prompt: str, **more: Any) -> Wait:
    arguments = action.arguments if isinstance(action.arguments, dict) else None
    return Wait(kind, run_id, session_id, prompt, action_id=action.id, tool=action.name, arguments=arguments, **more)


def reconciliation_of(action: Action, run_id: str, session_id: str) -> Wait:
    prompt = f"`{action.name}` was interrupted, and its outcome is unknown. Did it take effect?"
    return wait_about(action, WaitKind.RECONCILIATION, run_id, session_id, prompt)


def check_answer(wait: Wait, answer: Answer) -> None:
    fields = _ANSWER_FIELDS[wait.kind]
    given = [name for name, value in attrs.asdict(answer, recurse=False).items() if value is not None]
    if fields[0] not in given or not set(given) <= set(fields):
        optional = f" (and optionally {', '.join(fields[1:])})" if fields[1:] else ""
        raise InvalidRequest(
            f"this is a wait for {wait.kind}: answer it with `{fields[0]}`{optional}"
            + (f", not with {', '.join(given)}" if given else "")
        )
    if answer.remember and answer.decision != "approve":
        raise InvalidRequest("`remember` goes only with the decision `approve`")
    if answer.remember and not wait.rememberable:
        raise InvalidRequest("no rule could match a command like this one; approve it without `remember`")
    if answer.answer is not None:
        check_text("answer", answer.answer)
    if answer.reason and not answer.reason.isspace():
        check_text("reason", answer.reason)
    if answer.budget and (short := wait.shortfall) and answer.budget.limits().get(short.limit, -1) <= short.allowed:
        raise InvalidRequest(
            f"to go on, budget.{short.limit} must be at least {short.needed:.10g}: it is the new total,"
            f" and {short.used:.10g} is used"
        )


def receipt_for(wait: Wait) -> Receipt | None:
    """The result that a closed wait gives its action, if it gives one."""
    if wait.status is WaitStatus.EXPIRED:
        return _ON_EXPIRY.get(wait.kind)
    if wait.status is not WaitStatus.ANSWERED or (answer := wait.answer) is None:
        return None
    reason = f" They said: {answer.reason}" if answer.reason else ""
    if answer.decision == "deny":
        return Receipt(ActionStatus.DENIED, f"Not run: the user denied it.{reason}")
    if answer.answer is not None:
        return Receipt(ActionStatus.SUCCEEDED, answer.answer)
    if answer.happened:
        return Receipt(ActionStatus.SUCCEEDED, f"The user confirmed that this took effect.{reason}", confirmed=True)
    if answer.happened is False:
        return Receipt(ActionStatus.CANCELLED, f"The user confirmed that this did not take effect.{reason}")
    return None


_ON_EXPIRY = {
    WaitKind.APPROVAL: Receipt(ActionStatus.DENIED, "Not run: nobody approved it before the deadline."),
    WaitKind.INPUT: Receipt(ActionStatus.FAILED, "Nobody answered before the deadline."),
}

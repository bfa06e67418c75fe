"""A wait as the one dialog that every editor has: a permission request with some options."""

import enum
from typing import Literal

import attrs

from appliance.domain.waits import Wait, WaitKind
from appliance.ui.reducer import Record


class Instead(enum.Enum):
    """What an option does in place of answering."""

    STOP = enum.auto()
    TYPE = enum.auto()


@attrs.frozen
class Option:
    name: str
    kind: Literal["allow_once", "allow_always", "reject_once"]
    answer: Record | Instead


def options_for(wait: Wait) -> dict[str, Option]:
    """By id. A question without choices has none."""
    match wait.kind:
        case WaitKind.APPROVAL:
            always = f"Always allow {', '.join(wait.grants) or wait.tool} in this session"
            remember = Option(always, "allow_always", {"decision": "approve", "remember": "session"})
            return {
                "approve": Option("Allow", "allow_once", {"decision": "approve"}),
                **({"session": remember} if wait.rememberable else {}),
                "deny": Option("Deny", "reject_once", {"decision": "deny"}),
            }
        case WaitKind.RECONCILIATION:
            return {
                "happened": Option("It took effect", "allow_once", {"happened": True}),
                "again": Option("It did not: run it again", "allow_once", {"happened": False}),
                "stop": Option("Stop", "reject_once", Instead.STOP),
            }
        case WaitKind.BUDGET:
            assert wait.shortfall is not None
            limit, total = wait.shortfall.limit, max(wait.shortfall.needed, 2 * wait.shortfall.allowed)
            budget = {limit: int(total) if total == int(total) else total}
            return {
                "raise": Option(f"Raise {limit} to {total:.10g}", "allow_once", {"budget": budget}),
                "stop": Option("Stop", "reject_once", Instead.STOP),
            }
        case WaitKind.INPUT:
            choices = {str(n): Option(text, "allow_once", {"answer": text}) for n, text in enumerate(wait.choices, 1)}
            return choices and choices | {"other": Option("Type another answer", "reject_once", Instead.TYPE)}

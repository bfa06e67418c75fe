"""Waits as a person meets them: what is shown, and what a reply means, at the prompt and in `answer` alike."""

import json
import re
import shlex
from collections.abc import Sequence
from typing import Any

from appliance.domain.errors import InvalidRequest
from appliance.domain.waits import Rule, Wait, WaitKind
from appliance.ui.text import visible

YES, _NO = ("y", "yes"), ("n", "no")
# The arguments that a built-in tool's preview shows.
_PREVIEWED = {
    "shell": ("command",),
    "python": ("code",),
    "git": ("args",),
    "fetch": ("url",),
    "write": ("path", "content"),
    "edit": ("path", "old", "new"),
}


def describe_wait(wait: Wait) -> str:
    """Nothing is cut, and a margin keeps the model's text from passing for ours."""
    lines = [f"  │ {line}" for line in visible(details_of(wait)).split("\n")] if details_of(wait) else []
    return "\n".join([headline_of(wait), *lines, *remarks_on(wait)])


def headline_of(wait: Wait) -> str:
    return "The agent asks:" if wait.kind is WaitKind.INPUT else wait.prompt


def details_of(wait: Wait) -> str:
    if wait.kind is WaitKind.INPUT:
        return "\n".join([wait.prompt, *(f"{n}. {choice}" for n, choice in enumerate(wait.choices, 1))])
    arguments = [
        f"{name}: {json.dumps(value, ensure_ascii=False)}"
        for name, value in (wait.arguments or {}).items()
        if not _is_previewed(wait, name, value)
    ]
    return "\n\n".join(filter(None, ["\n".join(arguments), (wait.preview or "").rstrip("\n")]))


def remarks_on(wait: Wait) -> list[str]:
    remarks = [f"It expires at {wait.deadline}."] if wait.deadline else []
    if wait.kind is WaitKind.APPROVAL:
        always = f"Always (session or workspace) would allow {describe_rule(wait)}."
        remarks.append(always if wait.rememberable else "No saved rule can match this command, so there is no always.")
    return remarks


def describe_rule(rule: Rule | Wait) -> str:
    """What a saved approval covers, or would."""
    caution = f" ({rule.caution.partition(':')[0]})" if rule.caution and rule.tool != "fetch" else ""
    return _describe_grants(rule.tool, rule.grants) + caution


def _describe_grants(tool: str | None, grants: Sequence[str]) -> str:
    if not grants:
        return f"every call of `{tool}`"
    if tool == "fetch":
        return f"fetching from {', '.join(grants)}"
    if tool == "git":
        return ", ".join(f"`git {grant}{'' if ' ' in grant or grant == 'push' else ' …'}`" for grant in grants)
    return ", ".join(f"exactly `{grant[:-2]}`" if grant.endswith(" $") else f"`{grant} …`" for grant in grants)


def _is_previewed(wait: Wait, name: str, value: object) -> bool:
    """A preview may be cut, or empty for a binary file, so an argument is left out only if it is really there."""
    if name not in _PREVIEWED.get(wait.tool or "", ()) or not wait.preview or not isinstance(value, str):
        return False
    return all(line in wait.preview for line in value.splitlines())


def reply_prompt(wait: Wait) -> str:
    match wait.kind:
        case WaitKind.APPROVAL if not wait.rememberable:
            return "Approve? [y]es, or [n]o REASON: "
        case WaitKind.APPROVAL:
            return "Approve? [y]es, [n]o REASON, or always in this [s]ession or [w]orkspace: "
        case WaitKind.INPUT:
            return "Answer, or a number: " if wait.choices else "Answer: "
        case WaitKind.RECONCILIATION:
            return "[y]es, or [n]o to let it run again: "
        case WaitKind.BUDGET:
            assert wait.shortfall is not None
            return f"New total for {wait.shortfall.limit} (at least {wait.shortfall.needed:.10g}): "


def reply_examples(wait: Wait) -> list[str]:
    """As they would be typed in a shell."""
    match wait.kind:
        case WaitKind.APPROVAL:
            return ["approve", "deny"]
        case WaitKind.INPUT:
            return [shlex.quote("YOUR ANSWER")]
        case WaitKind.RECONCILIATION:
            return ["yes", "no"]
        case WaitKind.BUDGET:
            assert wait.shortfall is not None
            return [f"{wait.shortfall.limit}={max(wait.shortfall.needed, 2 * wait.shortfall.allowed):.15g}"]


def parse_reply(wait: Wait, reply: str) -> dict[str, Any]:
    """The fields of the answer. Raises InvalidRequest."""
    reply = reply.strip()
    if wait.kind is WaitKind.INPUT:
        numbered = {str(number): choice for number, choice in enumerate(wait.choices, 1)}
        return {"answer": reply if reply in wait.choices else numbered.get(reply, reply)}
    if wait.kind is WaitKind.BUDGET:
        assert wait.shortfall is not None
        return {"budget": parse_budget(reply if "=" in reply else f"{wait.shortfall.limit}={reply}")}
    first, _, rest = reply.partition(" ")
    word, reason = first.lower().rstrip(",.:"), rest.strip() or None
    if wait.kind is WaitKind.RECONCILIATION:
        if word in (*YES, *_NO):
            return {"happened": word in YES, "reason": reason}
        raise InvalidRequest("reply `yes` if it took effect, or `no` if it did not")
    if word in (*_NO, "deny"):
        return {"decision": "deny", "reason": reason}
    # "yes, but only to Ann" is not an approval of this call.
    if word in (*YES, "approve") and not reason:
        return {"decision": "approve"}
    for scope in ("session", "workspace"):
        if word in (scope, scope[0]) and not reason:
            return {"decision": "approve", "remember": scope}
    raise InvalidRequest("reply `approve`, `session`, `workspace`, or `deny` with a reason if you like")


def parse_budget(text: str) -> dict[str, float]:
    """`calls=20,usd=0.5`. The names are checked with the request."""
    limits: dict[str, float] = {}
    for part in re.split(r"[,\s]+", re.sub(r"\s*=\s*", "=", text).strip(", ")):
        name, _, figure = part.partition("=")
        if not re.fullmatch(r"\$?(\d[\d_]*\.?\d*|\.\d+)(e[+-]?\d{1,2})?", figure):
            raise InvalidRequest(f"a budget is like calls=20,tokens=500000,usd=0.5,seconds=600, not {text!r}")
        number = float(figure.lstrip("$").replace("_", ""))
        limits[name] = int(number) if number.is_integer() else number
    return limits

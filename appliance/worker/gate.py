"""What stands between a proposed call and its intent: parsing, authorization and approval.

It is passed again whenever a run resumes, so an approval holds only while everything that it bound does.
"""

import functools
from collections.abc import Callable
from typing import Any

import attrs
import msgspec
import trio

from appliance.domain.actions import Action, ActionStatus, Conduct, Effect, Evaluation, Receipt
from appliance.domain.codec import digest, to_json
from appliance.domain.errors import ToolError
from appliance.domain.requests import Permission
from appliance.domain.waits import Wait, WaitKind, WaitStatus, wait_about
from appliance.storage import rules, waits
from appliance.storage.lease import Change
from appliance.tools.calling import call
from appliance.tools.definition import Hook, Tool
from appliance.tools.desk import Desk
from appliance.worker.active import ActiveRun
from appliance.worker.outputs import as_text, cut, describe
from appliance.worker.policy import Rule

HOOK_TIMEOUT = 30.0
_PREVIEW_CHARACTERS = 200_000
_BY_PERMISSION = {permission: Evaluation(True, f"permission {permission}") for permission in Permission}


@attrs.frozen
class Allowed:
    action: Action
    tool: Tool
    arguments: dict[str, Any]
    conduct: Conduct
    desk: Desk | None
    evaluation: Evaluation


@attrs.frozen
class Refused:
    receipt: Receipt
    evaluation: Evaluation | None = None


@attrs.frozen
class Gated:
    wait: Wait
    is_new: bool
    # Voids an approval that no longer fits.
    changes: tuple[Change, ...] = ()


class HookFailed(Exception):
    def __init__(self, role: str, message: str, *, deliberate: bool = False) -> None:
        super().__init__(message)
        self.role = role
        self.deliberate = deliberate


async def evaluate(run: ActiveRun, action: Action, tailored: Tool | None = None) -> Allowed | Refused | Gated:
    """`tailored` is the action's tool, with the conduct and the preview of this one call."""
    parsed = parse(run, action)
    if isinstance(parsed, Refused):
        return parsed
    tool, arguments = tailored or parsed[0], parsed[1]
    conduct, desk = tool.usual_conduct, None
    if tool.conduct:
        try:
            desk = await run.desk(tool)
            desk.for_code = bool(action.cell)
            conduct = tool.conduct(desk, arguments)
        except (ToolError, OSError) as error:
            return _invalid(str(error))
    # An obligation's command is the caller's own, and in a read-only run it finds the workspace read-only.
    writes = conduct.effect is not Effect.READ and not (action.check and conduct.effect is Effect.WORKSPACE)
    if writes and run.permission is Permission.READ:
        return _denied("permission read", "this run may only read.")
    allowed = Allowed(action, tool, arguments, conduct, desk, _BY_PERMISSION[run.permission])
    try:
        for said in await _verdicts(run, "authorize", run.policy.authorize, tool.authorize, allowed):
            # Text is a reason, and a reason is for a refusal.
            if not said or isinstance(said, str):
                return _denied("authorize", said or "this call is not authorized.")
        always = tool.approval is True or conduct.caution or (writes and run.permission is Permission.ASK)
        hook = tool.approval if callable(tool.approval) else None
        if always or any(await _verdicts(run, "approval", run.policy.approval, hook, allowed)):
            return await _approval(run, allowed)
    except HookFailed as failure:
        # A built-in tool's preview finds what the call itself would have: that is a failure, and nobody's refusal.
        mistaken = desk and failure.deliberate and failure.role == "preview"
        return _invalid(str(failure)) if mistaken else _denied("a failed check", str(failure))
    return allowed


def parse(run: ActiveRun, action: Action) -> tuple[Tool, dict[str, Any]] | Refused:
    if (tool := run.kit.tools.get(action.name)) is None:
        return _invalid(f"there is no tool `{action.name[:100]}`. The tools are: {', '.join(run.kit.tools)}.")
    if isinstance(action.arguments, str):
        return _invalid(f"the arguments are not a JSON object. Send one that fits {to_json(tool.spec.parameters)}")
    try:
        return tool, tool.signature.parse(action.arguments)
    except msgspec.ValidationError as error:
        return _invalid(f"invalid arguments: {str(error)[:1000]}. The schema is {to_json(tool.spec.parameters)}")


async def run_hook(
    run: ActiveRun, role: str, hook: Callable[[], Any], *, on_asyncio: bool = False, seconds: float = HOOK_TIMEOUT
) -> Any:
    # A hook may be slow, or may kill the process: the model's reply should not wait for it.
    await run.lease.flush()
    try:
        with trio.fail_after(seconds):
            return await call(hook, on_asyncio=on_asyncio)
    except trio.TooSlowError:
        raise HookFailed(role, f"its {role} check took more than {seconds:g} s.") from None
    except ToolError as error:
        raise HookFailed(role, str(error), deliberate=True) from None
    except Exception as error:
        raise HookFailed(role, f"its {role} check failed: {describe(error)}") from None


async def _verdicts(run: ActiveRun, role: str, rule: Rule | None, hook: Hook | None, proposed: Allowed) -> list[Any]:
    """What the policy's rule and the tool's own hook say of a call."""
    if not (rule or hook):
        return []
    ctx, verdicts = run.context.for_action(proposed.action.id, desk=proposed.desk), []
    if rule:
        verdicts.append(await run_hook(run, role, functools.partial(rule, ctx, proposed.tool.name, proposed.arguments)))
    if hook:
        verdicts.append(await run_hook(run, role, hook(ctx, proposed.arguments), on_asyncio=proposed.tool.on_asyncio))
    return verdicts


async def _approval(run: ActiveRun, proposed: Allowed) -> Allowed | Gated:
    lease, action, tool, conduct = run.lease, proposed.action, proposed.tool, proposed.conduct
    # A rule for sandboxed use says nothing of the network, and neither says anything of unsandboxed use.
    contract = digest(tool.contract, conduct.caution) if conduct.caution else tool.contract
    asked = [w for w in run.conversation.waits if w.action_id == action.id and w.kind is WaitKind.APPROVAL]
    latest = asked[-1] if asked and (asked[-1].approved or asked[-1].status is WaitStatus.OPEN) else None
    saved = await lease.store.read(rules.find, lease.run, lease.session, contract)
    grants = [grant for rule in saved for grant in rule.grants]
    covered = bool(saved) and (tool.admits is None or tool.admits(grants, proposed.arguments))
    if covered and not (latest and latest.approved):
        return attrs.evolve(proposed, evaluation=Evaluation(True, saved[-1].id if len(saved) == 1 else "saved rules"))
    preview = None
    if tool.preview:
        hook = tool.preview(run.context.for_action(action.id, desk=proposed.desk), proposed.arguments)
        preview = as_text(await run_hook(run, "preview", hook, on_asyncio=tool.on_asyncio))
    binding = digest(lease.run.principal, action.id, action.arguments, lease.run.version, contract, preview)
    if latest and latest.approved and (latest.binding == binding or covered):
        basis = f"approved by {latest.answered_by}" if latest.binding == binding else saved[-1].id
        return attrs.evolve(proposed, evaluation=Evaluation(True, basis))
    if latest and latest.binding == binding:
        return Gated(latest, is_new=False)
    prompt = f"Allow `{tool.name}`{f' ({conduct.caution})' if conduct.caution else ''}?"
    if latest:
        prompt += " What it would do has changed since you were asked."
    shown = preview and cut(preview, _PREVIEW_CHARACTERS)
    details: dict[str, Any] = {"preview": shown, "contract": contract, "binding": binding, "caution": conduct.caution}
    details |= {"grants": conduct.grants, "rememberable": tool.admits is None or bool(conduct.grants)}
    wait = wait_about(action, WaitKind.APPROVAL, lease.run.id, lease.run.session_id, prompt, **details)
    void = (functools.partial(waits.void, wait_id=latest.id),) if latest else ()
    return Gated(wait, is_new=True, changes=void)


def withdraw_request(run: ActiveRun, action: Action) -> list[Change]:
    """For an action whose approval, already asked for, is not needed after all."""
    wait = run.conversation.open_wait(action)
    if wait is None:
        return []
    run.conversation.waits.remove(wait)
    return [functools.partial(waits.void, wait_id=wait.id)]


def _invalid(problem: str) -> Refused:
    return Refused(Receipt(ActionStatus.FAILED, f"Not run: {problem}"))


def _denied(basis: str, reason: str) -> Refused:
    return Refused(Receipt(ActionStatus.DENIED, f"Not run: {reason}"), Evaluation(False, basis))

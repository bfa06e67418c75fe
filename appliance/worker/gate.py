"""What stands between a proposed call and its intent: parsing, authorization and approval.

It is passed again whenever a run resumes, so an approval holds only while everything that it bound does.
"""

import functools
from collections.abc import Callable
from typing import Any

import attrs
import msgspec
import trio

from appliance.domain.actions import Action, ActionStatus, Effect, Evaluation, Receipt
from appliance.domain.codec import digest, to_json
from appliance.domain.errors import ToolError
from appliance.domain.requests import Permission
from appliance.domain.waits import Wait, WaitKind, WaitStatus, wait_about
from appliance.storage import rules, waits
from appliance.storage.lease import Change
from appliance.tools.calling import call
from appliance.tools.definition import Hook, Tool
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
    pass


async def evaluate(run: ActiveRun, action: Action) -> Allowed | Refused | Gated:
    parsed = parse(run, action)
    if isinstance(parsed, Refused):
        return parsed
    tool, arguments = parsed
    writes = tool.effect is not Effect.READ
    if writes and run.permission is Permission.READ:
        return _denied("permission read", "this run may only read.")
    allowed = Allowed(action, tool, arguments, _BY_PERMISSION[run.permission])
    try:
        if not all(await _verdicts(run, "authorize", run.policy.authorize, tool.authorize, allowed)):
            return _denied("authorize", "this call is not authorized.")
        always = tool.approval is True or (writes and run.permission is Permission.ASK)
        hook = tool.approval if callable(tool.approval) else None
        if always or any(await _verdicts(run, "approval", run.policy.approval, hook, allowed)):
            return await _approval(run, action, tool, arguments)
    except HookFailed as failure:
        return _denied("a failed check", str(failure))
    return allowed


def parse(run: ActiveRun, action: Action) -> tuple[Tool, dict[str, Any]] | Refused:
    if (tool := run.toolbox.tools.get(action.name)) is None:
        return _invalid(f"there is no tool `{action.name[:100]}`. The tools are: {', '.join(run.toolbox.tools)}.")
    if isinstance(action.arguments, str):
        return _invalid(f"the arguments are not a JSON object. Send one that fits {to_json(tool.spec.parameters)}")
    try:
        return tool, tool.signature.parse(action.arguments)
    except msgspec.ValidationError as error:
        return _invalid(f"invalid arguments: {str(error)[:1000]}. The schema is {to_json(tool.spec.parameters)}")


async def run_hook(run: ActiveRun, role: str, hook: Callable[[], Any], *, on_asyncio: bool = False) -> Any:
    # A hook may be slow, or may kill the process: the model's reply should not wait for it.
    await run.lease.flush()
    try:
        with trio.fail_after(HOOK_TIMEOUT):
            return await call(hook, on_asyncio=on_asyncio)
    except trio.TooSlowError:
        raise HookFailed(f"its {role} check took more than {HOOK_TIMEOUT:g} s.") from None
    except ToolError as error:
        raise HookFailed(str(error)) from None
    except Exception as error:
        raise HookFailed(f"its {role} check failed: {describe(error)}") from None


async def _verdicts(run: ActiveRun, role: str, rule: Rule | None, hook: Hook | None, proposed: Allowed) -> list[bool]:
    """What the policy's rule and the tool's own hook say of a call."""
    if not (rule or hook):
        return []
    ctx, verdicts = run.context.for_action(proposed.action.id), []
    if rule:
        verdicts.append(await run_hook(run, role, functools.partial(rule, ctx, proposed.tool.name, proposed.arguments)))
    if hook:
        verdicts.append(await run_hook(run, role, hook(ctx, proposed.arguments), on_asyncio=proposed.tool.on_asyncio))
    return verdicts


async def _approval(run: ActiveRun, action: Action, tool: Tool, arguments: dict[str, Any]) -> Allowed | Gated:
    lease = run.lease
    preview = None
    if tool.preview:
        hook = tool.preview(run.context.for_action(action.id), arguments)
        preview = as_text(await run_hook(run, "preview", hook, on_asyncio=tool.on_asyncio))
    binding = digest(lease.run.principal, action.id, action.arguments, lease.run.version, tool.contract, preview)
    asked = [wait for wait in run.conversation.waits if wait.action_id == action.id and wait.kind is WaitKind.APPROVAL]
    latest = asked[-1] if asked and (asked[-1].approved or asked[-1].status is WaitStatus.OPEN) else None
    if latest and latest.binding == binding and latest.approved:
        return Allowed(action, tool, arguments, Evaluation(True, f"approved by {latest.answered_by}"))
    if rule := await lease.store.read(rules.find, lease.run, lease.session, tool.contract):
        return Allowed(action, tool, arguments, Evaluation(True, rule))
    if latest and latest.binding == binding:
        return Gated(latest, is_new=False)
    prompt = f"Allow `{tool.name}`?" + (" What it would do has changed since you were asked." if latest else "")
    shown = preview and cut(preview, _PREVIEW_CHARACTERS)
    details = {"preview": shown, "contract": tool.contract, "binding": binding}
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

"""From what a tool returned to what is recorded. Output is cut once, here."""

import functools

import attrs
import msgspec

from appliance.domain.actions import ActionStatus, Receipt
from appliance.domain.codec import to_json, well_formed
from appliance.domain.errors import ToolError
from appliance.storage import pages
from appliance.storage.lease import Change

MAX_KEPT_CHARACTERS = 64_000_000
_ERROR_CHARACTERS = 4000


def as_text(value: object) -> str:
    if isinstance(value, str):
        return well_formed(value)
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if value is None:
        return "Done."
    try:
        return to_json(msgspec.to_builtins(value, enc_hook=str, str_keys=True))
    except (TypeError, ValueError, RecursionError, OverflowError):
        return well_formed(str(value))


def describe(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    if isinstance(error, ToolError):
        return well_formed(str(error))
    text = f"{type(error).__name__}: {error}"
    if "no running event loop" in text or "unrecognized yield message" in text:
        text += ' (A tool that uses asyncio libraries is declared with loop="asyncio".)'
    if 'near "%": syntax error' in text:
        text += " (On SQLite a placeholder is ?, not %s.)"
    return cut(well_formed(text), _ERROR_CHARACTERS)


def cut(text: str, limit: int, advice: str = "") -> str:
    """The head and the tail, with a count of what is left out."""
    if len(text) <= limit:
        return text
    head = limit * 3 // 4
    return f"{text[:head]}\n[… {len(text) - limit:,} characters left out{advice} …]\n{text[len(text) - limit + head :]}"


def within_limit(action_id: str, receipt: Receipt, limit: int, slack: int = 0) -> tuple[Receipt, list[Change]]:
    """The receipt as it is recorded, and the change that keeps a longer output for paging."""
    text = receipt.output
    if len(text) <= limit + slack or receipt.status is ActionStatus.UNKNOWN:
        return receipt, []
    kept = [text[start : start + limit] for start in range(0, min(len(text), MAX_KEPT_CHARACTERS), limit)]
    extent = "whole result" if len(text) <= MAX_KEPT_CHARACTERS else f"first {len(kept) * limit:,} characters"
    advice = f". For the {extent}, call read_output with id {to_json(action_id)} and page 1 to {len(kept)}"
    keep = functools.partial(pages.save, action_id=action_id, encoded=pages.encode(kept))
    return attrs.evolve(receipt, output=cut(text, limit, advice)), [keep]

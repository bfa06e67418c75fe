"""A user's tools file."""

import sqlite3

from appliance import OutcomeUnknown, ToolContext, tool


@tool(effect="transaction")
def add_note(ctx: ToolContext, text: str) -> str:
    mark = "?" if isinstance(ctx.db, sqlite3.Connection) else "%s"
    ctx.db.execute(f"insert into notes values ({mark})", [text])
    return "saved"


@tool(approval=True, preview=lambda to: f"A mail to {to}")
def send(to: str) -> str:
    print("a tool's own print")
    return f"sent to {to}"


@tool
def flaky() -> str:
    raise OutcomeUnknown("the reply was lost")


@tool(effect="read")
def hostile() -> str:
    raise ValueError("\x1b]0;title\x07")

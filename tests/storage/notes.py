"""A product's own table beside ours, and a transactional tool that writes to it."""

import sqlite3
from typing import Any

from appliance import ToolContext, tool
from appliance.eval import Message, ToolCall
from tests.support.sql import query


def create_notes(database: str) -> None:
    # No unique key, so that a doubled write shows.
    query(database, "create table notes (text text not null)")


def read_notes(database: str) -> list[str]:
    return sorted(text for (text,) in query(database, "select text from notes"))


def insert_note(connection: Any, text: str) -> None:
    mark = "?" if isinstance(connection, sqlite3.Connection) else "%s"
    connection.execute(f"insert into notes values ({mark})", [text])


@tool(effect="transaction")
def add_note(ctx: ToolContext) -> str:
    """Save the run's id."""
    insert_note(ctx.db, ctx.run_id)
    return "saved"


def call_named_tool(messages: list[Message]) -> ToolCall | str:
    """A script that calls the tool whose name is the request, and answers with its result."""
    return messages[-1].text if messages[-1].role == "tool" else ToolCall(messages[-1].text)

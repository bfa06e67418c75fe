"""The agent's tools for notes_app.py. The appliance loads this file."""

from appliance import ToolContext, tool


@tool(effect="transaction")
def add_note(ctx: ToolContext, text: str) -> str:
    """File a note on the ticket."""
    # The ticket comes from the request, never from the model.
    ctx.db.execute("insert into notes values (%s, %s)", [ctx.metadata["ticket"], text])
    return "filed"

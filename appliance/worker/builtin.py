"""Tools that the runtime itself answers. These functions only give them their schemas."""

from appliance.tools.definition import tool


@tool(effect="read")
def ask(question: str, choices: list[str] | None = None) -> None:
    """Ask the user a question and wait for the answer. Only for what you cannot find out or decide."""


@tool(effect="read")
def read_output(id: str, page: int) -> None:
    """Read one page of a tool result that was cut for length."""


BUILT_IN = {builtin.name: builtin for builtin in (ask, read_output)}

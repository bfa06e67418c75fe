"""Tools that the runtime itself answers. These functions only give them their schemas."""

from typing import Literal

from appliance.domain.teams import Task, Verdict
from appliance.tools.definition import tool


@tool(effect="read")
def ask(question: str, choices: list[str] | None = None) -> None:
    """Ask the user a question and wait for the answer. Only for what you cannot find out or decide."""


@tool(effect="read")
def read_output(id: str, page: int) -> None:
    """Read one page of a tool result that was cut for length."""


@tool(effect="read")
def delegate(tasks: list[Task]) -> None:
    """Hand tasks to other agents, which work side by side in this workspace.

    Each starts once the tasks in its `after` have succeeded, and gets their results. It sees nothing of
    this conversation, so its `brief` must say what to do, what it needs to know, and what done means.
    `role` is `worker`, or `researcher` for reading only. `write` lists the only files and folders ("src/")
    that it may change, and tasks whose lists overlap take turns. Without `write` it may change whatever
    you may, even while others do. With `review`, a reviewer must pass its work.
    This returns at once, and can be called again to add tasks. End your turn to wait for the results.
    """


@tool(effect="read")
def task(id: str, action: Literal["retry", "cancel"], advice: str = "") -> None:
    """Retry one of your tasks that failed, from where it stopped and with your `advice`; or cancel one."""


@tool(effect="read")
def message(to: str, text: str) -> None:
    """Write to one of your tasks or a fellow task, by its id, or to your `leader`.

    It is read at their next turn. This does not wait for a reply, and a task that has ended gets none.
    """


@tool(effect="read")
def verdict(verdict: Verdict, evidence: str | list[str], suggestions: str | list[str] = "") -> None:
    """End your review: `pass`, `fail` (say in `suggestions` what to change), or `blocked` if you cannot judge."""


@tool(effect="read")
def memory_search(query: str, scope: str | None = None, limit: int = 5) -> None:
    """Search the notes that were saved in earlier sessions. Do so before you say that you do not know something.

    It matches words, not meanings: if nothing comes, try the words that a note about it would have.
    """


@tool(effect="read")
def memory_read(path: str, scope: str | None = None, start: int = 0) -> None:
    """Read a whole memory document, or a long one from the character `start`."""


@tool(effect="transaction")
def memory_write(
    path: str,
    body: str,
    scope: str | None = None,
    core: bool | None = None,
    expected_version: int | None = None,
    expires_in_days: float | None = None,
) -> None:
    """Save a Markdown note for later sessions, one topic to a path, like `people/ana.md`. Never save credentials.

    It replaces the path's text, so search first, and give the version that you read as `expected_version`.
    By default it is this user's own. The scopes `workspace`, `agent` and `tenant` are shared with others, and a
    `core` note is in every prompt: the user must approve those.
    """


@tool(effect="transaction")
def memory_forget(path: str, scope: str | None = None) -> None:
    """Erase a memory document and its history for good, when the user wants it forgotten. To correct one, write it."""


ALWAYS = (ask, read_output)
TEAMWORK = (delegate, task, message, verdict)
MEMORY = (memory_search, memory_read, memory_write, memory_forget)

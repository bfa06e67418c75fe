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
def verdict(verdict: Verdict, evidence: str, suggestions: str | list[str] = "") -> None:
    """End your review: `pass`, `fail` (say in `suggestions` what to change), or `blocked` if you cannot judge."""


ALWAYS = (ask, read_output)
TEAMWORK = (delegate, task, message, verdict)

"""A team is a tree of runs in one session. These are its rules; a task is a run like any other."""

import enum
import graphlib
import posixpath
import re
from collections.abc import Collection, Iterable, Sequence

import attrs

from appliance.domain.errors import ToolError
from appliance.domain.requests import Permission, as_permission

MAX_TASKS = 1000
MAX_DEPTH = 3
MAX_SCOPES = 64

LEADER = "leader"
WORKER = "worker"
RESEARCHER = "researcher"
REVIEWER = "reviewer"

_TASK_ID = re.compile(r"[\w-]{1,40}")


@attrs.frozen(kw_only=True)
class Role:
    """What a task is given. It only ever narrows what the task's parent has."""

    instructions: str | None = None
    model: str | None = None
    tools: tuple[str, ...] | None = None
    permission: Permission | None = attrs.field(default=None, converter=as_permission)


@attrs.frozen
class Task:
    id: str
    title: str
    brief: str
    role: str = WORKER
    after: list[str] = attrs.Factory(list)
    write: list[str] | None = None
    review: bool = False


class Verdict(enum.StrEnum):
    PASS = "pass"
    FAIL = "fail"
    BLOCKED = "blocked"


@attrs.frozen
class Review:
    # The turn whose answer is under review.
    turn: int
    reviewer: str
    # None while it is under way. A reviewer that ends without a verdict gives `blocked`.
    verdict: Verdict | None = None
    evidence: str = ""
    suggestions: str = ""


def task_run_id(parent_id: str, task_id: str) -> str:
    return f"{parent_id}:{task_id}"


def task_id_in(run_id: str) -> str:
    return run_id.rpartition(":")[2]


def is_task_id(value: str) -> bool:
    return _TASK_ID.fullmatch(value) is not None and value != LEADER


def in_order(tasks: Sequence[Task], roles: Collection[str]) -> list[Task]:
    """The tasks, each after those among them that it depends on. Raises ToolError with what to fix."""
    if not 0 < len(tasks) <= MAX_TASKS:
        raise ToolError(f"Give from 1 to {MAX_TASKS} tasks.")
    by_id: dict[str, Task] = {}
    for task in tasks:
        for id in (task.id, *task.after):
            if not is_task_id(id):
                raise ToolError(f"{id[:60]!r} is no task id: use up to 40 letters, digits, _ or -, and not `leader`.")
        if by_id.setdefault(task.id, task) is not task:
            raise ToolError(f"Two tasks have the id `{task.id}`.")
        if task.role not in roles:
            raise ToolError(f"Task `{task.id}` has an unknown role. The roles are: {', '.join(roles)}.")
        if task.review and task.role == REVIEWER:
            raise ToolError(f"Task `{task.id}` is itself a review. Put `review` on the task that does the work.")
        if not task.brief.strip():
            raise ToolError(f"Task `{task.id}` needs a brief: it sees nothing of your conversation.")
    try:
        order = graphlib.TopologicalSorter({task.id: task.after for task in tasks}).static_order()
        return [by_id[id] for id in order if id in by_id]
    except graphlib.CycleError as cycle:
        raise ToolError(f"The tasks depend on each other in a cycle: {' → '.join(cycle.args[1])}.") from None


def scopes_of(task: Task, parent: tuple[str, ...] | None) -> tuple[str, ...] | None:
    """The files and folders that a task may write: its own, which must lie within its parent's."""
    if task.write is None:
        return parent
    if len(task.write) > MAX_SCOPES:
        raise ToolError(f"Task `{task.id}` has more than {MAX_SCOPES} write scopes; name their folders instead.")
    scopes = tuple(dict.fromkeys(map(_as_scope, task.write)))
    for scope in scopes:
        if parent is not None and not any(_contains(outer, scope) for outer in parent):
            raise ToolError(f"Task `{task.id}` cannot write {scope!r}: you may write only {list(parent)}.")
    return scopes


def overlap(some: Iterable[str], others: Sequence[str]) -> bool:
    # Folded, because some file systems ignore case.
    pairs = ((one.casefold(), other.casefold()) for one in some for other in others)
    return any(_contains(one, other) or _contains(other, one) for one, other in pairs)


def _as_scope(path: str) -> str:
    """A folder keeps its final slash, which tells it from a file before either exists."""
    plain = re.sub(r"(^|(?<=/))(\*\*/)?\*\*?$", "./", path)
    scope = posixpath.normpath(plain)
    if not path.strip() or scope.startswith("/") or scope.split("/")[0] == ".." or re.search(r"[*?\x00]", scope):
        raise ToolError(
            f"The write scope {path[:200]!r} must be a file or folder relative to the workspace, with no wildcard."
        )
    return f"{scope}/" if plain.endswith("/") and scope != "." else scope


def _contains(outer: str, inner: str) -> bool:
    return outer == "." or f"{inner}/".startswith(f"{outer.rstrip('/')}/")

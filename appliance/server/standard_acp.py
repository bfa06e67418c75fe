"""Our frames as session updates of the standard Agent Client Protocol, version 1. No I/O.

    translator = StandardUpdates(SessionView(session_id))   # one for each session that a client follows
    translator.sent_by_client(run_id)                       # optional: do not echo this run's request
    for update in translator.translate(frame):              # a decoded frame of any kind, in stream order
        notify("session/update", {"sessionId": session_id, "update": update})

Start from a snapshot, which is replayed as the conversation so far, or from seq 0. An editor can only append, so
this remembers what it has told: a further snapshot, a repeated frame or the message after a draft doubles nothing.
Whoever keeps the view up to date by other means calls `describe(changes)` in place of `translate`.
"""

import itertools
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from appliance.domain.actions import ActionStatus
from appliance.domain.runs import ENDED, Status
from appliance.ui.reducer import DRAFTS, OUTPUTS, Changes, Record, SessionView

Update = dict[str, Any]

DISCARDED = "*(Interrupted: the text above is discarded.)*"

# For each built-in tool: its kind, and the argument that says most about a call.
_TOOLS = {
    "read": ("read", "path"),
    "attach": ("read", "path"),
    "write": ("edit", "path"),
    "edit": ("edit", "path"),
    "search": ("search", "pattern"),
    "memory_search": ("search", "query"),
    "shell": ("execute", "command"),
    "python": ("execute", "code"),
    "git": ("execute", "args"),
    "job": ("execute", "id"),
    "fetch": ("fetch", "url"),
    "ask": ("other", "question"),
    "delegate": ("think", ""),
    "verdict": ("think", "verdict"),
}
_CALL_STATUSES = {
    ActionStatus.PENDING: "pending",
    ActionStatus.RUNNING: "in_progress",
    ActionStatus.SUCCEEDED: "completed",
}
_TITLE_LENGTH = 120
# An update replaces a call's whole content, so each piece of live output costs this much.
_LIVE_OUTPUT = 4000
_HUNK = re.compile(r"^@@ -[\d,]+ \+(\d+)[\d,]* @@\n", re.MULTILINE)


class StandardUpdates:
    def __init__(self, view: SessionView) -> None:
        self._view = view
        self._told_messages: set[str] = set()
        # By run: the attempt whose draft is being told, and its text so far.
        self._streamed: dict[str, tuple[int | None, str]] = {}
        # By tool call: a fingerprint of each field as it was last told.
        self._told_calls: dict[str, dict[str, int]] = {}
        self._told_latest: dict[str, Update] = {}
        self._last_reply: Record | None = None
        self._last_speaker: str | None = None

    def sent_by_client(self, run_id: str) -> None:
        """The client shows this request by itself, and is told of its failure in the reply."""
        self._told_messages |= {f"{run_id}.0", f"{run_id}.failure"}

    def translate(self, frame: Mapping[str, Any]) -> list[Update]:
        return self.describe(self._view.apply(frame))

    def describe(self, changes: Changes) -> list[Update]:
        keys = self._everything() if changes.reset else changes.keys
        updates = [update for collection, id in keys for update in self._of_record(collection, id)]
        # After the messages, which end the drafts before these.
        for run_id in [*self._streamed, *self._view.drafts] if changes.reset else changes.ids(DRAFTS):
            updates += self._of_draft(run_id)
        changed = {collection for collection, _ in keys}
        for collection, summarize in (("runs", self._plan), ("usage", self._usage), ("session", self._title)):
            latest = summarize() if collection in changed else None
            if latest and latest != self._told_latest.get(collection):
                self._told_latest[collection] = latest
                updates.append(latest)
        return updates

    def aside(self, text: str) -> list[Update]:
        """A paragraph in the agent's voice that is no message of the session."""
        return list(self._chunk("agent", text, starts_message=True))

    def tool_call(self, id: str) -> Update:
        """All the fields of a call, as `session/request_permission` wants them too."""
        call = self._view.state["tool_calls"][id]
        arguments = call["arguments"] if isinstance(call["arguments"], dict) else {}
        kind, telling = _TOOLS.get(call["name"], ("other", ""))
        task = self._view.state["runs"].get(call["run_id"], {}).get("task_id")
        subject = arguments.get(telling, "")
        words = [f"[{task}]" if task else "", call["name"], *(subject if isinstance(subject, list) else [subject])]
        fields = {"toolCallId": id, "title": _one_line(words), "kind": kind, "rawInput": call["arguments"]}
        fields["status"] = _CALL_STATUSES.get(call["status"], "failed")
        diffs = self._diffs(id, call, arguments)
        paths = {self._absolute(arguments["path"]): None} if telling == "path" and "path" in arguments else {}
        lines = paths | {diff["path"]: line for line, diff in reversed(diffs)}
        fields["locations"] = [{"path": path} | ({"line": line} if line else {}) for path, line in lines.items()]
        text = self._output(id, call)
        fields["content"] = [diff for _, diff in diffs]
        if text and not (diffs and kind == "edit" and fields["status"] != "failed"):
            fields["content"].append({"type": "content", "content": _text(_fenced(text))})
        return fields

    def _everything(self) -> list[tuple[str, str]]:
        """Each root run's records together, and each call after the message that made it."""
        state = self._view.state
        calls: dict[str, list[str]] = {}
        for id in state["tool_calls"]:
            calls.setdefault(id.rpartition(".")[0], []).append(id)
        by_root: dict[str, list[tuple[str, str]]] = {id: [] for id in state["runs"]}
        for id, message in state["messages"].items():
            keys = by_root.setdefault(self._root_of(message["run_id"]), [])
            keys += [("messages", id), *(("tool_calls", call) for call in calls.pop(id, ()))]
        for id in itertools.chain(*calls.values()):
            by_root.setdefault(self._root_of(state["tool_calls"][id]["run_id"]), []).append(("tool_calls", id))
        runs = [key for id, keys in by_root.items() for key in (*keys, ("runs", id))]
        return [*runs, ("usage", ""), ("session", "")]

    def _of_record(self, collection: str, id: str) -> Iterable[Update]:
        if collection == OUTPUTS:
            collection = "tool_calls"
        if (record := self._view.state.get(collection, {}).get(id)) is None:
            return ()
        match collection:
            case "messages":
                return self._of_message(id, record)
            case "tool_calls":
                return self._of_call(id)
            case "waits" | "changes":
                return self._of_call(record.get("action_id", ""))
            case "runs" if record["status"] == Status.FAILED and "parent" not in record and record.get("error"):
                failure = {"run_id": id, "role": "assistant", "text": f"The run failed: {record['error']['message']}"}
                return self._of_message(f"{id}.failure", failure)
        return ()

    def _of_message(self, id: str, message: Record) -> Iterator[Update]:
        run_id, text = message["run_id"], message["text"]
        # What a team says among itself, and the runtime's notes to the model, are not the conversation.
        if id in self._told_messages or self._root_of(run_id) != run_id or "from" in message:
            return
        self._told_messages.add(id)
        if message["role"] == "user":
            yield from self._chunk("user", text, starts_message=True)
        elif message["role"] == "assistant":
            self._last_reply = message if message.get("tokens") else self._last_reply
            if not text.startswith(self._streamed.get(run_id, (None, ""))[1]):
                yield from self._discard(run_id)
            _, streamed = self._streamed.pop(run_id, (None, ""))
            yield from self._chunk("agent", text[len(streamed) :], starts_message=not streamed)

    def _of_draft(self, run_id: str) -> Iterator[Update]:
        draft = self._view.drafts.get(run_id)
        attempt, streamed = self._streamed.get(run_id, (None, ""))
        if draft is None:
            # A snapshot has no drafts, and this one may yet go on.
            booked = self._view.state["usage"].get(run_id, {}).get("calls", 0) >= (attempt or 0)
            if booked or self._view.state["runs"].get(run_id, {}).get("status") != Status.RUNNING:
                yield from self._discard(run_id)
        elif self._root_of(run_id) == run_id:
            if draft.attempt != attempt:
                yield from self._discard(run_id)
                streamed = ""
            self._streamed[run_id] = draft.attempt, max(streamed, draft.text, key=len)
            yield from self._chunk("agent", draft.text[len(streamed) :], starts_message=not streamed)

    def _discard(self, run_id: str) -> Iterator[Update]:
        _, streamed = self._streamed.pop(run_id, (None, ""))
        # Whoever stopped the run knows why its text ends.
        if streamed and self._view.state["runs"].get(run_id, {}).get("status") != Status.CANCELLED:
            yield from self.aside(DISCARDED)

    def _chunk(self, speaker: str, text: str, *, starts_message: bool) -> Iterator[Update]:
        if text:
            # Editors join the chunks of one speaker until something else comes between.
            gap = "\n\n" if starts_message and self._last_speaker == speaker else ""
            self._last_speaker = speaker
            yield {"sessionUpdate": f"{speaker}_message_chunk", "content": _text(gap + text)}

    def _of_call(self, id: str) -> Iterator[Update]:
        if id not in self._view.state["tool_calls"]:
            return
        fields, told = self.tool_call(id), self._told_calls.get(id)
        prints = self._told_calls[id] = {name: hash(repr(value)) for name, value in fields.items()}
        if told is None:
            self._last_speaker = None
            yield {"sessionUpdate": "tool_call", **fields}
        elif news := {name: value for name, value in fields.items() if prints[name] != told[name]}:
            yield {"sessionUpdate": "tool_call_update", "toolCallId": id, **news}

    def _output(self, id: str, call: Record) -> str:
        if live := self._view.outputs.get(id):
            return live.text[-_LIVE_OUTPUT:]
        return call.get("output") or self._preview(id, call)

    def _preview(self, id: str, call: Record) -> str:
        waits = self._view.state["waits"].values() if call["status"] == ActionStatus.PENDING else ()
        return next((wait.get("preview") or "" for wait in waits if wait.get("action_id") == id), "")

    def _diffs(self, id: str, call: Record, arguments: Record) -> list[tuple[int, Update]]:
        """What the call changed or, while it awaits approval, would change; each with its first line."""
        files = self._view.state["changes"].get(id, {}).get("files", ())
        if call["name"] in ("write", "edit") and (preview := self._preview(id, call)):
            files = [{"path": arguments["path"], "diff": preview}]
        return [
            (line, {"type": "diff", "path": self._absolute(file["path"]), "oldText": old, "newText": new})
            for file in files
            for line, old, new in _hunks(file["diff"])
        ]

    def _plan(self) -> Update | None:
        """The tasks of the latest run that has any."""
        tasks = {id: run for id, run in self._view.state["runs"].items() if "parent" in run}
        if not tasks:
            return None
        root = self._root_of(next(reversed(tasks)))
        entries = [_plan_entry(task) for id, task in tasks.items() if self._root_of(id) == root]
        return {"sessionUpdate": "plan", "entries": entries}

    def _usage(self) -> Update | None:
        if (reply := self._last_reply) is None:
            return None
        used = reply["tokens"]["input"] + reply["tokens"]["output"]
        update = {"sessionUpdate": "usage_update", "used": used, "size": reply.get("context_window") or 0}
        # A root run's usage includes its team's.
        costs = [usage["usd"] for id, usage in self._view.state["usage"].items() if self._root_of(id) == id]
        return update if None in costs else update | {"cost": {"amount": round(sum(costs), 9), "currency": "USD"}}

    def _title(self) -> Update | None:
        title = self._view.session.get("title")
        return {"sessionUpdate": "session_info_update", "title": title} if title else None

    def _root_of(self, run_id: str) -> str:
        while parent := self._view.state["runs"].get(run_id, {}).get("parent"):
            run_id = parent
        return run_id

    def _absolute(self, path: object) -> str:
        return posixpath.normpath(posixpath.join(self._view.session.get("workspace") or "", str(path)))


def _fenced(text: str) -> str:
    """Editors render Markdown, and a tool's output must stay text."""
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`{3,}", text))])
    return f"{fence}\n{text.removesuffix(chr(10))}\n{fence}"


def _text(text: str) -> Update:
    return {"type": "text", "text": text}


def _one_line(words: Iterable[object]) -> str:
    line = " ".join(" ".join(str(word)[: 4 * _TITLE_LENGTH] for word in words).split())
    return line if len(line) <= _TITLE_LENGTH else line[: _TITLE_LENGTH - 1] + "…"


def _plan_entry(task: Record) -> Update:
    status = task["status"]
    started = "pending" if status == Status.QUEUED or task.get("blocked") else "in_progress"
    # The protocol has no status for a task that ended badly.
    remark = f" ({status})" if status in (Status.FAILED, Status.CANCELLED) else ""
    state = "completed" if status in ENDED else started
    return {"content": task["title"] + remark, "priority": "medium", "status": state}


def _hunks(diff: str) -> Iterator[tuple[int, str | None, str]]:
    """A unified diff's hunks: the first line, the old text (None for a new file) and the new text."""
    head, *parts = _HUNK.split(diff)
    for line, body in zip(parts[::2], parts[1::2], strict=True):
        lines = re.findall(r"([ +-])(.*(?:\n(?!\\))?)(?:\n\\.*\n?)?", body)
        old, new = ("".join(text for sign, text in lines if sign != other) for other in "+-")
        yield max(1, int(line)), None if head.startswith("--- /dev/null") else old, new

import acp.schema
import pytest

from appliance.sandbox.files.diffs import diff
from appliance.server.standard_acp import DISCARDED, StandardUpdates
from appliance.ui import SessionView
from tests.ui.frames import RUN, booked, call, draft, event, message, output, snapshot


def told(*frames):
    translator = StandardUpdates(SessionView("s"))
    updates = [update for frame in frames for update in translator.translate(frame)]
    for update in updates:
        acp.schema.SessionNotification.model_validate({"sessionId": "s", "update": update})
    return updates


def chunks(*frames):
    return [update["content"]["text"] for update in told(*frames) if update["sessionUpdate"].endswith("chunk")]


def test_neither_a_resent_draft_nor_a_new_snapshot_nor_the_message_doubles_text():
    reply = {"r.1": message("Hello there.")}
    frames = [snapshot(), draft(0, "Hel"), draft(0, "Hello"), snapshot(), draft(0, "Hello th")]
    frames += [event(11, messages=reply, usage=booked(1)), snapshot(11, messages=reply)]
    assert chunks(*frames) == ["Hel", "lo", " th", "ere."]


def test_the_text_of_a_failed_attempt_is_marked_as_discarded():
    frames = [snapshot(), draft(0, "Hel"), event(11, usage=booked(1)), draft(0, "Hello", attempt=2)]
    assert "".join(chunks(*frames)) == f"Hel\n\n{DISCARDED}\n\nHello"


def test_a_snapshot_is_replayed_run_by_run_with_each_call_after_its_message():
    messages = {"r.0": message("One.", "user"), "q.0": message("Two.", "user", "q"), "r.1": message("Looking.")}
    messages |= {"r.note": message("For the model.", "system"), "r.2": message("Found.")}
    updates = told(snapshot(runs={"r": RUN, "q": RUN}, messages=messages, tool_calls={"r.1.0": call(command="ls")}))
    shown = [update.get("title") or update["content"]["text"] for update in updates]
    assert shown == ["One.", "Looking.", "shell ls", "Found.", "Two."]


def test_a_team_is_a_plan_and_its_talk_is_left_out():
    tasks = {f"r:{id}": RUN | {"parent": "r", "task_id": id, "title": id.title(), "status": "queued"} for id in "ab"}
    updates = told(
        snapshot(runs={"r": RUN} | tasks, messages={"r:a.0": message("A brief.", "user", "r:a")}),
        event(11, runs={"r:a": {"status": "running"}}, tool_calls={"r:a.1.0": call("read", run_id="r:a", path="x")}),
        draft(0, "Thinking aloud.", run_id="r:a"),
        event(12, runs={"r:a": {"status": "failed"}}),
    )
    assert [update["sessionUpdate"] for update in updates] == ["plan", "tool_call", "plan", "plan"]
    assert (updates[1]["title"], updates[1]["locations"]) == ("[a] read x", [{"path": "/project/x"}])
    assert [(entry["content"], entry["status"]) for entry in updates[3]["entries"]] == [
        ("A (failed)", "completed"),
        ("B", "pending"),
    ]


def test_output_is_shown_as_it_grows_and_cannot_break_out_as_markdown():
    *_, update = told(snapshot(tool_calls={"r.1.0": call()}), output(0, "```\n![](x)"))
    assert update["content"] == [{"type": "content", "content": {"type": "text", "text": "````\n```\n![](x)\n````"}}]


@pytest.mark.parametrize(
    ("old", "new"), [(None, "new\n"), ("a\r\n\r\nb", "a\r\n\r\nc"), ("-- x\n", "@@ -1,1 +1,1 @@\n\\ y"), ("gone\n", "")]
)
def test_a_change_is_shown_as_its_old_and_new_text(old, new):
    change = {
        "action_id": "r.1.0",
        "files": [{"path": "f", "diff": diff("f", old and old.encode(), new.encode()).text}],
    }
    *_, update = told(snapshot(tool_calls={"r.1.0": call()}), event(11, changes={"r.1.0": change}))
    assert update["content"] == [{"type": "diff", "path": "/project/f", "oldText": old, "newText": new}]

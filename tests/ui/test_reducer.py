import pytest

from appliance.ui import Draft, OutOfStep
from tests.ui.frames import RUN, booked, call, draft, event, message, output, snapshot, view_of


def test_changes_name_only_the_records_that_an_event_touched():
    view = view_of(snapshot(messages={"r.0": message("Hi.", "user")}))
    changes = view.apply(event(11, messages={"r.1": message("Hello.")}), event(12, runs={"r": {"version": 2}}))
    assert (changes.reset, list(changes.keys)) == (False, [("messages", "r.1"), ("runs", "r")])
    assert view.state["runs"]["r"] == RUN | {"version": 2}


def test_a_repeated_event_changes_nothing_and_a_skipped_one_is_refused():
    view = view_of(snapshot())
    assert not view.apply(event(10, runs={"r": None}))
    with pytest.raises(OutOfStep):
        view.apply(event(12, runs={"r": None}))
    assert (view.seq, list(view.state["runs"])) == (10, ["r"])


def test_a_draft_stands_still_after_a_gap_until_it_is_sent_whole():
    view = view_of(snapshot(), draft(0, "灵"), draft(1, "😀"), draft(5, "lost"))
    assert view.drafts["r"].text == "灵😀"
    view.apply(draft(0, "灵😀 is lost"))
    assert view.drafts["r"].text == "灵😀 is lost"
    view.apply(draft(0, "Anew", attempt=2))
    assert view.drafts["r"] == Draft("Anew", attempt=2)


def test_a_message_ends_its_draft_even_one_that_arrives_late():
    view = view_of(snapshot(), draft(0, "Hel"))
    changes = view.apply(event(11, messages={"r.1": message("Hello.")}, usage=booked(1)), draft(0, "Hello"))
    assert (view.drafts, changes.ids("drafts")) == ({}, ["r"])


def test_a_task_that_spends_its_leaders_budget_leaves_the_leaders_draft_alone():
    view = view_of(snapshot(), draft(0, "Hel"), event(11, "r:task", usage=booked(5)), draft(3, "lo"))
    assert view.drafts["r"].text == "Hello"


def test_a_run_that_stops_has_no_draft_and_no_heartbeat():
    beat = {"kind": "agent_heartbeat", "run_id": "r", "at": "now", "activity": "thinking"}
    view = view_of(snapshot(), draft(0, "Hel"), beat)
    assert view.heartbeats == {"r": {"at": "now", "activity": "thinking"}}
    view.apply(event(11, runs={"r": {"status": "cancelled"}}), beat, draft(0, "Hello"))
    assert (view.drafts, view.heartbeats) == ({}, {})


def test_live_output_keeps_its_tail_until_the_receipt():
    view = view_of(snapshot(tool_calls={"r.1.0": call()}), output(0, "a" * 70_000), output(70_000, "end"))
    kept = view.outputs["r.1.0"]
    assert (kept.end, kept.text[-4:], len(kept.text)) == (70_003, "aend", 64_000)
    view.apply(output(90_000, "later"))
    assert view.outputs["r.1.0"] == Draft("later", 90_000)
    view.apply(event(11, tool_calls={"r.1.0": {"status": "succeeded"}}))
    assert view.outputs == {}


def test_a_page_goes_in_its_place_and_overwrites_nothing_newer():
    view = view_of(snapshot(before=5, messages={id: message("new") for id in ("r.0", "r.8", "r.v2", "r.9")}))
    changes = view.merge(snapshot(messages={id: message("old") for id in ("q.0", "r.0", "r.1", "r.v2")}))
    assert list(view.state["messages"]) == ["q.0", "r.0", "r.1", "r.8", "r.v2", "r.9"]
    assert (view.state["messages"]["r.0"]["text"], changes.ids("messages"), view.before) == (
        "new",
        ["q.0", "r.1"],
        None,
    )


def test_a_patch_to_a_record_older_than_the_snapshot_waits_for_the_rest_of_it():
    view = view_of(snapshot(before=5), event(11, runs={"old": {"delivery": "delivered"}}))
    assert "old" not in view.state["runs"]
    view.merge(snapshot(runs={"old": RUN}))
    assert (view.state["runs"]["old"], view.fragments) == (RUN | {"delivery": "delivered"}, {})

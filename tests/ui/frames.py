"""Frames written by hand, for what is hard to make a server say on cue."""

from appliance.ui import SessionView

RUN = {"status": "running", "delivery": "none", "version": 1}


def snapshot(seq=10, before=None, **state):
    state = {"session": {"s": {"workspace": "/project"}}, "runs": {"r": RUN}} | state
    return {"kind": "session_runtime_state", "session_id": "s", "seq": seq, "before": before, "state": state}


def event(seq, run_id="r", **patch):
    return {"kind": "task_updated", "session_id": "s", "seq": seq, "run_id": run_id, "patch": patch}


def draft(offset, text, attempt=1, run_id="r"):
    return {"kind": "draft", "session_id": "s", "run_id": run_id, "attempt": attempt, "offset": offset, "text": text}


def output(offset, text):
    return {"kind": "draft", "session_id": "s", "run_id": "r", "tool_call": "r.1.0", "offset": offset, "text": text}


def message(text, role="assistant", run_id="r"):
    return {"run_id": run_id, "role": role, "text": text}


def booked(calls):
    return {"r": {"calls": calls, "usd": 0.0}}


def call(name="shell", status="running", run_id="r", **arguments):
    return {"run_id": run_id, "name": name, "status": status, "arguments": arguments}


def view_of(*frames):
    view = SessionView("s")
    view.apply(*frames)
    return view

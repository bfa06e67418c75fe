import threading

from rich.cells import cell_len
from textual import events

from tests.browser import team
from tests.browser.site import says
from tests.models.fake_provider import openai_chunk, openai_stream
from tests.tui.seat import sit


def held(text, release):
    return [openai_chunk(role="assistant", content=text), release, *openai_stream(" The end.")[1:]]


def test_a_reply_streams_and_the_run_is_steered_queued_behind_and_stopped(site):
    never = threading.Event()
    site.script("Write at length.", held("A **bold** start", never))
    site.script("Then this.", says("Heard: Then this."))
    site.script("Shorter.", held("A short start", never))

    async def act(seat):
        seat.enter("Write at length.")
        await seat.sees("A bold start", "busy", "enter steers")
        seat.enter("Shorter.")
        await seat.sees("↳ Shorter.", "A short start", without="A bold start")
        seat.press(*"Then this.", "ctrl+n")
        await seat.sees("Then this.", "○ queued")
        seat.press("escape", "escape")
        await seat.sees("Stopped", "Heard: Then this.", "idle")
        runs = seat.tui.desk.view.state["runs"].values()
        assert [(run["status"], run["version"]) for run in runs] == [("cancelled", 2), ("completed", 1)]

    sit(site, act)


def test_the_composer_takes_lines_pastes_history_and_completions(site):
    async def act(seat):
        seat.press(*"onx", "backspace", "e", "ctrl+j", *"two\\", "enter")
        seat.tui.post_message(events.Paste("three\r\tfour\x07"))
        seat.press("enter")
        await seat.sees("Heard: one", "idle")
        messages = seat.tui.desk.view.state["messages"].values()
        assert [each["text"] for each in messages if each["role"] == "user"] == ["one\ntwo\nthree\n\tfour\\x07"]
        seat.press(*"half", "up")
        await seat.until(lambda: seat.tui.composer.text.startswith("one\n"))
        seat.press("down")
        await seat.until(lambda: seat.tui.composer.text == "half")
        seat.press("ctrl+u", *"/perm", "tab", *"read", "enter")
        await seat.sees("· read ·")
        seat.enter("/nope")
        await seat.sees("There is no command /nope")
        seat.enter("/etc/hosts is odd")
        await seat.sees("Heard: /etc/hosts is odd")
        assert seat.tui.desk.latest_run["permission"] == "read"

    sit(site, act)


def test_a_commands_output_shows_while_it_runs_also_in_a_session_that_was_made_empty(site):
    site.call("POST", "/sessions", id="empty")
    site.script("Build.", says("", ("shell", {"command": "seq 101 110; sleep 600"})))

    async def act(seat):
        await seat.sees("This session works in")
        seat.enter("Build.")
        await seat.sees("6 earlier lines", "│ 110", "running", without="│ 101")
        seat.press("ctrl+o")
        await seat.sees("│ 101")
        seat.enter("/stop")
        await seat.sees("Stopped")

    sit(site, act, "empty")


def test_escapes_and_markup_are_shown_and_wide_characters_line_up(site):
    odd = "\x1b]0;title\x07 [bold red]x[/] <b>y</b> &#x202e;"
    table = "| 名前 | n |\n|---|---|\n| 灵犀灵犀 | 11 |\n| ab | 22 |"
    reply = says(f"{odd} [link](https://example.com/a)\n\n{table}", ("refund", {"order": odd, "amount": 1}))
    run = site.run(site.script(f"Odd {odd}", reply))

    async def act(seat):
        await seat.sees("Approval", "link (https://example.com/a)")
        assert seat.screen.count(r"\x1b]0;title\x07 [bold red]x[/] <b>y</b> &#x202e;") == 2
        assert not set(seat.screen) & set("\x1b\x07\u202e")
        assert {cell_len(line) for line in seat.lines} == {120}
        wide, narrow = (next(line.partition(n)[0] for line in seat.lines if f" {n} " in line) for n in ("11", "22"))
        assert cell_len(wide) == cell_len(narrow)

    sit(site, act, run["session_id"], (120, 30))


def test_a_teams_tasks_reviews_evidence_artifacts_and_changes_can_be_read_and_rewound(site, tmp_path):
    (folder := tmp_path / "project").mkdir()

    async def act(seat):
        for line in ("/permission auto", "/check python3 -B check.py", team.REQUEST):
            seat.enter(line)
        await seat.sees("Satisfied: its checks passed", "✓ command python3 -B check.py", "context 5%", "$0.")
        assert "Leader" not in seat.screen
        seat.press("ctrl+t", "down", "down", "enter")
        await seat.sees("Review: pass", "on a monotonic clock", "7 more lines", without="Leader")
        seat.press("ctrl+o")
        await seat.sees("+        return True", "On disk as written")
        seat.press("ctrl+o", "escape")
        await seat.pilot.resize_terminal(160, 50)
        await seat.sees("Leader", "tests · after limiter, client", "Five tasks are under way.")

        seat.enter("/artifacts")
        await seat.sees("enter chooses", "docs/limits.md")
        seat.press("enter")
        await seat.sees("Save as")
        seat.enter(str(tmp_path))
        await seat.sees("Saved")
        assert (tmp_path / "limits.md").read_text().startswith("# Limits")

        seat.press("ctrl+p")
        await seat.sees("Commands")
        seat.enter("changes")
        await seat.sees("Changes, the latest first", "+class TokenBucket:")
        seat.press("escape")
        for preview, done, exists in (("delete", "↶ rewound", False), ("restore", "undone", True)):
            await seat.sees("connected")
            seat.press("ctrl+u")
            seat.enter("/rewind")
            await seat.sees("Rewind to before")
            seat.press("enter")
            await seat.sees("This would", preview, "check.py")
            assert (folder / "check.py").exists() != exists
            seat.press("y")
            await seat.sees(done, without="↶" if exists else None)
            assert (folder / "check.py").exists() == exists

    sit(site, act, workspace=str(folder))


def test_scrolling_up_reaches_the_start_of_a_session_that_is_longer_than_its_snapshot(site):
    for number in range(60):
        last = site.call("POST", "/runs", text=f"Request {number}.", session_id="long")
    site.settled(last)

    async def act(seat):
        seat.enter("/sessions long")
        await seat.sees("Sessions", "Request 0.")
        seat.press("enter")
        await seat.sees("Heard: Request 59.", "≥$")
        assert seat.tui.desk.view.before
        await seat.until(lambda: seat.press(*["pageup"] * 3) or "Heard: Request 0." in seat.screen)
        await seat.call("POST", "/runs", text="One more.", id="more", session_id="long")
        await seat.until(lambda: "more.1" in seat.tui.desk.view.state["messages"])
        await seat.sees("Heard: Request 0.", "down to the latest")
        seat.press("escape")
        await seat.sees("Heard: One more.")
        await seat.call("DELETE", "/sessions/long")
        await seat.sees("deleted elsewhere", "New session")

    sit(site, act, size=(80, 50))


def test_a_lost_connection_is_shown_and_what_was_typed_meanwhile_is_sent(site):
    async def act(seat):
        await seat.sees("Heard: Before.")
        site.kill()
        await seat.sees("○ reconnecting")
        seat.enter("Meanwhile.")
        await seat.sees("goes out once it is back")
        site.start()
        await seat.sees("● connected", "Heard: Meanwhile.")

    sit(site, act, site.run("Before.")["session_id"])

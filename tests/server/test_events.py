import trio

from appliance.domain.events import apply_patch, empty_state
from appliance.eval import ScriptedModel, ToolCall
from appliance.models.model import Reply
from appliance.server import events as server_events
from tests.server.harness import error_of, in_turn, open_api

SNAPSHOT = "session_runtime_state"


async def test_the_replay_is_exact_and_folds_to_the_snapshot(database):
    async with open_api(database, in_turn(ToolCall("missing"), "Line\u2028one\nand two.")) as api:
        await api.run()
        snapshot = await api.get("/sessions/s")
        async with api.events(0, session="s") as events:
            frames = await events.until("task_completed") + await events.until("session_status_changed")
        assert (
            [frame["id"] for frame in frames]
            == [frame["seq"] for frame in frames]
            == list(range(1, snapshot["seq"] + 1))
        )
        state = empty_state()
        for frame in frames:
            apply_patch(state, frame["patch"])
        assert state == snapshot["state"]
        async with api.events(3, session="s", after=1) as events:
            assert (await events.until("task_completed")) == frames[3:-1]


async def test_a_snapshot_comes_first_and_for_an_unusable_cursor(sqlite_database):
    async with open_api(sqlite_database) as api:
        await api.post("/runs", text="Go.", id="r", session_id="s")
        for cursor in (None, 10**30, -1, "junk"):
            async with api.events(cursor, session="s") as events:
                [snapshot] = await events.until(SNAPSHOT)
                assert snapshot["id"] == snapshot["seq"]
        assert error_of(await api.http.get("/api/v1/events?session=other"))[0] == 404
        assert (await api.http.head("/api/v1/events?session=s")).headers["x-accel-buffering"] == "no"


async def test_drafts_arrive_before_the_reply_ends(sqlite_database):
    seen = trio.Event()

    class Hesitant(ScriptedModel):
        async def generate(self, prompt, on_text):
            on_text("Hel")
            await seen.wait()
            return Reply("Hello.", (), None)

    async with open_api(sqlite_database, Hesitant(None)) as api:
        await api.post("/runs", text="Go.", session_id="s")
        async with api.events(session="s") as events:
            draft = (await events.until("draft"))[-1]
            assert (draft["id"], draft["offset"], draft["text"]) == (None, 0, "Hel")
            seen.set()
            await events.until("task_completed")


async def test_the_stream_of_all_sessions_finds_new_ones(sqlite_database):
    async with open_api(sqlite_database) as api, api.events() as events:
        await api.post("/runs", text="Go.", session_id="new")
        [snapshot] = await events.until(SNAPSHOT)
        assert (snapshot["session_id"], snapshot["id"]) == ("new", None)


async def test_a_quiet_stream_is_kept_alive(sqlite_database, monkeypatch):
    monkeypatch.setattr(server_events, "KEEP_ALIVE_SECONDS", 0.01)
    async with open_api(sqlite_database) as api:
        await api.post("/runs", text="Go.", session_id="s")
        async with api.events(session="s") as events:
            await events.until(SNAPSHOT)
            assert [await anext(events.lines) for _ in range(4)] == ["", ": keep-alive"] * 2


async def test_stopping_ends_streams_and_long_polls_properly(sqlite_database):
    async with open_api(sqlite_database) as api:
        await api.post("/runs", text="Go.", id="r", session_id="s")
        async with api.raw("GET /api/v1/runs/r?wait=600 HTTP/1.1") as poll, api.events(session="s") as events:
            await events.until(SNAPSHOT)
            api.stop()
            assert not [line async for line in events.lines if line.startswith("data")]
            assert b"".join([data async for data in poll]).startswith(b"HTTP/1.1 503")

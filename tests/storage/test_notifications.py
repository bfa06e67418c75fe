"""Between processes, hints alone are enough, and so is the poll alone."""

import pytest
import trio

from appliance import Status
from appliance.eval import ToolCall
from appliance.storage import store
from appliance.storage.postgres import Postgres
from appliance.storage.sqlite import SQLite
from tests.storage.journals import heads_of, read_until
from tests.support.runtime import ME, Hold, happens, open_runtime, turns


@pytest.fixture(params=["every hint dropped", "no poll"])
def one_way_to_hear(request, monkeypatch):
    if request.param == "no poll":
        monkeypatch.setattr(store, "POLL_INTERVAL", 3600)
        return

    async def hear_nothing(*_):
        await trio.sleep_forever()

    monkeypatch.setattr(store, "POLL_INTERVAL", 0.02)
    for dialect in (Postgres, SQLite):
        monkeypatch.setattr(dialect, "listen", hear_nothing)


@pytest.mark.usefixtures("one_way_to_hear")
async def test_requests_answers_cancels_events_and_deliveries_reach_another_process(database):
    hold, delivered = Hold(), []
    script = turns(ToolCall("ask", {"question": "Which?"}), hold)
    async with open_runtime(database, delivery=delivered.append) as front, open_runtime(database, script) as back:
        await front.send()
        async with front.control.follow(ME, "s", after=0) as stream:
            events = await read_until(stream, {"s": 1})
            waiting = await front.settled()
            await front.until(lambda state: state.delivery == "delivered")
            await front.control.answer(ME, waiting.waits[0].id, answer="This.")
            await happens(hold.reached)
            await front.control.cancel(ME, "r")
            await happens(hold.cancelled)
            state = await back.until(lambda state: state.delivery == "delivered")
            events += await read_until(stream, await heads_of(back))

        assert state.status is Status.CANCELLED
        assert events == await back.journal()
        assert [delivery.type for delivery in delivered] == ["run.waiting", "run.cancelled"]

"""A commit whose fate the process cannot know: the journal is consulted, and nothing happens twice."""

from appliance import Unavailable
from appliance.storage.writes import Point
from tests.chaos.faults import play_with, struck_points
from tests.chaos.proxy import open_proxy
from tests.chaos.scenario import Scenario


async def check_unharmed_by(scenario, fault):
    await play_with(scenario, fault)

    await scenario.check_the_end()
    # The process lived, so it had no reason to ask or do anything again.
    for kind in ("replied", "idempotent", "delivered"):
        assert len(scenario.trace.of(kind)) == len(set(scenario.trace.of(kind)))
    # Without a dead worker, it takes a lost claim to put a run back in the queue.
    assert struck_points(scenario) >= set(Point) - {Point.REQUEUE, Point.METER}


async def test_a_commit_that_never_arrived_is_sent_again(database, tmp_path):
    def lose_the_request(commit):
        raise Unavailable("the request was lost")

    await check_unharmed_by(Scenario.on(database, tmp_path), lose_the_request)


async def test_a_commit_that_sqlite_made_but_reported_as_failed_applies_once(sqlite_database, tmp_path):
    def lose_the_reply(commit):
        commit()
        raise Unavailable("the reply was lost")

    await check_unharmed_by(Scenario.on(sqlite_database, tmp_path), lose_the_reply)


async def test_a_commit_whose_reply_is_lost_on_the_wire_applies_once(postgres_database, tmp_path):
    def lose_the_reply(commit):
        proxy.losing_commit_replies = True
        try:
            commit()
        finally:
            proxy.losing_commit_replies = False
        uncut.append(commit)

    uncut = []
    with open_proxy(postgres_database) as proxy:
        await check_unharmed_by(Scenario.on(proxy.url, tmp_path), lose_the_reply)

    assert uncut == []

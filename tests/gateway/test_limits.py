"""A key's limits hold whatever its clients, its processes and its database do."""

import contextlib
import threading
import time
from unittest import mock

import pytest
import trio

from appliance.domain.budgets import Quote
from appliance.domain.errors import Unavailable
from appliance.domain.keys import Period
from appliance.storage import keys
from appliance.storage.writes import Point, Write
from tests.gateway.site import CHAT, MESSAGES, PRICE, RESPONSES, open_site, said
from tests.models.fake_provider import openai_stream
from tests.storage.commits import intercepting_commits

DAY = 86_400


def later(seconds):
    now = time.time
    return mock.patch.object(time, "time", side_effect=lambda: now() + seconds)


def paused(gate):
    steps = openai_stream("Hi")
    return [*steps[:2], gate, *steps[2:]]


def greedy(body):
    return openai_stream("Hi", usage=(30, body["max_tokens"] * body.get("n", 1)))


@pytest.mark.parametrize("terms", [{"rpm": 3}, {"budget": {"calls": 3}}])
async def test_twenty_calls_at_two_servers_get_only_the_room_there_is_and_a_restart_forgets_nothing(database, terms):
    statuses = []

    async def call(site):
        statuses.append((await site.call(key)).status_code)

    async with open_site(database) as one, open_site(database) as other, trio.open_nursery() as nursery:
        key = await one.key(**terms)
        for site in [one, other] * 10:
            nursery.start_soon(call, site)
    async with open_site(database) as restarted:
        await call(restarted)
        assert (await restarted.usage(key))["tokens"] == 45

    assert sorted(statuses) == [200] * 3 + [429] * 18
    assert len(one.gpt.requests) + len(other.gpt.requests) == 3


@pytest.mark.parametrize("terms", [{"budget": {"usd": 1000}}, {"budget": {"tokens": 1000}}, {"tpm": 1000}])
async def test_the_output_is_clamped_so_that_no_limit_is_overshot(site, terms):
    key = await site.key(**terms)
    site.gpt.script(greedy)
    within = await site.call(key, max_tokens=100)
    clamped = await site.call(key, n=2, max_completion_tokens=5000)
    refused = await site.call(key)

    assert "x-lingxi-output-limit" not in within.headers
    assert site.gpt.bodies[1]["max_completion_tokens"] == int(clamped.headers["x-lingxi-output-limit"])
    assert refused.status_code == 429
    assert 900 < (await site.usage(key))["tokens"] <= 1000


async def test_a_call_in_flight_holds_its_room_until_it_is_settled(site):
    key, gate = await site.key(budget={"tokens": 1000}), threading.Event()
    site.gpt.script(paused(gate))
    async with site.stream(key) as first:
        refused = await site.call(key)
        gate.set()
        await first.aread()

    assert ("held by calls in flight" in said(refused), refused.headers["retry-after"]) == (True, "1")
    assert (await site.call(key)).status_code == 200


async def test_a_minute_slides_and_retry_after_says_when(site):
    key = await site.key(rpm=2)
    await site.call(key)
    with later(40):
        await site.call(key)
        refused = await site.call(key, MESSAGES, model="claude")
    assert refused.json()["error"]["type"] == "rate_limit_error"
    wait = int(refused.headers["retry-after"])
    assert wait <= 20
    with later(40 + wait):
        assert [(await site.call(key)).status_code for _ in "12"] == [200, 429]


@pytest.mark.parametrize(("period", "renewed"), [("daily", True), ("monthly", True), ("total", False)])
async def test_a_budget_is_renewed_when_its_period_ends(site, period, renewed):
    key = await site.key(budget={"calls": 1}, period=period)
    await site.call(key)
    refused = await site.call(key)
    assert (refused.json()["error"]["code"], refused.headers["x-should-retry"]) == ("insufficient_quota", "false")
    assert ("retry-after" in refused.headers) == renewed
    with later(int(refused.headers.get("retry-after", 40 * DAY))):
        assert (await site.call(key)).is_success == renewed
        assert len(await site.api.get("/spend", days=60)) == 1 + renewed


def test_a_month_ends_with_its_last_day():
    leap_day_noon = 1_835_438_400
    assert Period.MONTHLY.seconds_left(leap_day_noon - DAY) == 1.5 * DAY


async def test_a_raised_budget_lets_the_same_key_go_on(site):
    key = await site.key(budget={"calls": 0}, rpm=5)
    assert (await site.call(key)).status_code == 429
    assert (await site.api.post(f"/keys/{key['id']}", budget={"calls": 1}))["rpm"] == 5
    assert (await site.call(key)).status_code == 200


async def test_limits_can_be_removed(site):
    key = await site.key(budget={"calls": 0}, period="daily", rpm=5, tpm=1, models=["claude"], expires_in=100)
    changed = await site.api.post(f"/keys/{key['id']}", remove=["budget", "tpm", "models", "expiry"])
    assert (changed["rpm"], changed["period"], changed["expires_at"]) == (5, "total", None)
    assert (await site.call(key)).status_code == 200


@pytest.mark.parametrize("field", ["best_of", "n_cmpl"])
async def test_other_servers_names_for_several_choices_share_the_budget(site, field):
    await site.call(await site.key(budget={"tokens": 1000}), **{field: 4})
    assert site.gpt.bodies[0]["max_tokens"] <= 250


async def test_a_client_that_leaves_at_the_stop_reason_is_booked_what_the_provider_reports(site, key):
    steps = openai_stream("Hi", usage=(10, 900))
    site.gpt.script([*steps[:-2], 0.2, *steps[-2:]])
    async with site.stream(key) as stream, contextlib.aclosing(stream.aiter_bytes()) as chunks:
        while b'"stop"' not in await anext(chunks):
            pass
    assert (await site.usage(key))["output_tokens"] == 900


async def test_a_cost_that_cannot_be_known_is_refused_under_a_budget(site):
    key = await site.key(budget={"usd": 10_000})
    assert "403 This key has a budget in dollars, and the price" in said(await site.call(key, model="unpriced"))
    assert "`previous_response_id`" in said(await site.call(key, RESPONSES, previous_response_id="r"))
    assert "`web_search`" in said(await site.call(key, RESPONSES, tools=[{"type": "web_search"}]))
    assert "`plugins`" in said(await site.call(key, plugins=[{"id": "web"}]))
    assert "`fallbacks`" in said(await site.call(key, MESSAGES, model="claude", fallbacks=[{"model": "dearer"}]))
    stored = [{"role": "user", "content": [{"type": "input_file", "file_id": "f"}]}]
    assert "`input_file`" in said(await site.call(key, RESPONSES, input=stored, messages=[{"role": "user"}]))
    # Where the window is known, that is what stored context can come to.
    small = await site.key(budget={"tokens": 900})
    assert " 1016" in said(await site.call(small, RESPONSES, model="unpriced", previous_response_id="r"))
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 100_000}}
    assert (await site.call(key, CHAT, messages=[{"role": "user", "content": [picture]}])).is_success
    assert len(site.gpt.requests) == 1


async def test_revocation_ends_streams_and_calls_at_another_server(database):
    async with open_site(database) as one, open_site(database) as other:
        key = await one.key()
        other.gpt.script(paused(threading.Event()))
        async with other.stream(key) as stream:
            await one.api.http.delete(f"/api/v1/keys/{key['id']}")
            assert {said(await other.call(key, model=model)) for model in ("gpt", "unknown")} == {
                "401 The key is revoked. Ask the operator for another."
            }
            assert b"The key is revoked" in await stream.aread()


async def test_an_expired_key_is_refused(site):
    key = await site.key(expires_in=100)
    assert (await site.call(key)).is_success
    with later(100):
        assert "401 The key is expired" in said(await site.call(key))


async def test_an_abandoned_stream_hangs_up_on_the_provider_and_is_booked(site, key):
    def endless():
        while True:
            yield from (openai_stream("Hi")[1], 0.001)

    site.gpt.script(endless())
    async with site.stream(key):
        pass
    await trio.to_thread.run_sync(site.gpt.wait_for_disconnects)
    usage = await site.usage(key)
    assert (usage["calls"], usage["estimated"], usage["output_tokens"] > 0, usage["usd"] > 0) == (1, True, True, True)


async def test_a_shutdown_ends_streams_with_an_error_and_books_them(sqlite_database):
    async with open_site(sqlite_database) as site:
        key = await site.key()
        site.gpt.script(paused(threading.Event()))
        async with site.stream(key) as stream:
            site.api.stop()
            assert b"shutting down" in await stream.aread()
        [row] = await site.api.control.setup.store.read(keys.list_keys)
    assert (row.holds, row.total.estimated) == ({}, True)


async def test_a_dead_process_s_reservation_is_booked_once_by_whoever_notices(database):
    async with open_site(database) as site:
        key, store = await site.key(budget={"tokens": 5000}), site.api.control.setup.store
        claim = keys.Claim("dead", "gpt", Quote("gpt-real", 100, 9000, PRICE, 30), True, None)
        await store.write(Write(Point.METER, lambda tx: keys.reserve(tx, key["id"], claim)))
        assert (await site.call(key)).status_code == 429
        with later(keys.LAPSE_SECONDS + 1):
            assert (await site.call(key)).status_code == 200
            usage = await site.usage(key)
    assert (usage["calls"], usage["input_tokens"], usage["estimated"]) == (2, 40, True)


async def test_a_long_call_keeps_its_reservation(site, key):
    gate, store = threading.Event(), site.api.control.setup.store
    site.gpt.script(paused(gate))
    async with site.stream(key) as stream:
        with mock.patch.object(keys, "RENEW_SECONDS", 0), later(keys.LAPSE_SECONDS + 1), trio.fail_after(30):
            while keys.lapsed((await store.read(keys.list_keys))[0], time.time()):
                store.feed.hinted.set()
            assert (await site.api.get("/keys"))[0]["in_flight"] == 1
        gate.set()
        await stream.aread()
    assert not (await site.usage(key))["estimated"]


async def test_a_commit_whose_reply_is_lost_is_not_applied_twice(database):
    struck = set()

    def lose_reply(commit, batch):
        commit()
        if fresh := {write for write in batch if write.point is Point.METER} - struck:
            struck.update(fresh)
            raise Unavailable("the reply was lost")

    async with open_site(database) as site:
        key = await site.key(rpm=2)
        with intercepting_commits(lose_reply):
            assert [(await site.call(key)).status_code for _ in "12"] == [200, 200]
        assert (len(struck), (await site.usage(key))["tokens"]) == (4, 30)

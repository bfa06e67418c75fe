"""Telling other systems what happened: a callback, and signed webhooks."""

import base64
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import standardwebhooks
import trio

from appliance import ConfigurationError, Retries, Webhook, open_control_plane
from appliance.eval import Failure, ModelError, ToolCall
from tests.support.runtime import ME, PATIENCE, Hold, Script, happens, one_database, turns

SECRET = "whsec_" + base64.b64encode(b"a key that only tests use").decode()
QUICK = Retries(attempts=3, first_delay=0.001)


class Receiver(ThreadingHTTPServer):
    """Answers with `statuses` in turn, and then with 204."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.webhook = Webhook(f"http://127.0.0.1:{self.server_port}/private-path", SECRET)
        self.statuses, self.requests = [], []
        self.arrivals = threading.Semaphore(0)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.requests.append((self.rfile.read(int(self.headers["content-length"])), dict(self.headers)))
        self.send_response_only(self.server.statuses.pop(0) if self.server.statuses else 204)
        self.end_headers()
        self.server.arrivals.release()


@pytest.fixture
def receiver():
    with Receiver() as server:
        threading.Thread(target=server.serve_forever, args=(0.002,), daemon=True).start()
        yield server
        server.shutdown()


async def concluded(runtime, run_id="r"):
    return await runtime.until(lambda state: state.outcome and state.delivery in ("delivered", "failed"), run_id)


async def test_the_callback_hears_of_waits_results_failures_and_cancels_in_order(start):
    heard = []
    ask = ToolCall("ask", {"question": "Sure?"})
    runtime = await start(Script(ask, "Done.", ModelError("No.", Failure.REJECTED), ask), delivery=heard.append)
    await runtime.answer(await runtime.run(metadata={"ticket": 7}), answer="Yes.")
    await runtime.run(id="failing")
    await runtime.run(id="unwanted")
    await runtime.control.cancel(ME, "unwanted")
    assert (await concluded(runtime, "unwanted")).delivery == "delivered"
    assert [each.type for each in heard] == [
        "run.waiting",
        "run.completed",
        "run.failed",
        "run.waiting",
        "run.cancelled",
    ]
    waiting, completed, failed, *_ = heard
    assert (waiting.run.waits[0].prompt, completed.run.answer, failed.run.error.message) == ("Sure?", "Done.", "No.")
    assert (completed.tenant_id, completed.principal_id, completed.metadata) == ("acme", "user-1", {"ticket": 7})
    assert len({each.id for each in heard}) == 5


@one_database
async def test_without_a_receiver_there_is_no_delivery(start):
    assert (await (await start(turns("Done."))).run()).delivery == "none"


async def test_a_webhook_is_signed_and_sent_again_under_the_same_id(start, receiver):
    receiver.statuses = [500, 302]
    runtime = await start(turns("Fertig, schön."), webhooks=[receiver.webhook], delivery_retries=QUICK)
    await runtime.send()
    assert (await concluded(runtime)).delivery == "delivered"
    [delivery] = await runtime.control.list_deliveries(ME, "r")
    assert [headers["webhook-id"] for _, headers in receiver.requests] == [delivery.id] * 3
    for body, headers in receiver.requests:
        payload = standardwebhooks.Webhook(SECRET).verify(body, headers)
        assert (payload["type"], payload["data"]["run"]["answer"]) == ("run.completed", "Fertig, schön.")
    assert "private-path" not in repr(delivery)


@pytest.mark.parametrize("statuses", [[500] * 3, [410]], ids=["exhausted", "gone"])
async def test_a_delivery_that_fails_for_good_shows_and_can_be_retried(start, receiver, statuses):
    receiver.statuses = list(statuses)
    runtime = await start(turns("Done."), webhooks=[receiver.webhook], delivery_retries=QUICK)
    await runtime.send()
    state = await concluded(runtime)
    [failed] = await runtime.control.list_deliveries(ME, "r")
    assert (state.status, state.delivery, failed.attempts) == ("completed", "failed", len(statuses))
    assert str(statuses[0]) in failed.error
    await runtime.send(id="next")
    assert (await concluded(runtime, "next")).delivery == "delivered"
    assert (await runtime.control.retry_deliveries(ME, "r")).delivery == "pending"
    assert (await concluded(runtime)).delivery == "delivered"
    assert receiver.requests[-1][1]["webhook-id"] == failed.id


async def test_later_deliveries_of_a_session_wait_for_an_earlier_one_and_other_sessions_do_not(start):
    hold, heard = Hold(), []

    async def receive(delivery):
        heard.append(delivery.run.id)
        if len(heard) == 1:
            await hold()
            raise ConnectionError

    runtime = await start(turns("Done."), delivery=receive, delivery_retries=QUICK)
    assert (await runtime.run()).delivery == "pending"
    await happens(hold.reached)
    await runtime.run(id="second")
    await runtime.send(id="other", session_id="other")
    await concluded(runtime, "other")
    hold.released.set()
    await concluded(runtime, "second")
    assert heard == ["r", "other", "r", "second"]


async def test_a_stalled_receiver_holds_up_no_other(start, receiver):
    stalled = Hold()
    runtime = await start(turns("Done."), delivery=stalled, webhooks=[receiver.webhook])
    for id in ("first", "second"):
        await runtime.run(id=id)
    await happens(stalled.reached)
    for _ in range(2):
        assert await trio.to_thread.run_sync(receiver.arrivals.acquire, True, PATIENCE)
    assert (await runtime.state("first")).delivery == "pending"
    stalled.released.set()
    assert (await concluded(runtime, "second")).delivery == "delivered"


@one_database
async def test_a_receiver_that_never_answers_meets_a_deadline(start):
    runtime = await start(turns("Done."), delivery=Hold(), delivery_retries=Retries(attempts=1, timeout=0.01))
    await runtime.send()
    await concluded(runtime)
    assert "no answer within" in (await runtime.control.list_deliveries(ME, "r"))[0].error


async def test_a_result_waits_in_the_outbox_for_the_process_that_has_the_receiver(start):
    heard = []
    product = await start(delivery=heard.append)
    await product.send()
    await product.stop()
    assert (await (await start(turns("Done."))).settled()).delivery == "pending"
    await concluded(await product.start())
    assert [delivery.run.answer for delivery in heard] == ["Done."]


@one_database
async def test_a_failed_attempt_is_not_repeated_before_its_pause_is_over(start):
    heard = []

    def refuse_first(delivery):
        heard.append(delivery.run.id)
        if delivery.run.id == "r":
            raise ConnectionError

    runtime = await start(turns("Done."), delivery=refuse_first, delivery_retries=Retries(first_delay=3600))
    await runtime.run()
    for id in ("a", "b"):
        await runtime.send(id=id, session_id=id)
        await concluded(runtime, id)
    assert (sorted(heard), (await runtime.state()).delivery) == (["a", "b", "r"], "pending")


def test_pauses_double_up_to_an_hour_and_end_after_about_a_day():
    *pauses, last = (Retries().pause_after(failures) for failures in range(1, Retries().attempts + 1))
    assert all(0.8 * 2**number <= pause <= 2**number for number, pause in enumerate(pauses[:12]))
    assert (max(pauses) <= 3600, 18 < sum(pauses) / 3600 < 26, last) == (True, True, None)


@pytest.mark.parametrize(
    ("webhooks", "said"),
    [
        ([Webhook("127.0.0.1/hook", SECRET)], "url must be"),
        ([Webhook("http://127.0.0.1/hook", "short")], "openssl rand"),
        ([Webhook("http://127.0.0.1/hook", SECRET)] * 2, "same name or URL"),
    ],
)
async def test_an_unusable_webhook_is_refused_at_start(sqlite_url, webhooks, said):
    with pytest.raises(ConfigurationError, match=said):
        async with open_control_plane(sqlite_url, webhooks=webhooks):
            pass

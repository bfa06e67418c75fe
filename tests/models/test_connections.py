import contextlib
import resource
import subprocess
import sys
import threading

import pytest
import trio

from appliance.models.providers import connect
from tests.models.attempts import PROMPT, both_formats, ignore, reply_to
from tests.models.fake_provider import STREAMS, FakeProvider, openai_chunk, openai_stream


@both_formats
async def test_a_connection_is_reused_until_the_model_is_closed(wire):
    with FakeProvider(STREAMS[wire]("a")) as provider:
        model = connect(provider.settings(wire))
        for opened in (1, 2):
            for _ in range(3):
                await model.generate(PROMPT, ignore)
            assert provider.connections == opened
            await model.aclose()
            provider.wait_for_disconnects()


@pytest.fixture
def many_files():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 4096), hard))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


async def test_a_thousand_calls_are_in_flight_at_once(many_files):
    all_arrived, heard = threading.Event(), []
    with FakeProvider([all_arrived, "".join(openai_stream("a"))]) as provider:
        async with contextlib.aclosing(connect(provider.settings())) as model, trio.open_nursery() as nursery:
            for _ in range(1000):
                nursery.start_soon(model.generate, PROMPT, heard.append)
            await trio.to_thread.run_sync(provider.wait_for_requests, 1000)
            all_arrived.set()
    assert heard == ["a"] * 1000


async def test_cancelling_a_call_hangs_up_and_leaves_the_model_usable():
    with FakeProvider([openai_chunk(content="a"), *[0.002, ": ping\n\n"] * 9999], openai_stream("b")) as provider:
        async with contextlib.aclosing(connect(provider.settings())) as model:
            with trio.CancelScope() as scope:
                await model.generate(PROMPT, lambda _: scope.cancel())
            provider.wait_for_disconnects()
            assert (await model.generate(PROMPT, ignore)).text == "b"


async def test_a_server_that_lingers_after_its_end_marker_does_not_hold_the_reply():
    assert (await reply_to([*openai_stream("a"), threading.Event()])).text == "a"


async def test_the_listeners_own_error_passes_through():
    with pytest.raises(ZeroDivisionError):
        await reply_to(openai_stream("a"), on_text=lambda _: 1 / 0)


async def test_a_proxy_from_the_environment_is_used_except_for_loopback(monkeypatch):
    with FakeProvider(openai_stream("by proxy")) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        assert (await reply_to([], base_url="http://model.invalid")).text == "by proxy"
        assert (await reply_to(openai_stream("direct"))).text == "direct"


def test_connecting_and_pricing_a_local_model_load_nothing_heavy():
    program = """
import sys
from appliance.models.providers import connect
from appliance.models.settings import ModelSettings
connect(ModelSettings("gpt-4o"))
local = connect(ModelSettings("gpt-4o", base_url="localhost:8080"))
local.profile, local.price(1)
assert not {"httpx2", "httpcore2", "genai_prices"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)

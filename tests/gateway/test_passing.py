"""A client that speaks its provider's format, and what is the same for every client."""

import json

import anthropic
import openai
import pytest

from appliance.domain.errors import ConfigurationError
from appliance.models.settings import ModelSettings
from appliance.server.gateway.offer import make_offer
from tests.gateway.site import CHAT, HELLO, MESSAGES, RESPONSES, SECRET, open_site, said
from tests.models.fake_provider import (
    Response,
    anthropic_stream,
    error_response,
    json_response,
    openai_stream,
    responses_document,
    responses_message,
    responses_stream,
    sse,
)
from tests.server.harness import TOKEN
from tests.support.sql import query


async def test_requests_and_replies_pass_unchanged_and_are_booked(site, key):
    ours = {"stream_options": {"include_usage": True}, "novel": {"a": [1, 2.5, None, "\u2028é"]}}
    odd = ': comment\r\n\r\nid: 7\ndata: {"novel" :  1.0}\n\n'
    for path, model, provider, steps in [
        (CHAT, "gpt", site.gpt, openai_stream("Hi")),
        (RESPONSES, "gpt", site.gpt, responses_stream(responses_message("Hi"))),
        (MESSAGES, "claude", site.claude, anthropic_stream("Hi")),
    ]:
        whole = "".join([steps[0], odd, *steps[1:]]).encode()
        provider.script([whole[at : at + 41] for at in range(0, len(whole), 41)])
        response = await site.call(key, path, model=model, max_tokens=9, **ours)

        assert (response.content, response.headers["content-type"]) == (whole, "text/event-stream")
        sent = provider.requests[-1]
        assert sent.body == {"model": f"{model}-real", "messages": HELLO, "stream": True, "max_tokens": 9} | ours
        assert sent.path == "/" + path.partition("/")[2]
        assert SECRET in str(sent.headers)
        assert key["key"] not in str(sent.headers)
    spent = {each["model"]: (each["usage"]["calls"], each["usage"]["usd"]) for each in await site.api.get("/spend")}
    assert spent == {"gpt-real": (2, 30), "claude-real": (1, 15)}


async def test_openais_client_reaches_every_route(site, key):
    usage = {"prompt_tokens": 10, "completion_tokens": 5}
    site.gpt.script(
        json_response({"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}], "usage": usage}),
        openai_stream(["H", "i"]),
        json_response(responses_document([responses_message("Hi")])),
        responses_stream(responses_message("Hi")),
        json_response({"data": [{"embedding": [0.5]}], "usage": {"prompt_tokens": 7, "total_tokens": 7}}),
    )

    def use(client):
        chat = client.chat.completions
        assert chat.create(model="gpt", messages=HELLO).choices[0].message.content == "Hi"
        # The gateway asked for a last chunk without choices, which this client must not see.
        chunks = chat.create(model="gpt", messages=HELLO, stream=True)
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "Hi"
        assert client.responses.create(model="unpriced", input="Hello.").output_text == "Hi"
        assert list(client.responses.create(model="gpt", input="Hello.", stream=True))[-1].response.output_text == "Hi"
        assert client.embeddings.create(model="gpt", input="Hello.").data[0].embedding == [0.5]
        assert client.models.retrieve("either").id == "either"
        return {openai.types.Model.model_validate(model.to_dict()).id for model in client.models.list()}

    assert await site.with_openai(key, use) == {"gpt", "gpt-real", "claude", "claude-real", "unpriced", "either"}
    usage = await site.usage(key)
    assert (usage["calls"], usage["tokens"], usage["usd"], usage["estimated"]) == (5, 67, None, False)


async def test_anthropics_client_reaches_every_route(site):
    key = await site.key(models=["claude", "gpt"])
    whole = {"content": [{"type": "text", "text": "Hi"}], "usage": {"input_tokens": 10, "output_tokens": 5}}
    site.claude.script(json_response(whole), anthropic_stream("Hi"), json_response({"input_tokens": 12}))

    def use(client):
        asked = {"model": "claude", "messages": HELLO}
        reply = client.messages.create(**asked, max_tokens=9, extra_headers={"anthropic-beta": "new"})
        with client.messages.stream(**asked, max_tokens=9) as stream:
            assert stream.get_final_text() == reply.content[0].text == "Hi"
        assert client.messages.count_tokens(**asked).input_tokens == 12
        assert client.messages.count_tokens(model="gpt", messages=HELLO).input_tokens > 0
        with pytest.raises(anthropic.PermissionDeniedError, match="may use: claude, gpt"):
            client.messages.create(model="either", messages=HELLO, max_tokens=9)
        return [anthropic.types.ModelInfo.model_validate(model.to_dict()).id for model in client.models.list()]

    assert await site.with_anthropic(key, use) == ["gpt", "claude"]
    assert site.claude.requests[0].headers["anthropic-beta"] == "new"
    assert (await site.usage(key))["tokens"] == 30


async def test_bad_requests_are_refused_in_the_clients_format_and_reach_no_provider(site, key):
    assert "401 The key is wrong" in said(await site.call({"key": TOKEN}))
    assert "404 There is no model 'x'" in said(await site.call(key, model="x"))
    assert "404 There is no route /files" in said(await site.call(key, "openai/v1/files"))
    assert "400 The body must be" in said(await site.call(key, model=None))
    assert "400 `max_tokens` must be" in said(await site.call(key, max_tokens=-1))
    assert "400 `background`" in said(await site.call(key, RESPONSES, background=True))
    assert "/responses cannot be translated" in said(await site.call(key, RESPONSES, model="claude"))
    bearer = {"authorization": f"Bearer {key['key']}"}
    assert "400 The body is not JSON" in said(await site.api.http.post(f"/llm/{CHAT}", content=b"{", headers=bearer))
    assert "403 the Host" in said(await site.api.http.post(f"/llm/{CHAT}", headers=bearer | {"host": "evil.test"}))
    keyless = await site.api.http.post(f"/llm/{MESSAGES}", content=b"x" * 1_000_000)
    assert anthropic.types.ErrorResponse.model_validate(keyless.json()).error.type == "authentication_error"
    with site.api.using(bearer):
        assert (await site.api.http.get("/api/v1/keys")).status_code == 401
    with site.api.using(await site.api.issue()):
        assert (await site.api.refusal("/keys", name="mine"))[0] == 403
    assert site.gpt.requests == site.claude.requests == []


async def test_a_providers_error_keeps_its_status_and_loses_the_providers_key(site, key):
    body = {"error": {"message": f"Slow down, {SECRET}.", "code": "novel"}}
    site.gpt.script(json_response(body, 429, {"retry-after": "7"}))
    same, other = await site.call(key), await site.call(key, MESSAGES, max_tokens=9)
    site.gpt.script(error_response(401, "Incorrect API key: sk-the***key"))
    refused = await site.call(key)

    assert same.json() == {"error": {"message": "Slow down, [hidden].", "code": "novel"}}
    assert other.json() == {"type": "error", "error": {"type": "rate_limit_error", "message": "Slow down, [hidden]."}}
    assert {(each.status_code, each.headers["retry-after"]) for each in (same, other)} == {(429, "7")}
    assert (refused.status_code, "sk-" in refused.text) == (502, False)
    assert (await site.usage(key))["tokens"] == 0


async def test_a_stream_that_breaks_raises_in_each_client_and_is_booked_as_an_estimate(site, key):
    site.claude.script(anthropic_stream("Hi")[:3])
    site.gpt.script(Response(openai_stream("Hi")[:2], cut=True), responses_stream(responses_message("Hi"))[:2])
    asked = {"messages": HELLO, "max_tokens": 50, "stream": True}

    with pytest.raises(openai.APIError, match="connection broke"):
        await site.with_openai(key, lambda client: list(client.chat.completions.create(model="either", **asked)))
    with pytest.raises(openai.APIError, match="ended before"):
        await site.with_openai(key, lambda client: list(client.responses.create(model="gpt", input="x", stream=True)))
    assert site.claude.requests == [], "a reply that has begun cannot fall back"
    with pytest.raises(anthropic.APIError, match="ended before"):
        await site.with_anthropic(key, lambda client: list(client.messages.create(model="claude", **asked)))
    claude, gpt = (each["usage"] for each in await site.api.get("/spend"))
    assert (claude["input_tokens"], claude["estimated"], gpt["estimated"]) == (10, True, True)


async def test_an_alias_falls_back_unless_the_request_is_at_fault(site):
    key = await site.key(models=["either"], rpm=3)
    site.gpt.script(error_response(503), [sse({"error": {"message": "Overloaded."}})], error_response(400, "Bad."))

    for _ in range(2):
        response = await site.call(key, model="either")
        assert (response.headers["x-lingxi-model"], "Hi." in response.text) == ("claude-real", True)
    assert said(await site.call(key, model="either")) == "400 Bad."
    assert (len(site.gpt.requests), len(site.claude.requests)) == (3, 2)


async def test_a_server_that_refuses_what_the_gateway_added_is_asked_again_without_it(site, key):
    site.gpt.script(error_response(400, "Unknown field stream_options"), openai_stream("Hi", usage=None))
    assert (await site.call(key)).status_code == 200
    assert ["stream_options" in body for body in site.gpt.bodies] == [True, False]
    assert (await site.usage(key))["estimated"]


async def test_a_reply_larger_than_every_buffer_arrives_whole(site, key):
    site.gpt.script(openai_stream(["x" * 50_000] * 40))
    assert (await site.call(key)).text.count("x" * 50_000) == 40


async def test_a_listed_origin_may_call_from_a_browser(sqlite_database):
    async with open_site(sqlite_database, allowed_origins=("https://app.test",)) as site:
        asking = {"origin": "https://app.test", "access-control-request-headers": "x-api-key"}
        allowed = await site.api.http.options(f"/llm/{CHAT}", headers=asking)
        foreign = await site.api.http.options(f"/llm/{CHAT}", headers=asking | {"origin": "https://evil.test"})
    assert (allowed.headers["access-control-allow-headers"], foreign.status_code) == ("x-api-key", 403)


async def test_neither_prompts_nor_secrets_are_stored(site, key, sqlite_database):
    await site.call(key)
    stored = json.dumps([query(sqlite_database, f"select * from lingxi_{table}") for table in ("keys", "spend")])
    assert key["id"] in stored
    assert not any(text in stored for text in (key["key"], "Hello.", "Hi."))


def test_an_alias_must_name_models():
    models = {"default": ModelSettings("m")}
    assert list(make_offer(models, {"all": ("default", "m")})) == ["m", "all"]
    with pytest.raises(ConfigurationError, match="all names 'n', which is not a model"):
        make_offer(models, {"all": ("n",)})

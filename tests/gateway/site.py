"""A gateway in front of fake providers, and the vendors' own clients."""

import contextlib
import functools
from collections.abc import AsyncIterator, Callable
from typing import Any

import anthropic
import attrs
import httpx2
import openai
import trio

from appliance.domain.usage import Price
from appliance.server.gateway.offer import make_offer
from tests.models.fake_provider import FakeProvider, anthropic_stream, openai_stream
from tests.server.harness import Api, open_api

HELLO = [{"role": "user", "content": "Hello."}]
SECRET = "sk-the-providers-own-key"
CHAT, MESSAGES, RESPONSES = "openai/v1/chat/completions", "anthropic/v1/messages", "openai/v1/responses"
# A dollar a token, for round figures.
PRICE = Price(1e6, 1e6)


@attrs.frozen
class Site:
    api: Api
    gpt: FakeProvider
    claude: FakeProvider

    async def key(self, **terms: Any) -> dict[str, Any]:
        return await self.api.post("/keys", **{"name": "team"} | terms)

    def request(self, key: dict[str, Any], path: str = CHAT, **fields: Any) -> httpx2.Request:
        body = {"model": "gpt", "messages": HELLO, "stream": True} | fields
        return self.api.http.build_request("POST", f"/llm/{path}", json=body, headers={"x-api-key": key["key"]})

    async def call(self, key: dict[str, Any], path: str = CHAT, **fields: Any) -> httpx2.Response:
        return await self.api.http.send(self.request(key, path, **fields))

    @contextlib.asynccontextmanager
    async def stream(self, key: dict[str, Any], **fields: Any) -> AsyncIterator[httpx2.Response]:
        """Entered once the first event has come."""
        async with contextlib.aclosing(await self.api.http.send(self.request(key, **fields), stream=True)) as response:
            yield response.raise_for_status()

    async def usage(self, key: dict[str, Any]) -> dict[str, Any]:
        """Once none of its calls is in flight."""
        with trio.fail_after(30):
            while (found := next(each for each in await self.api.get("/keys") if each["id"] == key["id"]))["in_flight"]:
                await trio.lowlevel.checkpoint()
        return found["usage"]

    async def with_openai(self, key: dict[str, Any], use: Callable[[openai.OpenAI], Any]) -> Any:
        return await self._with(openai.OpenAI, "openai/v1", key, use)

    async def with_anthropic(self, key: dict[str, Any], use: Callable[[anthropic.Anthropic], Any]) -> Any:
        return await self._with(anthropic.Anthropic, "anthropic", key, use)

    async def _with(self, kind: Any, path: str, key: dict[str, Any], use: Callable[[Any], Any]) -> Any:
        url, http = self.api.http.base_url.join(f"/llm/{path}"), httpx2.Client(trust_env=False, verify=False)
        with kind(base_url=str(url), api_key=key["key"], max_retries=0, http_client=http) as client:
            return await trio.to_thread.run_sync(use, client)


@contextlib.asynccontextmanager
async def open_site(database: str, **server: Any) -> AsyncIterator[Site]:
    with FakeProvider(openai_stream("Hi.")) as gpt, FakeProvider(anthropic_stream("Hi.")) as claude:
        models = {
            "gpt": gpt.settings(name="gpt-real", api_key=SECRET, price=PRICE),
            "claude": claude.settings("anthropic", name="claude-real", api_key=SECRET, price=PRICE),
            "unpriced": gpt.settings("openai-responses", name="unpriced", context_window=1000),
        }
        offer = functools.partial(make_offer, models, {"either": ("gpt", "claude")})
        async with open_api(database, offer=offer, server=server) as api:
            yield Site(api, gpt, claude)


def said(response: httpx2.Response) -> str:
    return f"{response.status_code} {response.json()['error']['message']}"

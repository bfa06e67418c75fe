"""What a provider quotes in an error goes no further than it should."""

from tests.gateway.site import SECRET, said
from tests.models.fake_provider import Response, error_response


async def test_the_providers_key_is_hidden_however_it_is_escaped(site, key):
    escaped = SECRET.replace("-", r"\u002d")
    site.gpt.script(Response([f'{{"error": {{"message": "Bad: {escaped}"}}}}'], 400))
    assert said(await site.call(key)) == "400 Bad: [hidden]"


async def test_a_prompt_that_the_provider_quotes_is_not_logged(site, key, caplog):
    site.gpt.script(error_response(403, "Flagged: Hello."))
    assert (await site.call(key)).status_code == 502
    assert "HTTP 403" in caplog.text
    assert "Hello." not in caplog.text

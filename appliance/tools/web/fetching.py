"""Fetching a URL: check, download, and follow redirects as far as the approval of its host reaches."""

from urllib.parse import urljoin

import trio

from appliance.domain.errors import ToolError
from appliance.tools.web.content import readable
from appliance.tools.web.download import Connector, Download, download
from appliance.tools.web.guard import Resolver, checked_addresses, system_resolver
from appliance.tools.web.settings import FetchSettings
from appliance.tools.web.urls import Url, parse_url

_ERROR_PAGE_CHARACTERS = 2000


async def fetch(
    url: str, settings: FetchSettings, resolver: Resolver = system_resolver, connector: Connector = trio.open_tcp_stream
) -> str:
    """The page as text. Raises ToolError."""
    first = current = parse_url(url)
    with trio.move_on_after(settings.timeout):
        for _ in range(settings.max_redirects + 1):
            addresses = await checked_addresses(current.host, settings, resolver)
            answer = await download(current, addresses, connector, settings.max_bytes)
            if answer.redirect is None:
                text = await _text_of(answer, current, settings.max_bytes)
                return text if current == first else f"[Redirected to {current}]\n\n{text}"
            target = _redirect_target(current, answer.redirect)
            if target.host != current.host or (current.scheme, target.scheme) == ("https", "http"):
                why = "on another host" if target.host != current.host else "not encrypted"
                return f"{current} redirects to {target}, which is {why}. To follow it, fetch that URL."
            current = target
        raise ToolError(f"{first} redirects more than {settings.max_redirects} times.")
    raise ToolError(f"{first} was not fetched within {settings.timeout:g} s.")


def _redirect_target(url: Url, location: str) -> Url:
    try:
        return parse_url(urljoin(str(url), location))
    except (ToolError, ValueError) as error:
        raise ToolError(f"{url} redirects to a URL that was not followed. {error}") from None


async def _text_of(answer: Download, url: Url, limit: int) -> str:
    text = await trio.to_thread.run_sync(readable, answer, str(url), limit, abandon_on_cancel=True)
    if answer.status >= 300:
        raise ToolError(f"{url} answered HTTP {answer.status}.\n{text[:_ERROR_PAGE_CHARACTERS]}")
    return text

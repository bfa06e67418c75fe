"""Opening the web page, signed in."""

import sys
import webbrowser
from collections.abc import Mapping
from urllib.parse import quote, urlencode

import trio


async def open_page(url: str, token: str, session_id: str | None, environ: Mapping[str, str]) -> None:
    # Without a display, `webbrowser` would start a text browser in our terminal.
    if sys.platform != "darwin" and not (environ.get("DISPLAY") or environ.get("WAYLAND_DISPLAY")):
        return
    # A browser sends no fragment to any server.
    fragment = urlencode({"token": token} | ({"session": session_id} if session_id else {}), quote_via=quote)
    # Some commands return only when the browser is closed.
    await trio.to_thread.run_sync(webbrowser.open, f"{url}/#{fragment}", abandon_on_cancel=True)

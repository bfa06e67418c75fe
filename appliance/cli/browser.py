"""Opening the web page, signed in."""

import contextlib
import secrets
import sys
import webbrowser
from collections.abc import Mapping
from urllib.parse import quote, urlencode

import trio

_LINK_SECONDS = 120


async def open_page(url: str, token: str, session_id: str | None, environ: Mapping[str, str]) -> None:
    # Without a display, `webbrowser` would start a text browser in our terminal.
    if sys.platform != "darwin" and not (environ.get("DISPLAY") or environ.get("WAYLAND_DISPLAY")):
        return
    # A browser sends no fragment to any server.
    fragment = urlencode({"token": token} | ({"session": session_id} if session_id else {}), quote_via=quote)
    await _open_privately(f"{url}/#{fragment}")


async def _open_privately(address: str) -> None:
    """Everyone can read a command line, so the browser gets a link that redirects to the address, once.

    A private file would do too, but browsers from Snap and Flatpak may not be able to read it.
    """
    code, lifetime = secrets.token_urlsafe(), trio.move_on_after(_LINK_SECONDS)
    reply = f"HTTP/1.1 303 See Other\r\nLocation: {address}\r\nCache-Control: no-store\r\nContent-Length: 0\r\n\r\n"

    async def redirect(stream: trio.SocketStream) -> None:
        with contextlib.suppress(trio.BrokenResourceError):
            if (await stream.receive_some()).startswith(f"GET /{code} ".encode()) and not lifetime.cancel_called:
                lifetime.cancel()
                with trio.CancelScope(shield=True):
                    await stream.send_all(reply.encode())

    [listener] = await trio.open_tcp_listeners(0, host="127.0.0.1")
    link = f"http://127.0.0.1:{listener.socket.getsockname()[1]}/{code}"
    with lifetime:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(trio.serve_listeners, redirect, [listener])
            # Some commands return only when the browser is closed.
            await trio.to_thread.run_sync(webbrowser.open, link, abandon_on_cancel=True)

"""The TUI under Textual's Pilot, on a real appliance."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from textual import events
from textual.pilot import Pilot

from appliance.tui.app import Tui
from appliance.tui.desk import Desk
from appliance.tui.loops import on_asyncio, open_bridge, run_as_guest
from appliance.ui import open_live_client
from tests.browser.site import TOKEN, Site
from tests.support.runtime import PATIENCE


class Seat:
    def __init__(self, tui: Tui, pilot: Pilot[None], site: Site) -> None:
        self.tui, self.pilot, self.site = tui, pilot, site
        self.bells = 0
        tui.bell = self._ring

    @property
    def lines(self) -> list[str]:
        return [strip.text for strip in self.tui.screen._compositor.render_strips()]

    @property
    def screen(self) -> str:
        return "\n".join(self.lines)

    def press(self, *keys: str) -> None:
        """As a terminal delivers them: in a burst, without waiting for the screen."""
        for key in keys:
            self.tui.post_message(events.Key(key, key if len(key) == 1 else None))

    def enter(self, text: str) -> None:
        self.press(*text, "enter")

    async def until(self, reached: Callable[[], object]) -> None:
        for _ in range(PATIENCE * 50):
            if reached():
                return
            await asyncio.sleep(0.02)
        raise AssertionError(f"it never came to that:\n{self.screen}")

    async def sees(self, *texts: str, without: str | None = None) -> None:
        await self.until(
            lambda: all(text in self.screen for text in texts) and not (without and without in self.screen)
        )

    async def call(self, method: str, path: str, **fields: Any) -> Any:
        """What a script does meanwhile."""
        return await asyncio.to_thread(self.site.call, method, path, **fields)

    def _ring(self) -> None:
        self.bells += 1


def sit(
    site: Site,
    act: Callable[[Seat], Awaitable[None]],
    session: str | None = None,
    size: tuple[int, int] = (80, 24),
    workspace: str = "",
) -> None:
    async def play(tui: Tui) -> None:
        async with tui.run_test(size=size) as pilot:
            await act(Seat(tui, pilot, site))

    async def main() -> None:
        async with open_live_client(site.url, TOKEN) as client, open_bridge() as on_trio:
            view = await client.follow(session) if session else None
            await on_asyncio(play(Tui(Desk(client, on_trio, workspace, "scripted", view))))

    run_as_guest(main)

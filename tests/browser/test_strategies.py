from concurrent.futures import ThreadPoolExecutor

import trio
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from appliance import open_control_plane
from tests.eval.bench import GOOD, try_candidate

TEXT = f"{GOOD} <img src=x>"


def test_a_candidate_is_added_shown_with_its_report_and_rolled_back(site, visit):
    async def evaluate():
        async with open_control_plane(data=site.folder / "data") as control:
            await try_candidate(control, TEXT)

    page = visit(site, page="strategies")
    page.get_by_role("button", name="Add a candidate").click()
    page.get_by_role("textbox", name="Strategy").fill(TEXT)
    page.get_by_role("button", name="Add", exact=True).click()
    expect(page.locator(".strategy")).to_contain_text(["Inactive"])
    expect(page.get_by_text(TEXT)).to_be_visible()

    with ThreadPoolExecutor() as thread:
        thread.submit(trio.run, evaluate).result()
    page.reload()
    page.get_by_role("link", name="accepted", exact=True).click()
    expect(page.get_by_role("row", name="Target")).to_contain_text("100% 3/3, 31% to 100%")
    assert Axe().run(page).response["violations"] == []

    page.go_back()
    page.get_by_role("button", name="Roll back").click()
    page.get_by_role("dialog").get_by_role("button", name="Roll back").click()
    expect(page.get_by_text("from version 1 to no strategy, rolled back by operator")).to_be_visible()
    assert Axe().run(page).response["violations"] == []

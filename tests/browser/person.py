"""What a person finds and does on the page."""

from playwright.sync_api import Locator, Page


def box(page: Page) -> Locator:
    return page.get_by_role("textbox", name="Message")


def button(place: Page | Locator, name: str) -> Locator:
    return place.get_by_role("button", name=name, exact=True)


def conversation(page: Page) -> Locator:
    return page.get_by_role("region", name="Conversation")


def sessions(page: Page) -> Locator:
    return page.get_by_role("list", name="Sessions").get_by_role("link")


def send(page: Page, text: str, key: str = "Enter") -> None:
    box(page).fill(text)
    box(page).press(key)


def open_tab(page: Page, name: str) -> Locator:
    page.get_by_role("navigation", name="Views").get_by_role("link", name=name).click()
    return page.get_by_role("region", name=name)

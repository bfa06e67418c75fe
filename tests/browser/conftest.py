"""One server and one Chromium for all of these tests."""

from urllib.parse import quote, urlencode

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.browser.site import TOKEN, open_site

expect.set_options(timeout=30_000)


# Not for the session: while Playwright is open, its event loop counts as running in this thread.
@pytest.fixture(scope="package")
def profile(require_program):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=require_program("chromium"), args=["--disable-gpu"])
        profile = browser.new_context(viewport={"width": 1360, "height": 860}, reduced_motion="reduce")
        # It keeps the window open, which costs more to make than most tests do.
        profile.new_page()
        yield profile


@pytest.fixture(scope="package")
def shared_site(tmp_path_factory, require_program):
    require_program("bwrap")
    with open_site(tmp_path_factory.mktemp("site"), "--no-browser") as site:
        yield site


@pytest.fixture
def site(shared_site):
    yield shared_site
    for session in shared_site.call("GET", "/sessions"):
        shared_site.call("DELETE", f"/sessions/{quote(session['id'])}")


@pytest.fixture
def context(profile):
    """The browser, signed out. An exception or a breach of the page's policy fails the test."""
    faults = []
    listeners = {
        "weberror": lambda error: faults.append(error.error.stack),
        "console": lambda line: "Content Security Policy" in line.text and faults.append(line.text),
    }
    for event, listener in listeners.items():
        profile.on(event, listener)
    yield profile
    for event, listener in listeners.items():
        profile.remove_listener(event, listener)
    for page in profile.pages[1:]:
        if page.url.startswith("http"):
            page.evaluate("localStorage.clear()")
        page.close()
    assert faults == []


@pytest.fixture
def visit(context):
    """Open a tab, signed in as the appliance itself would open it."""

    def visit(site, **place):
        page = context.new_page()
        page.goto(f"{site.url}/#{urlencode({'token': TOKEN} | place, quote_via=quote)}")
        return page

    return visit

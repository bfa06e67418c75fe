"""One server and one Chromium for all of these tests. Each test has a browser profile of its own."""

from urllib.parse import quote, urlencode

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.browser.site import TOKEN, open_site

expect.set_options(timeout=30_000)


# Not for the session: while Playwright is open, its event loop counts as running in this thread.
@pytest.fixture(scope="package")
def browser(require_program):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=require_program("chromium"))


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
def context(browser):
    with browser.new_context(viewport={"width": 1360, "height": 860}, reduced_motion="reduce") as context:
        faults = []
        context.on("weberror", lambda error: faults.append(error.error.stack))
        context.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        yield context
    assert faults == []


@pytest.fixture
def visit(context):
    """Open a tab, signed in as the appliance itself would open it."""

    def visit(site, **place):
        page = context.new_page()
        page.goto(f"{site.url}/#{urlencode({'token': TOKEN} | place, quote_via=quote)}")
        return page

    return visit

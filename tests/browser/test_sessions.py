import threading

import pytest
from playwright.sync_api import expect

from tests.browser.person import box, button, conversation, send, sessions
from tests.browser.site import TOKEN, open_site, says
from tests.models.fake_provider import openai_chunk


def test_sessions_are_found_renamed_and_deleted_by_keyboard_alone(site, visit):
    for text in ("Plan the launch", "Water the plants", "Book a room"):
        site.run(text)
    page = visit(site)
    expect(sessions(page)).to_have_count(3)
    page.keyboard.press("Control+k")
    page.keyboard.type("water")
    expect(sessions(page)).to_have_count(1)
    for key in ("ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(conversation(page)).to_contain_text("Heard: Water the plants")
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    page.keyboard.type("Water and feed\n")
    expect(page.get_by_role("heading", level=1)).to_have_text("Water and feed")
    expect(page.get_by_role("dialog")).to_have_count(0)
    for key in ("Tab", "Enter", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_text("No session matches.")).to_be_visible()
    expect(page.get_by_role("heading", level=1)).to_have_text("New session")
    assert len(site.call("GET", "/sessions")) == 2


def test_without_the_right_token_the_page_asks_for_it(site, context):
    page = context.new_page()
    page.goto(site.url)
    page.get_by_label("Token").fill("wrong")
    button(page, "Sign in").click()
    expect(page.get_by_role("alert")).to_contain_text("did not accept")
    page.get_by_label("Token").fill(TOKEN)
    button(page, "Sign in").click()
    button(page, "Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()


@pytest.fixture(params=["eventsource", "fetch"])
def streaming_site(request, site, tmp_path):
    if request.param == "eventsource":
        yield site, request.param
        return
    with open_site(tmp_path, "--no-browser", "--hardened") as hardened:
        yield hardened, request.param


def test_a_server_killed_mid_stream_loses_nothing(streaming_site, visit):
    site, transport = streaming_site
    streams = []
    page = visit(site)
    page.on("request", lambda request: "/events" in request.url and streams.append(request))
    send(page, site.script("Tell a story.", [openai_chunk(content="Once upon"), threading.Event()]))
    expect(conversation(page)).to_contain_text("Once upon")
    site.kill()
    expect(page.get_by_text("Connection lost")).to_be_visible()
    send(page, "And then?")
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    site.script("Tell a story.", says("There was a fox."))
    site.start()
    expect(conversation(page).locator("lx-reply")).to_have_text(["There was a fox."])
    expect(page.get_by_text("Reconnecting")).to_have_count(0)
    expect(box(page)).to_have_value("And then?")
    box(page).press("Enter")
    expect(conversation(page).locator("lx-reply")).to_have_text(["There was a fox.", "Heard: And then?"])
    assert {(stream.resource_type, "token=" in stream.url) for stream in streams} == {(transport, transport != "fetch")}
    assert "after=" in streams[-1].url

import os
import stat
from urllib.parse import unquote

import httpx2
import pytest
from playwright.sync_api import expect

from tests.browser.person import button, conversation, send
from tests.browser.site import TOKEN, open_site
from tests.models.fake_provider import Response, openai_stream


def fake_browser(folder):
    os.mkfifo(opened := folder / "opened")
    (launcher := folder / "browser").write_text(f'#!/bin/sh\necho "$1" > {opened}\n')
    launcher.chmod(0o700)
    return launcher


def test_the_opened_page_sets_up_a_model_that_works_at_once_and_after_a_restart(tmp_path, context):
    launcher = fake_browser(tmp_path)
    with open_site(tmp_path, "--session", "my s", has_model=False, DISPLAY=":0", BROWSER=str(launcher)) as site:
        waiting = site.call("POST", "/runs", text="Sent early.")
        page = context.new_page()
        page.goto((tmp_path / "opened").read_text().strip())
        site.provider.script(Response(['{"error": {"message": "bad key"}}'], status=401), openai_stream("Hello."))
        button(page, "Local server").click()
        page.get_by_label("Address").fill(site.provider.url)
        page.get_by_label("API key").fill('sk-"secret\\')
        page.get_by_label("Model").fill("tiny")
        button(page, "Test and save").click()
        expect(page.get_by_role("alert")).to_contain_text("bad key")
        assert not (saved := tmp_path / "data/model.toml").exists()
        button(page, "Test and save").click()
        send(page, "Hi.")
        expect(conversation(page)).to_contain_text("Hello.")
        assert site.call("GET", "/sessions", search="Hi.")[0]["id"] == "my s"
        assert (site.settled(waiting)["answer"], site.call("GET", "/appliance")["model"]) == ("Hello.", "tiny")
        assert stat.S_IMODE(saved.stat().st_mode) == 0o600

        site.kill()
        assert not any(secret in site.output for secret in (TOKEN, "token=", "secret"))
        launcher.unlink()
        site.start()
        assert site.run("Again.")["answer"] == "Hello."
        assert site.provider.requests[-1].headers["authorization"] == 'Bearer sk-"secret\\'


def test_the_browsers_command_line_has_no_token_and_its_link_works_once(tmp_path):
    with open_site(tmp_path, DISPLAY=":0", BROWSER=str(fake_browser(tmp_path))) as site:
        link = (tmp_path / "opened").read_text().strip()
        assert "token" not in link
        with pytest.raises(httpx2.TransportError):
            httpx2.get(f"{link}x", trust_env=False)
        location = httpx2.get(link, trust_env=False).headers["location"]
        assert unquote(location) == f"{site.url}/#token={TOKEN}"
        with pytest.raises(httpx2.TransportError):
            httpx2.get(link, trust_env=False)


def test_the_demo_plays_without_a_model_and_leaves_real_requests_waiting(tmp_path, visit):
    with open_site(tmp_path, has_model=False) as site:
        waiting = site.call("POST", "/runs", text="A real request.")
        page = visit(site)
        button(page, "Watch the demo").click()
        expect(page.locator("lx-tool-call").first).to_be_visible()
        assert site.call("GET", f"/runs/{waiting['id']}")["status"] == "queued"

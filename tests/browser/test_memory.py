"""A person's way through memory, on its page and on the command line."""

import os
import subprocess
import sys

from playwright.sync_api import expect

from tests.browser.site import TOKEN

PATH = "places/home & away.md"


def test_a_person_writes_compares_restores_and_forgets(site, visit):
    def command(*arguments):
        line = [sys.executable, "-m", "appliance.cli", "memory", *arguments, "--url", site.url]
        environ = os.environ | {"LINGXI_TOKEN": TOKEN}
        return subprocess.run(line, env=environ, capture_output=True, text=True, timeout=60)

    def click(name):
        page.get_by_role("button", name=name, exact=True).last.click()

    page = visit(site, page="memory")
    click("New")
    page.get_by_label("Path").fill(PATH)
    page.get_by_label("Text").fill("Lives in <b>Oslo</b>.")
    click("Save")
    expect(page.locator(".card")).to_have_text("Lives in <b>Oslo</b>.")

    assert "version 2 (locked)" in command("write", PATH, "Lives in Bergen.", "--lock").stdout
    page.reload()
    expect(page.locator("lx-version-diff")).to_contain_text("Oslo")
    page.get_by_text("Version 1", exact=True).click()
    click("Restore this text")
    expect(page.get_by_text("restored version 1")).to_be_visible()

    click("Forget")
    click("Forget")
    expect(page.get_by_text("Nothing is remembered here")).to_be_visible()
    again = command("forget", PATH)
    assert (again.returncode, "there is no document" in again.stderr) == (2, True)

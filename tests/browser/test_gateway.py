import httpx2
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests.browser.person import button

NAME = "Search <img src=x>"


def test_a_key_is_issued_used_changed_and_revoked(site, visit):
    page = visit(site, page="gateway")
    button(page, "New key").click()
    page.get_by_label("Name", exact=True).fill(NAME)
    page.get_by_label("Budget in tokens").fill("90000")
    page.get_by_label("Budget period").select_option("Daily")
    button(page, "Create key").click()
    secret = page.get_by_role("textbox", name="Key").input_value()
    url = page.get_by_label("OpenAI base URL").input_value()
    button(page, "Done").click()

    with httpx2.Client(base_url=url, headers={"x-api-key": secret}, trust_env=False) as client:
        model = client.get("/models").json()["data"][0]["id"]
        asked = {"model": model, "stream": True, "messages": [{"role": "user", "content": "Hello."}]}
        client.post("/chat/completions", json=asked).raise_for_status()
        button(page, f"Change {NAME}").click()
        page.get_by_label("Requests per minute").fill("7")
        button(page, "Save").click()
        key = page.get_by_role("list", name="Keys").get_by_role("listitem")
        expect(key).to_contain_text("7 requests/min")
        expect(key).to_contain_text("of 90K tokens today")
        expect(page.get_by_role("cell", name=NAME)).to_be_visible()
        button(page, "Model").click()
        expect(page.get_by_role("cell", name=model)).to_be_visible()
        assert Axe().run(page).response["violations"] == []
        assert secret not in page.content()

        button(page, f"Revoke {NAME}").click()
        button(page.get_by_role("dialog"), "Revoke").click()
        expect(key).to_contain_text("Revoked")
        assert client.post("/chat/completions", json=asked).status_code == 401

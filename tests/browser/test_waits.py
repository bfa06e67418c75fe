import re

from playwright.sync_api import expect

from tests.browser.person import box, button, conversation, send, sessions
from tests.browser.site import says
from tests.models.fake_provider import Response

REFUND = "refund", {"order": "A-17", "amount": 5}


def test_two_tabs_and_a_script_stay_in_step(site, visit):
    pages = visit(site, session="s"), visit(site, session="s")
    run = site.run(site.script("Refund twice.", says("", REFUND), says("", REFUND)), session_id="s")
    for page in pages:
        expect(page.locator("lx-wait")).to_contain_text("A-17")
        expect(page).to_have_title("(1) Needs you · Refund twice. · Lingxi")
        expect(sessions(page)).to_contain_text("Needs you")
    site.call("POST", f"/waits/{run['waits'][0]['id']}", decision="approve")
    expect(pages[0].get_by_role("img", name="Succeeded")).to_be_visible()
    pages[0].get_by_label("Reason").fill("Once is enough.")
    pages[0].get_by_role("button", name="Deny").click()
    for page in pages:
        expect(conversation(page)).to_contain_text("They said: Once is enough.")
        expect(page).to_have_title("Refund twice. · Lingxi")
    # It was the one that listened for both.
    pages[1].close()
    site.run("Another.")
    expect(sessions(pages[0])).to_have_count(2)


def test_text_typed_while_a_question_is_open_answers_it(site, visit):
    page = visit(site)
    send(page, site.script("Pick.", says("", ("ask", {"question": "Which colour?", "choices": ["Red"]}))))
    expect(button(page, "Red")).to_be_visible()
    send(page, "Teal")
    expect(conversation(page)).to_contain_text("Heard: Teal")
    expect(conversation(page).locator(".states")).to_have_count(1)


def test_text_begun_before_a_question_does_not_answer_it(site, visit):
    site.run("Hello.", session_id="s")
    page = visit(site, session="s")
    box(page).fill("A follow-up.")
    run = site.run(site.script("Pick.", says("", ("ask", {"question": "Which?", "choices": ["Red"]}))), session_id="s")
    expect(button(page, "Red")).to_be_visible()
    box(page).press("Enter")
    expect(conversation(page)).to_contain_text("A follow-up.")
    assert site.call("GET", f"/waits/{run['waits'][0]['id']}")["status"] == "open"


def test_a_carriage_return_in_a_command_is_shown_and_starts_no_line(site, visit):
    site.run(site.script("Echo.", says("", ("shell", {"command": "echo ok\r# ; echo more"}))), permission="ask")
    page = visit(site, page="inbox")
    expect(page.locator("lx-wait .preview")).to_contain_text("echo ok␍# ; echo more")


def test_a_click_just_after_a_card_went_does_not_approve_the_next(site, visit):
    first, second = (site.run(site.script("Refund.", says("", REFUND))) for _ in range(2))
    page = visit(site, page="inbox")
    expect(page.locator("lx-wait")).to_have_count(2)
    expect(page.get_by_label("Remember").first).to_contain_text("For this session (every call of refund)")
    page.evaluate("""() => new MutationObserver((_, observer) => {
        const left = document.querySelectorAll("lx-wait [value=approve]");
        if (left.length !== 1) return;
        observer.disconnect();
        left[0].click();
    }).observe(document.body, { childList: true, subtree: true })""")
    site.call("POST", f"/waits/{first['waits'][0]['id']}", decision="deny")
    expect(page.locator("lx-wait")).to_have_count(1)
    expect(button(page, "Approve")).to_be_enabled()
    assert site.call("GET", f"/waits/{second['waits'][0]['id']}")["status"] == "open"


def test_the_inbox_answers_every_kind_of_wait(site, visit):
    runs = [
        site.run(site.script("Refund.", says("", REFUND))),
        site.run(site.script("Ask.", says("", ("ask", {"question": "When?"})))),
        site.run(site.script("Bill.", says("", ("send_invoice", {"customer": "Acme"})))),
        site.run(site.script("Look.", says("", ("search", {"pattern": "x"})), says("Looked.")), budget={"calls": 1}),
    ]
    page = visit(site, page="inbox")
    expect(page).to_have_title(re.compile(r"\(4\) Needs you"))
    page.get_by_label("Remember").select_option("session")
    button(page, "Approve").click()
    page.get_by_label("Your answer").fill("Noon")
    button(page, "Answer").click()
    button(page, "It happened").click()
    button(page, "Raise budget").click()
    expect(page.get_by_text("Nothing needs you")).to_be_visible()
    assert [site.settled(run)["answer"] for run in runs] == [
        "Heard: Refunded 5 for A-17.",
        "Heard: Noon",
        "Heard: The user confirmed that this took effect.",
        "Looked.",
    ]
    assert [rule["tool"] for rule in site.call("GET", "/rules")] == ["refund"]


def test_a_failed_run_says_why_and_can_be_retried(site, visit):
    site.run(site.script("Fail.", Response(['{"error": {"message": "no such model"}}'], status=404)), session_id="s")
    page = visit(site, session="s")
    expect(conversation(page)).to_contain_text("no such model")
    site.script("Fail.", says("It works now."))
    button(page, "Retry").click()
    expect(conversation(page)).to_contain_text("It works now.")
    expect(conversation(page)).not_to_contain_text("no such model")

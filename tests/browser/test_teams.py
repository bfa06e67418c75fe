from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests.browser import team
from tests.browser.person import button, conversation, open_tab
from tests.browser.site import says

CUT_OR_OVERLAPPING = """nodes => nodes.filter((node, at) => {
  const [box, label, pane] = [node.getBoundingClientRect(), node.querySelector("b"), node.closest("lx-task-graph")];
  const { left, right } = pane.getBoundingClientRect();
  const meets = (other) =>
    box.left < other.right && other.left < box.right && box.top < other.bottom && other.top < box.bottom;
  return box.left < left || box.right > right || label.scrollWidth > label.clientWidth
    || nodes.slice(0, at).some((other) => meets(other.getBoundingClientRect()));
}).map((node) => node.textContent)"""


def assert_accessible(page):
    results = Axe().run(page)
    assert results.violations_count == 0, results.generate_report()
    assert page.evaluate("[...document.querySelectorAll('main, .scroller')].every(e => e.scrollWidth <= e.clientWidth)")


def test_a_team_can_be_followed_task_by_task_in_views_that_pass_axe(site, visit):
    page = visit(site, session="s")
    run = site.run(team.REQUEST, session_id="s", obligations=[{"command": "python3 -B check.py"}])
    assert run["status"] == "completed"
    expect(page.get_by_text("6 of 6 done")).to_be_visible()
    conversation(page).get_by_text("Satisfied, verified").click()
    expect(page.locator(".checks")).to_contain_text("3 passed")
    assert_accessible(page)

    page.emulate_media(color_scheme="dark")
    page.locator(".node", has_text="Token bucket").first.click()
    expect(conversation(page)).to_contain_text("refills on each call")
    expect(open_tab(page, "Review")).to_contain_text("capped at burst")
    expect(open_tab(page, "Messages")).to_contain_text("Token bucket → Leader")
    expect(open_tab(page, "Timeline").get_by_role("listitem").nth(1)).to_contain_text("write src/limiter.py")
    expect(open_tab(page, "Changes").locator(".diff ins")).to_have_count(18)
    assert_accessible(page)

    page.set_viewport_size({"width": 375, "height": 700})
    site.run(site.script("Write.", says("", ("write", {"path": "a.py", "content": "a = 1\n"}))), permission="ask")
    button(page, "Menu").click()
    page.get_by_role("link", name="Inbox").click()
    expect(button(page, "Approve")).to_be_in_viewport()
    assert_accessible(page)
    page.emulate_media(color_scheme="light")
    page.keyboard.press("u")
    expect(page.get_by_role("button", name="Model calls")).to_contain_text(str(run["usage"]["calls"] + 1))
    assert_accessible(page)


def test_a_graph_of_200_tasks_fits_its_pane_with_every_label_whole(site, visit):
    first = {"id": "plan", "title": "Plan", "brief": site.script("Plan it.", says("", ("ask", {"question": "How?"})))}
    ports = [{"id": f"port-{n}", "title": f"Port {n}", "brief": "Port.", "after": ["plan"]} for n in range(199)]
    site.run(site.script("Port it all.", says("", ("delegate", {"tasks": [first, *ports]}))), session_id="s")
    page = visit(site, session="s")
    expect(page.locator(".node")).to_have_count(201)
    assert page.locator(".node").evaluate_all(CUT_OR_OVERLAPPING) == []
    button(page, "Widen the graph").click()
    expect(page.locator(".node").last).to_be_in_viewport()
    page.locator(".node").first.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("Plan")

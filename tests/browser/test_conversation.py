import base64
import threading

from playwright.sync_api import expect

from tests.browser.person import box, button, conversation, open_tab, send, sessions
from tests.browser.site import TOKEN, says
from tests.models.fake_provider import openai_chunk, openai_stream

PIXEL = base64.b64decode("R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7")
HOSTILE = (
    '<img src=x onerror="window.ran=1"><script>window.ran=1</script> [link](javascript:window.ran=1)'
    " ![pixel](http://127.0.0.1:{port}/pixel.png) \x1b[31mred \u202egnp.exe"
)


def test_a_newcomer_gets_an_answer_and_a_reload_keeps_everything(site, visit):
    page = visit(site)
    expect(box(page)).to_be_focused()
    assert "token" not in page.url
    assert TOKEN not in page.content()
    page.keyboard.type("Hello")
    box(page).dispatch_event("keydown", {"key": "Enter", "isComposing": True})
    page.keyboard.press("Shift+Enter")
    page.keyboard.type("there")
    page.keyboard.press("Enter")
    expect(conversation(page)).to_contain_text("Heard: Hello there")
    expect(conversation(page).locator(".part")).to_have_text(
        ["Status Completed", "Outcome Satisfied, unchecked", "Delivery None"]
    )
    expect(page.locator(".meter")).to_have_text(["Context 1%", "<$0.01 of $10.00"])
    page.keyboard.type("Half a thou")
    page.reload()
    expect(conversation(page)).to_contain_text("Heard: Hello there")
    expect(box(page)).to_have_value("Half a thou")


def test_a_draft_is_rendered_as_it_streams_and_a_finished_block_only_once(site, visit):
    go_on, finish = threading.Event(), threading.Event()
    first, second = "# Plan 🙂\n\nFirst **bold**\nsteps", " and more\n\n```python\nreturn 1\n\n"
    turn = [openai_chunk(content=first), go_on, openai_chunk(content=second), finish, *openai_stream("```\nEnd.")]
    page = visit(site)
    send(page, site.script("Stream.", turn))
    expect(conversation(page).locator("strong")).to_have_text("bold")
    later = []
    page.on("request", lambda request: later.append(request.post_data or ""))
    go_on.set()
    expect(conversation(page).locator("pre .keyword")).to_have_text("return")
    expect(conversation(page)).to_contain_text("steps and more")
    assert "return 1" in "".join(later)
    assert "Plan" not in "".join(later)
    finish.set()
    expect(conversation(page)).to_contain_text("Completed")
    expect(conversation(page).locator(".markdown > *")).to_have_count(4)


def test_a_run_can_be_steered_queued_behind_and_stopped(site, visit):
    endless = [openai_chunk(content="Working"), threading.Event()]
    page = visit(site)
    send(page, site.script("Go slowly.", endless))
    expect(conversation(page)).to_contain_text("Working")
    send(page, site.script("Afterwards.", says("Later.")))
    expect(conversation(page)).to_contain_text("Queued")
    box(page).fill(site.script("Turn left.", [openai_chunk(content="Turning"), threading.Event()]))
    button(page, "Steer").click()
    expect(conversation(page).locator("lx-reply")).to_have_text(["Turning"])
    button(page, "Stop").click()
    expect(conversation(page).locator(".part:first-child")).to_have_text(["Status Cancelled", "Status Completed"])


def test_a_command_shows_its_output_while_it_runs(site, visit, tmp_path):
    command = "echo $((6 * 7)); until [ -e go ]; do sleep 0.05; done"
    request = site.script("Count.", says("", ("shell", {"command": command})), says("Counted."))
    site.call("POST", "/runs", text=request, session_id="s", workspace=str(tmp_path), permission="auto")
    page = visit(site, session="s")
    expect(page.locator("lx-tool-call .output")).to_have_text("42")
    expect(page.locator("lx-tool-call")).to_contain_text("Allowed: permission auto")
    (tmp_path / "go").touch()
    expect(page.locator("lx-tool-call").get_by_role("img", name="Succeeded")).to_be_visible()


def test_an_attachment_comes_back_as_a_preview_and_a_download(site, visit):
    page = visit(site)
    page.locator("[type=file]").set_input_files({"name": "dot #1.gif", "mimeType": "image/gif", "buffer": PIXEL})
    send(page, site.script("Return it.", says("", ("attach", {"path": "attachments/dot #1.gif"}))))
    artifacts = open_tab(page, "Artifacts")
    expect(artifacts.locator("img")).to_have_js_property("naturalWidth", 1)
    with page.expect_download() as download:
        button(artifacts, "Download dot #1.gif").click()
    assert (download.value.suggested_filename, download.value.path().read_bytes()) == ("dot #1.gif", PIXEL)


def test_a_change_in_a_chosen_folder_is_approved_rewound_and_restored(site, visit, tmp_path):
    (file := tmp_path / "project/a.py").parent.mkdir()
    file.write_text("size = 1\n")
    page = visit(site)
    button(page, "Choose folder").click()
    page.get_by_label("Path").fill(str(tmp_path / "nowhere"))
    button(page, "Use this folder").click()
    expect(page.get_by_role("alert")).to_contain_text("is not a folder")
    page.get_by_label("Path").fill(str(tmp_path))
    page.get_by_label("Path").press("Enter")
    button(page, "project").click()
    expect(page.get_by_label("Path")).to_have_value(str(file.parent))
    button(page, "Use this folder").click()
    expect(page.get_by_label("Permission")).to_have_value("ask")
    send(page, site.script("Grow it.", says("", ("edit", {"path": "a.py", "old": "1", "new": "2"}))))
    expect(page.locator("lx-wait .diff :is(del, ins)")).to_have_text(["size = 1", "size = 2"])
    page.get_by_role("button", name="Approve").click()
    expect(conversation(page)).to_contain_text("Satisfied, verified")
    changes = open_tab(page, "Changes")
    for action, size, rewound in (("Rewind", 1, 1), ("Undo", 2, 0)):
        button(changes, action).click()
        expect(page.get_by_role("dialog")).to_contain_text("a.py")
        button(page.get_by_role("dialog"), action).click()
        expect(changes.get_by_text("rewound")).to_have_count(rewound)
        assert file.read_text() == f"size = {size}\n"


def test_hostile_text_stays_text_everywhere(site, visit):
    text = HOSTILE.format(port=site.provider.url.rpartition(":")[2])
    write = "write", {"path": "<img src=x>.md", "content": text}
    ask = "ask", {"question": text, "choices": [text]}
    site.run(site.script(text, says(text, write, (text, {text: text})), says("", ask)), session_id="<b>s")
    page = visit(site, session="<b>s")
    for summary in (page.locator("lx-tool-call summary").nth(n) for n in (1, 0)):
        summary.click()
    expect(page.locator("lx-reply .markdown > p")).to_contain_text("<script>window.ran=1</script> [link](javascript:")
    expect(page.locator("lx-wait .markdown > p")).to_contain_text("␛[31mred <U+202E>gnp.exe")
    foreign = page.locator("main :is(img, script, [onerror], a[href^=javascript])")
    expect(foreign).to_have_count(0)
    expect(open_tab(page, "Changes").locator(".diff")).to_contain_text("<script>")
    expect(foreign).to_have_count(0)
    expect(sessions(page)).to_contain_text("<img src=x")
    assert page.evaluate("window.ran") is None


def test_a_long_conversation_shows_its_end_and_pages_back_in_order(site, visit):
    turns = [says(f"Step {n}.", ("search", {"pattern": str(n)})) for n in range(150)]
    site.run(site.script("Take many steps.", *turns, says("The end.")), session_id="s")
    page = visit(site, session="s")
    expect(page.get_by_text("The end.")).to_be_in_viewport()
    assert page.locator(".entry").count() == 80
    while (shown := page.locator(".entry").count()) < 303:
        conversation(page).evaluate("element => element.scrollTo(0, 0)")
        expect(page.locator(".entry")).not_to_have_count(shown)
    expect(page.locator("lx-reply")).to_have_text([*(f"Step {n}." for n in range(150)), "The end."])
    button(page, "Jump to the latest").click()
    expect(page.locator(".entry")).to_have_count(80)

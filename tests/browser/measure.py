"""How the page does with a session of 100,000 events, and with 200 tasks: `python -m tests.browser.measure`."""

import statistics
import tempfile
import threading
from pathlib import Path
from urllib.parse import quote

import trio
from playwright.sync_api import Browser, Page, sync_playwright

from appliance import Budget, open_control_plane
from appliance.domain.requests import OPERATOR
from appliance.eval import ScriptedModel, ToolCall
from appliance.worker import open_worker
from tests.browser.person import send
from tests.browser.site import TOKEN, Site, open_site, says
from tests.models.fake_provider import openai_chunk, openai_stream
from tests.support.programs import find_program

EVENTS = 100_000
STEPS_IN_A_RUN = 5000
PARAGRAPH = "Some **bold** words, `code`, and a list:\n\n- one\n- two\n\n```python\nprint('hello')\n```\n\n"
# The time since navigation began at which the selector first matched, and was painted.
SHOWN_AT = """selector => new Promise((done) => {
  const look = () => document.querySelector(selector) ? done(performance.now()) : requestAnimationFrame(look);
  look();
})"""
WATCH_FRAMES = """() => {
  window.gaps = [];
  const frame = (last) => requestAnimationFrame((now) => { last && gaps.push(now - last); frame(now); });
  frame();
}"""


async def fill(data: Path) -> int:
    steps = iter(range(1, EVENTS))

    def script(messages):
        step = next(steps)
        return [PARAGRAPH, *([ToolCall("read_output", {"id": str(step), "page": 1})] if step % STEPS_IN_A_RUN else [])]

    async with open_control_plane(data=data) as control, open_worker(control, model=ScriptedModel(script)) as worker:
        events = 0
        while events < EVENTS:
            await control.enqueue(OPERATOR, "Go on.", session_id="long", budget=Budget(calls=EVENTS, tokens=10**12))
            await worker.run_next()
            events = (await control.list_sessions(OPERATOR))[0].seq
    return events


def open_cold(browser: Browser, site: Site, session: str, selector: str) -> Page:
    times = []
    for _ in range(5):
        for earlier in browser.contexts:
            earlier.close()
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        page.goto(f"{site.url}/#token={quote(TOKEN)}&session={session}", wait_until="commit")
        times.append(page.evaluate(SHOWN_AT, selector))
    print(f"  shown after {statistics.median(times):.0f} ms (median of 5; the first took {times[0]:.0f} ms)")
    return page


def report_frames(page: Page, what: str) -> None:
    gaps = page.evaluate("gaps")
    *_, p95 = statistics.quantiles(gaps, n=20)
    print(f"  {what}: a frame every {statistics.median(gaps):.0f} ms, p95 {p95:.0f} ms, longest {max(gaps):.0f} ms")


def stream(page: Page, site: Site) -> None:
    text, begin = PARAGRAPH * 300, threading.Event()
    chunks = [step for at in range(0, len(text), 25) for step in (openai_chunk(content=text[at : at + 25]), 0.005)]
    send(page, site.script("Stream.", [openai_chunk(content="Here.\n\n"), begin, *chunks, *openai_stream("The end.")]))
    page.get_by_text("Here.").wait_for(timeout=120_000)
    page.evaluate(WATCH_FRAMES)
    begin.set()
    page.evaluate(SHOWN_AT, "lx-composer [aria-label=Send]")
    report_frames(page, f"streaming {len(text) // 1000} kB of Markdown at 200 chunks/s")


def lead(browser: Browser, site: Site) -> None:
    first = {"id": "plan", "title": "Plan", "brief": site.script("Plan it.", says("", ("ask", {"question": "How?"})))}
    ports = [{"id": f"port-{n}", "title": f"Port {n}", "brief": "Port.", "after": ["plan"]} for n in range(199)]
    site.script("Port.", [0.5, *says("Ported.")])
    delegation = says("", ("delegate", {"tasks": [first, *ports]}))
    site.run(site.script("Lead.", delegation, says("Waiting."), says("Done.")), session_id="team")
    page = open_cold(browser, site, "team", ".node")
    page.evaluate(WATCH_FRAMES)
    send(page, "Quickly.")
    page.evaluate(SHOWN_AT, ".states")
    report_frames(page, "while all of them run")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        print(f"A session of {trio.run(fill, Path(folder, 'data')):,} events")
        browser = playwright.chromium.launch(executable_path=find_program("chromium"))
        with open_site(Path(folder), "--no-browser") as site:
            stream(open_cold(browser, site, "long", "lx-reply .code-block"), site)
            print("A graph of 200 tasks")
            lead(browser, site)


if __name__ == "__main__":
    main()

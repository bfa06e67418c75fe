"""What the page asks of the server, without a browser."""

import html
import re
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.eval import ToolCall
from appliance.server.web.code import render_code, render_diff
from appliance.server.web.markdown import render_markdown
from tests.server.harness import in_turn, open_api

SYNTAX = [
    *"\n\r <>&\"'`*[]()|-+#!:\\",
    "```",
    "\n\n",
    "<img src=x>",
    "javascript:",
    "http://a.test/",
    "@@ -1 +1 @@",
    "a",
]
texts = st.lists(st.sampled_from(SYNTAX), max_size=60).map("".join)
languages = st.sampled_from(["", "python", "a.html", "console", "README.md", "json", '"><b>'])


def text_of(markup):
    return html.unescape(re.sub(r"<[^>]*>", "", markup))


@given(texts, languages)
def test_highlighting_changes_no_character(text, language):
    assert text_of(render_code(text, language)) == text.removesuffix("\n")


@given(texts, languages)
def test_no_text_becomes_markup_that_runs_or_loads(text, language):
    markup = render_markdown(text) + render_markdown(f"```{language}\n{text}") + render_diff(text, language)
    for tag, attributes in re.findall(r"<(\w+)([^>]*)>", markup):
        assert re.fullmatch(
            r"h\d|p|a|em|strong|s|code|pre|div|span|button|ins|del|i|[uo]l|li|[bh]r|blockquote|t\w+", tag
        )
        for name, value in re.findall(r'([\w-]+)="([^"]*)"', attributes):
            assert name in ("class", "tabindex", "data-line", "type", "href", "title", "target", "rel", "start")
            assert name != "href" or value.startswith(("http://", "mailto:"))


def test_a_diff_numbers_both_sides_and_keeps_lines_that_look_like_headers():
    markup = render_diff("--- a/q.sql\n+++ b/q.sql\n@@ -7,2 +9,2 @@\n--- old\n+select 1\n same\n", "q.sql")
    rows = re.findall(r'<(\w+)><i data-line="(\d*)"></i><i data-line="(\d*)"></i>(.*?)</code>', markup)
    assert [(*row[:3], text_of(row[3])) for row in rows] == [
        ("del", "7", "", "-- old"),
        ("ins", "", "9", "select 1"),
        ("div", "8", "10", "same"),
    ]
    assert '<span class="keyword">select</span>' in markup


@pytest.mark.parametrize("path", ["/web/%2e%2e/pyproject.toml", "/web/data/records.d.ts", "/web/data", "/web/%00"])
async def test_only_the_files_of_the_page_are_served(sqlite_database, path):
    async with open_api(sqlite_database) as api:
        assert "default-src 'none'" in (await api.http.get("/")).headers["content-security-policy"]
        assert (await api.http.get(path)).status_code == 404


async def test_the_timeline_and_usage_follow_the_journal(database):
    async with open_api(database, in_turn(ToolCall("ask", {"question": "Sure?"}), "Done.")) as api:
        [wait] = (await api.run())["waits"]
        assert [span["end"] for span in (await api.get("/web/runs/r/timeline"))["spans"] if span["kind"] == "wait"] == [
            None
        ]
        await api.post(f"/waits/{wait['id']}", answer="Yes.")
        used = (await api.settled())["usage"]
        spans = (await api.get("/web/runs/r/timeline"))["spans"]
        assert sorted(span["name"] for span in spans if span["end"]) == ["ask", "input", "scripted", "scripted"]
        report = await api.get("/web/usage", since=time.time() - 5400, step=3600, count=3)
        assert [step["calls"] for step in report["steps"]] == [0, 2, 0]
        assert [(each["id"], each["total"]["input_tokens"]) for each in report["sessions"]] == [
            ("s", used["input_tokens"])
        ]

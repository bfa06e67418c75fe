import tracemalloc

import pytest

from appliance.domain.errors import ToolError


def test_pages_join_up_and_say_how_to_go_on(workspace):
    workspace.write("file", "".join(f"line {n}\n" for n in range(1, 101)))
    lines, offset = [], 1
    while offset:
        page = workspace.read("file", offset, 30, max_chars=300)
        offset = page.next_offset
        assert offset is None or f"offset={offset}" in page.text
        lines += [line for line in page.text.split("\n") if not line.startswith("[")]
    assert lines == [f"{n}\tline {n}" for n in range(1, 101)]
    with pytest.raises(ToolError, match="ends at line 100"):
        workspace.read("file", 101)


def test_a_huge_line_is_cut_in_flat_memory(workspace):
    workspace.write_stream("file", [*[b"x" * 1_000_000] * 20, b"\nnext"])
    tracemalloc.start()
    try:
        text = workspace.read("file").text
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert "19,998,000 more characters" in text
    assert text.endswith("\n2\tnext")
    assert peak < 2_000_000


@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_marks_and_line_ends_do_not_show(workspace, codec):
    workspace.write("file", "é\r\nb\n\rc".encode(codec))
    assert workspace.read("file").text == "1\té\n2\tb\n3\t\n4\tc"


@pytest.mark.parametrize(
    ("data", "said"), [(b"caf\xe9", "1\tcaf\\xe9\n[The file is not valid UTF-8"), (b"a\0b", "binary"), (b"", "empty")]
)
def test_what_is_not_plain_text_is_named(workspace, data, said):
    workspace.write("file", data)
    assert said in workspace.read("file").text


@pytest.mark.parametrize(
    ("data", "kind"),
    [(b"\x89PNG\r\n\x1a\n", "png"), (b"\xff\xd8\xff\xe0", "jpeg"), (b"GIF89a", "gif"), (b"RIFF\n\0\0\0WEBP", "webp")],
)
def test_images_are_known_by_content(workspace, data, kind):
    workspace.write("file", data)
    image = workspace.read("file").image
    assert (image.media_type, image.data) == (f"image/{kind}", data)


def test_a_missing_file_suggests_a_similar_name(workspace):
    workspace.write("src/parser.py", "")
    with pytest.raises(ToolError, match=r"does not exist. Similar: src/parser.py"):
        workspace.read("src/parsers.py")


def test_instructions_are_bounded_and_optional(workspace):
    assert workspace.read_instructions() is None
    workspace.write("AGENTS.md", "\ufeffBe brief.\r\n")
    assert workspace.read_instructions() == "Be brief."
    assert workspace.read_instructions(2).startswith("Be\n[Cut here")

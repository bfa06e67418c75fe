"""Finding the tools of a user's file or module."""

import sys
from pathlib import Path

import pytest

from appliance import ConfigurationError
from appliance.tools.loading import load_tools


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """The current folder, whose modules are forgotten afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    before = set(sys.modules)
    yield
    for name in set(sys.modules) - before:
        if str(tmp_path) in str(vars(sys.modules[name]).get("__file__")):
            del sys.modules[name]


def write(path, name, preamble=""):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(f"{preamble}\nfrom appliance import tool\n@tool\ndef {name}(): ...\ndef helper(): ...\n")


def names(*sources):
    return [each.name for each in load_tools(sources)]


def test_files_and_modules_give_their_tools_only():
    write("mail.py", "send")
    write("shop/__init__.py", "browse")
    write("shop/orders.py", "order")
    assert names("mail.py", "shop.orders", "mail.py") == ["send", "order"]


def test_a_file_may_import_its_neighbours():
    write("elsewhere/shared_bits.py", "first")
    write("elsewhere/main_tools.py", "second", "from shared_bits import first")
    assert names("elsewhere/main_tools.py") == ["first", "second"]


def test_a_listed_file_that_another_has_imported_is_loaded_once():
    write("shared_bits.py", "first")
    write("main_tools.py", "second", "from shared_bits import first")
    assert names("main_tools.py", "shared_bits.py") == ["first", "second"]


def test_a_file_named_like_a_standard_module_does_not_replace_it():
    write("calendar.py", "book")
    assert names("calendar.py") == ["book"]
    assert hasattr(__import__("calendar"), "timegm")


def test_postponed_annotations_find_the_types_of_their_file():
    Path("typed-tools.py").write_text(
        "from __future__ import annotations\nimport dataclasses, appliance\n"
        "@dataclasses.dataclass\nclass Item:\n    count: int\n"
        "@appliance.tool\ndef add(item: Item): ...\n"
    )
    [add] = load_tools(["typed-tools.py"])
    assert add.spec.parameters["properties"]["item"]["required"] == ["count"]


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("x = 1", "has no tools"),
        ("\ndef broken(:", r"broken.py, line 2"),
        ("\n\n1 / 0", r"ZeroDivisionError.*broken.py, line 3"),
        ("import not_installed", "not_installed.*pipx inject"),
        ("raise SystemExit(3)", "SystemExit"),
    ],
)
def test_a_file_that_fails_to_load_gets_one_message_with_the_cause(source, said):
    Path("broken.py").write_text(source)
    with pytest.raises(ConfigurationError, match=said):
        load_tools(["broken.py"])


@pytest.mark.parametrize(("source", "said"), [("absent.py", "no such Python file"), ("absent", "No module named")])
def test_a_missing_source_is_named(source, said):
    with pytest.raises(ConfigurationError, match=f"{source}: .*{said}"):
        load_tools([source])

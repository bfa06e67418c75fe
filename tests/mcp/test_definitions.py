import re
import tomllib

import msgspec
import pytest

from appliance.domain.errors import ConfigurationError
from appliance.tools.mcp import McpServer, McpTool
from appliance.tools.mcp.arguments import SchemaParser
from appliance.tools.mcp.names import Namer


def test_settings_decode_from_toml():
    document = tomllib.loads('command = "npx"\nargs = ["a"]\ntools.find = {effect = "read", approval = false}')
    assert msgspec.convert(document, McpServer) == McpServer("npx", ("a",), tools={"find": McpTool("read", False)})


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"command": "a", "url": "http://a.test"},
        {"url": "a.test"},
        {"url": "http://a.test", "env": {"A": "b"}},
        {"command": "a", "headers": {"A": "b"}},
        {"command": "a", "timeout": 0},
    ],
)
def test_contradictory_settings_are_refused(settings):
    with pytest.raises(ConfigurationError):
        McpServer(**settings)


def test_names_are_valid_and_unique_across_servers():
    tools = ["c", "b_c", "b.c", "读", "写", "x" * 80, "x" * 81, "search"]
    namer = Namer(["a", "a_b", "a.b", "1 st", "memory"], ["memory_search"])
    names = [name for server in namer.servers for name in namer.names(server, tools).values()]
    assert len(set(names)) == len(names)
    assert all(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", name) for name in names)
    assert {"a_c", "memory_b_c"} <= set(names)
    assert "memory_search" not in names


@pytest.mark.parametrize("reference", ["https://schemas.invalid/a.json", "other.json", "#/$defs/Absent"])
def test_a_reference_outside_the_schema_is_refused(reference):
    with pytest.raises(ValueError, match="not part of it"):
        SchemaParser({"type": "object", "properties": {"a": {"$ref": reference}}})


def test_the_model_sees_a_portable_schema_and_the_whole_one_is_enforced():
    properties = {"a": {"type": "array"}, "b": {"$ref": "#/properties/a"}, "c": {"pattern": r"\p{L}"}}
    parser = SchemaParser({"properties": properties, "anyOf": [{"required": ["a"]}, {"required": ["b"]}]})
    assert parser.schema.keys() == {"type", "properties"}
    assert parser.schema["properties"]["a"] == {"type": "array", "items": {}}
    assert parser.parse({"b": [None], "c": "é"}) == {"b": [None], "c": "é"}
    for arguments in ({}, {"b": 1}):
        with pytest.raises(msgspec.ValidationError):
            parser.parse(arguments)

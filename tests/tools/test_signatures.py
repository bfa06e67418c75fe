"""A tool's signature, as people write it, is the model's schema and the parser."""

import dataclasses
import datetime
import decimal
import enum
import functools
import json
import uuid
from pathlib import Path
from typing import Annotated, Any, Literal, Optional, TypedDict

import attrs
import jsonschema
import msgspec
import pydantic
import pytest

from appliance import ConfigurationError, ToolContext, open_control_plane, tool
from appliance.eval import ToolCall
from tests.support.runtime import Script, Spy, echo, one_database, turns


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Point:
    x: int
    y: int = 0


@attrs.frozen
class Line:
    start: Point
    end: Point


class Filter(TypedDict):
    field: str


@dataclasses.dataclass
class Tree:
    children: "list[Tree]"


class Address(pydantic.BaseModel):
    city: str


class Customer(pydantic.BaseModel):
    address: Address


def taking(annotation, received=None):
    def take(value):
        received.append(value)

    take.__annotations__["value"] = annotation
    return tool(take, effect="read")


# The annotation, what the model sends, what the tool gets, and something that does not fit.
TYPES = [
    (int, 3, 3, "three"),
    (float, 3, 3.0, None),
    (bool, True, True, "yes"),
    (Optional[str], None, None, 3),  # noqa: UP045
    (int | str, "a", "a", []),
    (list[int], [1], [1], ["a"]),
    (tuple[int, str], [1, "a"], (1, "a"), [1]),
    (set[str], ["a"], {"a"}, "a"),
    (dict[str, Any], {"a": [1]}, {"a": [1]}, []),
    (Literal["a", "b"], "b", "b", "c"),
    (Colour, "red", Colour.RED, "green"),
    (datetime.date, "2030-01-02", datetime.date(2030, 1, 2), "tomorrow"),
    (decimal.Decimal, "1.10", decimal.Decimal("1.10"), "much"),
    (uuid.UUID, str(uuid.UUID(int=1)), uuid.UUID(int=1), "1"),
    (Line, {"start": {"x": 1}, "end": {"x": 2, "y": 3}}, Line(Point(1), Point(2, 3)), {"start": {}}),
    (Filter, {"field": "a"}, {"field": "a"}, {}),
    (Tree, {"children": [{"children": []}]}, Tree([Tree([])]), {"children": [1]}),
    (Path, "a/b", Path("a/b"), 3),
    (Customer, {"address": {"city": "Oslo"}}, Customer(address=Address(city="Oslo")), {"address": {}}),
    (Annotated[int, msgspec.Meta(ge=1)], 1, 1, 0),
    ("list[Point]", [{"x": 1}], [Point(1)], [1]),
]


async def check_type(start, annotation, sent, parsed, wrong):
    received = []
    take = taking(annotation, received)
    script = Script([ToolCall("take", {"value": wrong}), ToolCall("take", {"value": sent})], "Done.")
    runtime = await start(script, tools=[take])
    await runtime.run(id=None, session_id=None)
    await runtime.stop()
    jsonschema.validate({"value": sent}, take.spec.parameters)
    assert [(type(value), value) for value in received] == [(type(parsed), parsed)], annotation
    assert script.results[0].startswith("Not run: invalid arguments"), annotation


@one_database
async def test_arguments_arrive_as_their_annotated_types_or_are_refused(start):
    for case in TYPES:
        await check_type(start, *case)


def test_the_schema_has_the_docstring_and_defaults_but_not_the_context():
    @tool
    def search(ctx: ToolContext, query: str, *, limit: int = 10) -> list[str]:
        """Search the notes.

        Newest first.
        """

    assert (search.spec.name, search.spec.description) == ("search", "Search the notes.\n\nNewest first.")
    assert search.spec.parameters == {
        "type": "object",
        "properties": {"query": {"type": "string"}, "limit": {"type": "integer", "default": 10}},
        "required": ["query"],
        "additionalProperties": False,
    }


def test_a_schema_has_no_references_unless_its_type_is_recursive():
    assert "$ref" not in json.dumps(taking(Line).spec.parameters)


@pytest.mark.parametrize("note", [msgspec.Meta(description="In cents."), "In cents."], ids=["meta", "text"])
def test_an_annotated_description_reaches_the_model(note):
    assert taking(Annotated[int, note]).spec.parameters["properties"]["value"].get("description") == "In cents."


def test_types_that_only_a_type_checker_knows_may_annotate_the_context_and_the_result():
    def lookup(context: "appliance.ToolContext", key: "str") -> "Unimported": ...  # noqa: F821

    assert list(tool(lookup).spec.parameters["properties"]) == ["key"]


@one_database
async def test_methods_partials_lambdas_and_wrapped_functions_are_tools(start):
    class Shop:
        async def price(self, item: str) -> str:
            return f"price of {item}"

    def join(prefix: str, item: str) -> str:
        return prefix + item

    async def stock(item: str) -> str:
        return f"stock of {item}"

    @functools.wraps(stock)
    def wrapped(*args, **kwargs):
        return stock(*args, **kwargs)

    tools = [
        tool(Shop().price),
        tool(functools.partial(join, "one "), name="partial"),
        tool(lambda ctx, item: f"{ctx.run_id} {item}", name="short"),
        tool(wrapped),
    ]
    script = Script([ToolCall(each.name, {"item": "tea"}) for each in tools], "Done.")
    await (await start(script, tools=tools)).run()
    assert script.results == ["price of tea", "one tea", "r tea", "stock of tea"]


@one_database
async def test_a_tool_that_changes_its_arguments_changes_neither_history_nor_defaults(start):
    @tool
    def grow(items: list[int] = [0]) -> list[int]:  # noqa: B006
        items.append(9)
        return items

    script = Script([ToolCall("grow", {"items": [1]}), ToolCall("grow"), ToolCall("grow")], "Done.")
    await (await start(script, tools=[grow])).run()
    assert script.results == ["[1,9]", "[0,9]", "[0,9]"]
    assert script.prompts[-1][2].calls[0].arguments == {"items": [1]}


@one_database
@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (ToolCall("act", {}), "missing required field `text`"),
        (ToolCall("act", {"text": "a", "txet": "b"}), "unknown field `txet`"),
        (ToolCall("act", '{"text": "a'), "not a JSON object"),
        (ToolCall("atc", {"text": "a"}), "The tools are: act"),
    ],
)
async def test_a_bad_call_has_no_intent_and_the_model_is_told_what_to_fix(start, call, advice):
    spy = Spy()
    runtime = await start(turns(call, echo), tools=[spy])
    assert advice in (await runtime.run()).answer
    assert spy.calls == []
    assert "tool_call_started" not in [event["kind"] for event in await runtime.journal()]


def test_a_tool_can_still_be_called_as_a_function():
    assert Spy()("this") == "did this"


async def _async_function(text: str): ...
def _function(text: str): ...
def _variadic(*texts: str): ...
def _context_last(text: str, ctx: ToolContext): ...
def _unresolved(text: "Missing"): ...  # noqa: F821
def _opaque(error: Exception): ...
def _generator():
    yield


@pytest.mark.parametrize(
    ("function", "options", "said"),
    [
        (_function, {"effect": "write"}, "effect must be one of read, transaction"),
        (_function, {"name": "send mail"}, "pass name="),
        (_function, {"timeout": -1}, "timeout"),
        (_function, {"timeout": 0}, "timeout"),
        (_function, {"loop": "curio"}, "trio or asyncio"),
        (_function, {"aproval": True}, "no option `aproval`"),
        (_function, {"authorize": lambda ctx, txet: True}, "authorize: it takes `txet`"),
        (_async_function, {"effect": "transaction"}, "plain function"),
        (_variadic, {}, "plain named parameter"),
        (_context_last, {}, "comes first"),
        (_unresolved, {}, "cannot be resolved"),
        (_opaque, {}, "use built-in types"),
        (_generator, {}, "generator"),
    ],
)
def test_a_tool_that_cannot_work_is_refused_where_it_is_declared(function, options, said):
    with pytest.raises(ConfigurationError, match=said):
        tool(function, **options)


@pytest.mark.parametrize(("tools", "said"), [([_function], "decorate it"), ([Spy(), Spy()], "two tools are named")])
async def test_a_plain_function_or_a_repeated_name_is_refused_at_start(sqlite_url, tools, said):
    with pytest.raises(ConfigurationError, match=said):
        async with open_control_plane(sqlite_url, tools=tools):
            pass

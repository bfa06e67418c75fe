"""A server's JSON Schema, as a tool's parser and as what the model sees."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

import msgspec
import referencing.exceptions
import referencing.jsonschema

from appliance.domain.codec import from_json, to_json
from appliance.domain.schemas import check_schema, parse_answer
from appliance.tools.signature import inline_references

_LARGEST_SCHEMA = 100_000
# Inlining can grow a schema exponentially in the number of its references.
_MOST_INLINED = 16
# A provider refuses the whole request, with every other tool, over one of these at the top of a schema.
_REFUSED_AT_TOP = ("$schema", "oneOf", "anyOf", "allOf", "not", "enum")
_HOLD_SCHEMAS_BY_NAME = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_HOLD_DATA = ("const", "default", "enum", "examples")


class SchemaParser:
    """Raises ValueError for a schema that cannot be used."""

    takes_context = False

    def __init__(self, schema: dict[str, Any]) -> None:
        if len(text := to_json(schema)) > _LARGEST_SCHEMA:
            raise ValueError(f"its schema is over {_LARGEST_SCHEMA:,} characters")
        self._enforced = from_json(text)
        try:
            nodes = list(_subschemas(self._enforced))
            for node in nodes:
                _make_portable(node)
            check_schema(self._enforced)
        except (ValueError, RecursionError) as error:
            raise ValueError(_in_our_terms(error)) from None
        references = [node[key] for node in nodes for key in ("$ref", "$dynamicRef") if key in node]
        _require_local(references, self._enforced)
        shown = self._enforced
        if len(references) <= _MOST_INLINED:
            # Only references into `$defs` can be inlined.
            with contextlib.suppress(KeyError, TypeError):
                shown = inline_references(shown)
        shown = {key: value for key, value in shown.items() if key not in _REFUSED_AT_TOP}
        self.schema: dict[str, Any] = shown | {"type": "object", "properties": shown.get("properties", {})}
        self.names: list[str] = list(self.schema["properties"])

    def parse(self, arguments: object) -> dict[str, Any]:
        try:
            return dict(parse_answer(to_json(arguments), self._enforced))
        except Exception as error:
            # Not only ValueError: whatever a stranger's schema makes the validator raise must not end the run.
            raise msgspec.ValidationError(_in_our_terms(error)) from None


def _subschemas(node: Any) -> Iterator[dict[str, Any]]:
    if isinstance(node, list):
        for item in node:
            yield from _subschemas(item)
    elif isinstance(node, dict):
        yield node
        for key, value in node.items():
            if key in _HOLD_SCHEMAS_BY_NAME and isinstance(value, dict):
                yield from _subschemas(list(value.values()))
            elif key not in _HOLD_DATA:
                yield from _subschemas(value)


def _make_portable(node: dict[str, Any]) -> None:
    if node.get("type") == "array":
        # OpenAI refuses an array without it.
        node.setdefault("items", {})
    if isinstance(pattern := node.get("pattern"), str):
        try:
            re.compile(pattern)
        except (re.error, OverflowError):
            # JavaScript has syntax that Python lacks, such as \p{L}. The server still checks it.
            del node["pattern"]


def _require_local(references: list[Any], schema: dict[str, Any]) -> None:
    # An empty registry fetches nothing.
    resolver = referencing.Registry[Any]().resolver_with_root(
        referencing.jsonschema.DRAFT202012.create_resource(schema)
    )
    for reference in references:
        try:
            resolver.lookup(str(reference))
        except referencing.exceptions.Unresolvable:
            raise ValueError(f"its schema refers to {reference}, which is not part of it") from None


def _in_our_terms(error: Exception) -> str:
    return str(error).replace("output_schema", "the tool's schema", 1)
